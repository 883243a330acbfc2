// A thread's accumulators, as the tensor cores leave them. Of each 16 x 8 results, lane 4 g + q has columns 2 q and
// 2 q + 1 of rows g and g + 8. B's columns are permuted (`row_of_column` in gemm/packing.cpp) so that these add up to
// fragments: neighbouring channels of one pixel, which go from registers straight to memory.
#pragma once

#include "gemm/quantised.cuh"

/// For `mmas` MMAs along M, of `columns` columns each.
template <class Config, int mmas, int columns, class Element = typename Config::Accumulator>
struct Accumulators {
  static constexpr int width = Config::fragment_width, span = Config::column_span;
  /// Fragment i of an MMA is in its upper or lower row, `i % 2`, and in run `i / 2` of its columns.
  static constexpr int fragments_per_mma = columns / 2 / width, fragments = mmas * fragments_per_mma;
  static_assert(columns % span == 0 || columns == 32, "the MMAs take whole spans, or half of one");
  static_assert(columns % (4 * width) == 0 && 4 * width <= span, "the four lanes of a row have whole fragments");

  Element at[mmas][columns / 2];

  /// This thread's first column, if the MMAs start at row `first` of B.
  static DEVICE int first_column(int first, int lane) {
    return (columns < span ? first / span * span + first % span / 4 : first) + lane % 4 * (span / 4);
  }
  /// From there to its column number `i`.
  static DEVICE constexpr int column_offset(int i) { return i / (span / 4) * span + i % (span / 4); }
  /// From there to the start of a fragment.
  static DEVICE constexpr int fragment_offset(int fragment) {
    return column_offset(fragment % fragments_per_mma / 2 * width);
  }

  DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < mmas * columns / 2; ++i) at[i % mmas][i / mmas] = 0;
  }

  /// Gives them their first values; see `Initial`. `column` is this thread's first, and `class_of(mma, half)` gives
  /// a row's `border_class`. Of the parts of a split sum, all but the first start from the zeros that end the table.
  template <class ClassOf>
  DEVICE void start(const WeightParams& weights, int column, bool is_first, ClassOf class_of) {
    const Element* table = (const Element*)weights.initial;
    const Element* zeros = table + Config::border_classes * Config::n;
    STATIC_IF (Config::initial == Initial::zero) {
      clear();
    } else STATIC_IF (Config::normalises_a) {
      load_rows(is_first ? table + column : zeros, 0, 1);
      load_rows(is_first ? (const Element*)weights.scales + column : zeros, 1, 2);
    } else STATIC_IF (Config::border_classes == 1) {
      load_rows(is_first ? table + column : zeros, 0, 2 * mmas);
    } else {
#pragma unroll
      for (int row = 0; row < 2 * mmas; ++row)
        load_rows(is_first ? table + class_of(row / 2, row % 2) * Config::n + column : zeros, row, row + 1);
    }
    if (!Config::is_dynamic) return;
    wait_for_previous();
    const int zero_point = *(const volatile u8*)weights.dynamic_zero;
#pragma unroll
    for (int i = 0; i < mmas * columns / 2; ++i) at[i % mmas][i / mmas] *= zero_point;
  }

  /// Waits for the loads of `start`. Loads share a few counters, so a wait that came after slower ones had been issued
  /// would be for those too. Only an instruction with an effect stays in its place, and this one does no harm.
  DEVICE void await_start() const {
    if (Config::initial == Initial::zero) return;
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < (Config::border_classes == 1 ? 1 : 2 * mmas) * columns / 16; ++i) {
      const int row = i / (columns / 16), quad = i % (columns / 16);
      bits |= bit_cast<u32>(at[row / 2][quad * 8 + row % 2 * 2]);
    }
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0x7FC00001; @p nanosleep.u32 0; }" ::"r"(bits) : "memory");
  }

  DEVICE void take(int fragment, Element (&values)[width]) const {
    const int first = fragment % fragments_per_mma / 2 * 2 * width + fragment % 2 * 2;
#pragma unroll
    for (int i = 0; i < width; ++i) values[i] = at[fragment / fragments_per_mma][first + i / 2 * 4 + i % 2];
  }

  /// As real numbers. `shortcut` counts only if the terms are split.
  DEVICE Accumulators<Config, mmas, columns, float> dequantised(const ScaleReader<Config>& scales,
                                                                const Accumulators& shortcut) const {
    Accumulators<Config, mmas, columns, float> reals;
#pragma unroll
    for (int pair = 0; pair < columns / 8; ++pair) {
      const ColumnScales own = Config::is_quantised ? scales(pair) : ColumnScales{};
      const ColumnScales other = Config::splits_terms ? scales.of_shortcut(pair) : ColumnScales{};
#pragma unroll
      for (int i = 0; i < mmas * 4; ++i) {
        const float sum = at[i / 4][pair * 4 + i % 4];
        float& real = reals.at[i / 4][pair * 4 + i % 4];
        real = Config::is_quantised ? own.apply(sum, i % 2) : sum;
        if (Config::splits_terms) real += other.apply(shortcut.at[i / 4][pair * 4 + i % 4], i % 2);
      }
    }
    return reals;
  }

 private:
  /// Row 2 m + h is half h of MMA m.
  DEVICE void load_rows(const Element* source, int first, int last) {
#pragma unroll
    for (int quad = 0; quad < columns / 16; ++quad) {
      const auto four = bit_cast<Vector<Element, 4>>(__ldg((const uint4*)(source + column_offset(quad * 4))));
#pragma unroll
      for (int i = first * 4; i < last * 4; ++i)
        at[i / 8][quad * 8 + i % 4 / 2 * 4 + i / 4 % 2 * 2 + i % 2] = four.at[i % 4];
    }
  }
};
