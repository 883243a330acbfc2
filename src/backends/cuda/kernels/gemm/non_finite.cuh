// The slow way to a result, for GEMMs whose B holds zeros that are not the model's: those between the groups of a
// band, and the taps that a phase of a transposed convolution lacks.
//
// Such a zero times an infinity or a NaN is NaN, in an output that does not read it. Every column of a tile meets the
// same inputs, so then none of that pixel's accumulators is finite. A kernel holds such fragments back, and has them
// summed here from the model's terms alone.
#pragma once

#include "gemm/epilogue.cuh"

template <class Config, bool = Config::spreads_nans>
struct NonFinite {
  static DEVICE bool spoils(float /*accumulator*/) { return false; }
  static DEVICE void finish(const GemmParams&, const Epilogue<Config>&, const Pixel&, int) {}
};

template <class Config>
struct NonFinite<Config, true> {
  typedef typename Config::A A;
  typedef typename Config::B B;
  static constexpr int width = Config::fragment_width;

  /// `accumulator` is any one of a fragment's.
  static DEVICE bool spoils(float accumulator) { return !(fabsf(accumulator) < maths::infinity()); }

  /// Sums, finishes and stores the fragment of `pixel` that starts at `first`.
  static DEVICE void finish(const GemmParams& params, const Epilogue<Config>& epilogue, const Pixel& pixel, int first) {
    const Coordinates at = epilogue.locate(pixel, first);
    if (at.count <= 0) return;
    const Pixel source = epilogue.in_image(pixel);
    float values[width] = {};
#pragma unroll 1
    for (int column = first; column < first + width; ++column) {
      // The values move along, since an array with a computed index could not stay in registers.
#pragma unroll
      for (int i = 0; i < width - 1; ++i) values[i] = values[i + 1];
      if (column - first < at.count)
        values[width - 1] = ((const float*)params.weights.initial)[column] + sum(params, source, column);
    }
    epilogue.finish(at, values, epilogue.load_extras(at));
  }

 private:
  /// Mirrors `pack_term` in gemm/packing.cpp. `channel` counts from the first that the column's tile reads.
  static DEVICE float weight(const B* b, int column, int tap, int channel) {
    const int k = Config::folds_taps ? tap * Config::k_vector + channel : channel;
    const int step = Config::folds_taps ? k / Config::k_block : k / Config::k_block * Config::taps + tap;
    const i64 row = (i64)step * Config::n + ((column & ~30) | (column >> 2 & 6) | (column << 2 & 24));
    const int swizzle = (int)(row * Config::k_block_bytes / 128 % (Config::k_block_bytes / 16)) * Config::k_vector;
    return to_float(b[row * Config::k_block + (k % Config::k_block ^ swizzle)]);
  }

  /// Whether a tap of a transposed convolution's phase lies beyond the model's window.
  static DEVICE bool is_lacking(int column, int down, int right) {
    const int phase = column / (Config::phase_columns ? Config::phase_columns : 1);
    return Config::phase_columns &&
           ((Config::taps_y - 1 - down) * Config::scatter_y + phase / Config::scatter_x >= Config::kernel_y ||
            (Config::taps_x - 1 - right) * Config::scatter_x + phase % Config::scatter_x >= Config::kernel_x);
  }

  static DEVICE float sum(const GemmParams& params, const Pixel& at, int column) {
    const ActivationParams& input = params.a;
    const int first = column / Config::group_filters * Config::group_channels;
    const int last = Config::group_channels ? first + Config::group_channels : Config::channels;
    const int skipped = Config::first_channel(column / Config::tile_n * Config::tile_n);
    float total = 0;
#pragma unroll 1
    for (int tap = 0; tap < Config::taps; ++tap) {
      const int down = tap / Config::taps_x, right = tap % Config::taps_x;
      const u32 y = at.y * Config::stride_y - input.pad_top + down * Config::dilation_y;
      const u32 x = at.x * Config::stride_x - input.pad_left + right * Config::dilation_x;
      if (is_lacking(column, down, right) || y >= input.height || x >= input.width) continue;
      const A* pixel = (const A*)input.base + (((i64)at.image * input.height + y) * input.width + x) * input.pitch;
#pragma unroll 1
      for (int channel = first; channel < last; ++channel) {
        total =
            fmaf(to_float(pixel[channel]), weight((const B*)params.weights.b, column, tap, channel - skipped), total);
      }
    }
    return total;
  }
};
