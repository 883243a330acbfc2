// What a GEMM of codes needs besides its MMAs: the scales that make real numbers of its sums, and the correction for
// A's zero point z. The sum of (a - z) b is that of a b, started from -z times the sum of b. But the loaders pad with
// the code 0 rather than z, so at an image's border only the taps inside may count towards that start.
#pragma once

#include "gemm/params.cuh"

/// For two neighbouring columns. The table has them in the order of B's rows, so that the four lanes of a row read
/// neighbouring entries.
struct alignas(16) ColumnScales {
  float scale[2], bias[2];

  DEVICE float apply(float sum, int column) const { return fmaf(sum, scale[column], bias[column]); }
};

/// Reads one thread's entries of the table. Dynamic quantisation's scale is an earlier kernel's result.
template <class Config>
struct ScaleReader {
  const ColumnScales* first;
  /// Entries from the main term's to the shortcut's.
  int shortcut;
  float factor;

  /// `table` points at the entry of the MMAs' first row of B, in a table that has `columns` for each term.
  DEVICE ScaleReader(const ColumnScales* table, const WeightParams& weights, int lane,
                     int columns = Config::n + widest_tile)
      : first(table + lane % 4),
        shortcut(columns / 2),
        factor(Config::is_dynamic ? *(const volatile float*)weights.dynamic_scale : 1) {}

  /// Of this thread's columns 2 `pair` and the next.
  DEVICE ColumnScales operator()(int pair) const {
    ColumnScales entry = first[4 * pair];
    entry.scale[0] *= factor;
    entry.scale[1] *= factor;
    return entry;
  }
  DEVICE ColumnScales of_shortcut(int pair) const { return first[shortcut + 4 * pair]; }
};

/// Along one axis: the taps that lie before the image and after it, as one number.
template <int taps, int stride, int dilation, int most>
DEVICE int border_class(int output, int pad, int extent) {
  const int first = output * stride - pad, overhang = first + (taps - 1) * dilation - (extent - 1);
  const auto taps_within = [](int distance) { return min((max(distance, 0) + dilation - 1) / dilation, most); };
  return taps_within(-first) * (most + 1) + taps_within(overhang);
}

/// The row of the table of initial values for an output pixel. Mirrors `zero_point_corrections` in gemm/packing.cpp.
template <class Config>
DEVICE int border_class(const ActivationParams& input, int y, int x) {
  constexpr int across = (Config::border_taps_x + 1) * (Config::border_taps_x + 1);
  return border_class<Config::taps_y, Config::stride_y, Config::dilation_y, Config::border_taps_y>(y, input.pad_top,
                                                                                                   input.height) *
             across +
         border_class<Config::taps_x, Config::stride_x, Config::dilation_x, Config::border_taps_x>(x, input.pad_left,
                                                                                                   input.width);
}
