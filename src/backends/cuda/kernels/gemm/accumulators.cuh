// A thread's accumulators, as the tensor cores leave them. Of each 16 x 8 results, lane 4 g + q has columns 2 q and
// 2 q + 1 of rows g and g + 8. B's columns are permuted (`row_of_column` in gemm/packing.cpp) so that these add up to
// fragments: neighbouring channels of one pixel, which go from registers straight to memory.
#pragma once

/// For `mmas` MMAs along M, of `columns` columns each.
template <class Config, int mmas, int columns>
struct Accumulators {
  typedef typename Config::Accumulator Element;
  static constexpr int width = Config::fragment_width;
  /// Fragment i of an MMA is in its upper or lower row, `i % 2`, and in run `i / 2` of its columns.
  static constexpr int fragments_per_mma = columns / 2 / width, fragments = mmas * fragments_per_mma;
  static_assert(columns % (4 * width) == 0, "the four lanes of a row have whole fragments");

  Element at[mmas][columns / 2];

  /// This thread's first column, if the MMAs start at `first`.
  static DEVICE int first_column(int first, int lane) { return first + lane % 4 * 8; }
  /// From there to its column number `i`.
  static DEVICE constexpr int column_offset(int i) { return i / 8 * 32 + i % 8; }
  /// From there to the start of a fragment.
  static DEVICE constexpr int fragment_offset(int fragment) {
    return column_offset(fragment % fragments_per_mma / 2 * width);
  }

  /// Starts every row from `initial`, which points at the value for this thread's first column.
  DEVICE void load_initial(const Element* initial) {
#pragma unroll
    for (int quad = 0; quad < columns / 16; ++quad) {
      const auto four = bit_cast<Vector<Element, 4>>(__ldg((const uint4*)(initial + column_offset(quad * 4))));
#pragma unroll
      for (int i = 0; i < mmas * 8; ++i) at[i / 8][quad * 8 + i % 8] = four.at[i % 8 / 4 * 2 + i % 2];
    }
  }

  DEVICE void take(int fragment, Element (&values)[width]) const {
    const int first = fragment % fragments_per_mma / 2 * 2 * width + fragment % 2 * 2;
#pragma unroll
    for (int i = 0; i < width; ++i) values[i] = at[fragment / fragments_per_mma][first + i / 2 * 4 + i % 2];
  }
};
