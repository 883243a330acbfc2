// The slow way to a result, where the MMAs may give a NaN or an infinity that the model's own sum would not. A kernel
// holds back each fragment that is not finite, and has it summed here in FP32 from the model's terms alone.
//
// - B may hold zeros that are not the model's: those between the groups of a band, and the taps that a phase of a
//   transposed convolution lacks. Such a zero times an infinity or a NaN is NaN, in an output that does not read it.
//   Every column of a tile meets the same inputs, so then none of that pixel's accumulators is finite.
// - Split operands overflow sooner than floats do, and an infinity has no parts.
#pragma once

#include "gemm/epilogue.cuh"
#include "gemm/split_operands.cuh"

template <class Config, bool = Config::spreads_nans>
struct NonFinite {
  static DEVICE bool spoils(const float* /*fragment*/) { return false; }
  static DEVICE void finish(const GemmParams&, const Epilogue<Config>&, const Pixel&, int) {}
};

template <class Config>
struct NonFinite<Config, true> {
  typedef typename Config::A A;
  typedef typename Config::B B;
  static constexpr int width = Config::fragment_width;

  static DEVICE bool spoils(const float* fragment) {
    float size = fabsf(fragment[0]);
#pragma unroll
    for (int i = 1; i < (Config::splits_operands ? width : 1); ++i) size += fabsf(fragment[i]);
    return !(size < maths::infinity());
  }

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
  /// Mirrors `pack_term` in gemm/packing.cpp, for element `k` of a step's K block.
  static DEVICE float weight(const char* b, int column, int step, int k) {
    const i64 row = (i64)step * Config::n + ((column & ~30) | (column >> 2 & 6) | (column << 2 & 24));
    if (Config::splits_operands) return joined_weight(b, row, k);
    const int swizzle = (int)(row * Config::k_block_bytes / 128 % (Config::k_block_bytes / 16)) * Config::k_vector;
    return to_float(((const B*)b)[row * Config::k_block + (k ^ swizzle)]);
  }

  /// Whether a tap of a transposed convolution's phase lies beyond the model's window.
  static DEVICE bool is_lacking(int column, int tap) {
    const int phase = column / (Config::phase_columns ? Config::phase_columns : 1), line = phase / Config::scatter_x;
    const int earlier = Config::taps - 1 - tap;
    return Config::phase_columns &&
           (Config::tap_z(earlier) * Config::scatter_z + line / Config::scatter_y >= Config::kernel_z ||
            Config::tap_y(earlier) * Config::scatter_y + line % Config::scatter_y >= Config::kernel_y ||
            Config::tap_x(earlier) * Config::scatter_x + phase % Config::scatter_x >= Config::kernel_x);
  }

  /// A shortcut counts as one more tap. Nothing undoes a NaN, so a tensor full of them takes little time.
  static DEVICE float sum(const GemmParams& params, const Pixel& at, int column) {
    const int first = column / Config::group_filters * Config::group_channels;
    const int last = Config::group_channels ? first + Config::group_channels : Config::channels;
    const int skipped = Config::first_channel(column / Config::tile_n * Config::tile_n);
    float total = 0;
#pragma unroll 1
    for (int tap = 0; tap < Config::taps + (Config::shortcut_k_blocks ? 1 : 0) && total == total; ++tap) {
      const bool is_main = !Config::shortcut_k_blocks || tap < Config::taps;
      const A* pixel = is_main ? main_pixel(params.a, at, tap) : shortcut_pixel(params.shortcut, at);
      if (pixel == nullptr || is_lacking(column, tap)) continue;
#pragma unroll 1
      for (int channel = first; channel < (is_main ? last : Config::shortcut_channels) && total == total; ++channel) {
        const int k = (Config::folds_taps ? tap * Config::k_vector : 0) + channel - skipped,
                  block = k / Config::k_block;
        const int step = Config::folds_taps ? block
                         : is_main          ? block * Config::taps + tap
                                            : Config::k_blocks * Config::taps + block;
        total = fmaf(to_float(pixel[channel]), weight(params.weights.b, column, step, k % Config::k_block), total);
      }
    }
    return total;
  }

  /// Null in the padding.
  static DEVICE const A* main_pixel(const ActivationParams& input, const Pixel& at, int tap) {
    const u32 z = at.z * Config::stride_z - input.pad_front + Config::tap_z(tap);
    const u32 y = at.y * Config::stride_y - input.pad_top + Config::tap_y(tap);
    const u32 x = at.x * Config::stride_x - input.pad_left + Config::tap_x(tap);
    if (z >= input.depth || y >= input.height || x >= input.width) return nullptr;
    return (const A*)input.base + (i64)pixel_number<Config>(input, at.image, z, y, x) * input.pitch;
  }

  static DEVICE const A* shortcut_pixel(const ActivationParams& input, const Pixel& at) {
    constexpr int stride = Config::shortcut_stride;
    return (const A*)input.base +
           (i64)pixel_number<Config>(input, at.image, 0, at.y * stride, at.x * stride) * input.pitch;
  }
};
