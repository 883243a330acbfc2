// The slow way to a sum, for products whose packed weights hold zeros that are not the model's: those between the
// groups of a band, and the taps that a phase of a transposed convolution lacks.
//
// Such a zero times an infinity or a NaN is NaN, in an output that does not read it. Every column of a tile meets the
// same inputs, so then none of that pixel's sums is finite. A kernel holds such items back, and has them summed here
// from the model's terms alone.
//
// The host defines PADS_WEIGHTS, and for a transposed convolution its own KERNEL_Y and KERNEL_X.
#pragma once

#include "gemm_output.cuh"
#include "maths.cuh"

struct Input {
  const ELEMENT* base;
  int height, width, pitch, pad_top, pad_left;
};

/// `sum` is any one of an item's.
DEVICE bool is_spoilt(float sum) { return PADS_WEIGHTS && !(fabsf(sum) < maths::infinity()); }

/// Mirrors `pack_term` in gemm/packing.cpp. `channel` counts from the first that the column's tile reads.
DEVICE float packed_weight(const ELEMENT* weights, int column, int tap, int channel) {
  constexpr int piece = 16 / sizeof(ELEMENT);
  const int place = FOLDS_TAPS ? tap * piece + channel : channel;
  const int step = FOLDS_TAPS ? place / CHUNK_CHANNELS : place / CHUNK_CHANNELS * (TAPS_Y * TAPS_X) + tap;
  const i64 row = (i64)step * COLUMNS + ((column & ~30) | (column >> 2 & 6) | (column << 2 & 24));
  const int swizzle = (int)(row * ROW_BYTES / 128 % (ROW_BYTES / 16)) * piece;
  return to_float(weights[row * CHUNK_CHANNELS + (place % CHUNK_CHANNELS ^ swizzle)]);
}

template <int tile_columns>
DEVICE float exact_sum(const Input& input, const ELEMENT* weights, const Pixel& at, int column) {
  const int first = column / GROUP_FILTERS * GROUP_CHANNELS, last = GROUP_CHANNELS ? first + GROUP_CHANNELS : CHANNELS;
  const int skipped = first_channel(column / tile_columns * tile_columns);
  const int phase = column / (TAP_COLUMNS ? TAP_COLUMNS : 1);
  float sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < TAPS_Y * TAPS_X; ++tap) {
    const int down = tap / TAPS_X, right = tap % TAPS_X;
    const bool is_padding = TAP_COLUMNS && ((TAPS_Y - 1 - down) * SCATTER_Y + phase / SCATTER_X >= KERNEL_Y ||
                                            (TAPS_X - 1 - right) * SCATTER_X + phase % SCATTER_X >= KERNEL_X);
    const u32 y = at.y * STRIDE_Y - input.pad_top + down * DILATION_Y;
    const u32 x = at.x * STRIDE_X - input.pad_left + right * DILATION_X;
    if (is_padding || y >= input.height || x >= input.width) continue;
    const ELEMENT* pixel = input.base + (((i64)at.image * input.height + y) * input.width + x) * input.pitch;
#pragma unroll 1
    for (int channel = first; channel < last; ++channel)
      sum = fmaf(to_float(pixel[channel]), packed_weight(weights, column, tap, channel - skipped), sum);
  }
  return sum;
}

/// Sums, finishes and stores the item of `pixel` that starts at `column`.
template <int tile_columns>
DEVICE void finish_exactly(const Input& input, const char* weights, const float* bias, const Destination& to,
                           const Pixel& pixel, int column) {
  const Item item = locate(to, pixel, column);
  if (item.count <= 0) return;
  const Pixel at = FLAT ? split_row(to, pixel.x) : pixel;
  float values[8] = {};
#pragma unroll 1
  for (int own = column; own < column + 8; ++own) {
    // The values move along, since an array with a computed index could not stay in registers.
#pragma unroll
    for (int i = 0; i < 7; ++i) values[i] = values[i + 1];
    if (own - column < item.count)
      values[7] = bias[own] + exact_sum<tile_columns>(input, (const ELEMENT*)weights, at, own);
  }
  finish_item(to, item, values, load_extras(to, item));
}
