// Winograd's F(4x4, 3x3) in integers, which is exact.
//
// Signed codes grow at most 100 times in their transform and weights 49 times, so both fit 16 bits. The scheme's
// fractions are left to the output transform, which therefore gives 576 times each result, modulo 2^32. The factor 9
// has an inverse and the factor 64 is shifted away, which leaves the low 26 bits: all there are, within the limit.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// Where each row of a tile's positions is kept. The rows of a set share most of their filter transform.
inline constexpr std::array<int, 6> place_of_row = {0, 2, 3, 4, 5, 1};

HWY_INLINE void transform_six_inputs(const Halves (&d)[6], Halves (&v)[6]) {
  const Halves even = d[4] - d[2];
  const Halves odd = d[3] - d[1];
  const Halves deep_even = d[4] - hn::ShiftLeft<2>(d[2]);
  const Halves deep_odd = d[3] - hn::ShiftLeft<2>(d[1]);
  v[0] = hn::ShiftLeft<2>(d[0] - d[2]) + even;
  v[1] = deep_even + deep_odd;
  v[2] = deep_even - deep_odd;
  v[3] = even + (odd + odd);
  v[4] = even - (odd + odd);
  v[5] = d[5] - d[3] - hn::ShiftLeft<2>(odd);
}

/// Each quad of channels becomes the pair of its even ones and then that of its odd ones, as the weights do.
inline void transform_integer_input(const std::array<const Byte*, 36>& pixels, Index channel, Index channels, Byte flip,
                                    Byte* to, Index position_bytes) {
  const hn::Rebind<std::int8_t, HalfTag> codes;
  alignas(32) static constexpr std::int8_t order[32] = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15,
                                                        0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15};
  const auto flips = hn::Set(codes, static_cast<std::int8_t>(flip));
  for (const Index end = channel + channels; channel < end; channel += 2 * lanes, to += vector_bytes) {
    Halves columns[6][6];
    for (int x = 0; x < 6; ++x) {
      Halves column[6];
      FERRULE_UNROLL
      for (int y = 0; y < 6; ++y) {
        const auto bytes = hn::LoadU(codes, reinterpret_cast<const std::int8_t*>(pixels[6 * y + x]) + channel);
        column[y] = hn::PromoteTo(half_tag, hn::TableLookupBytes(hn::Xor(bytes, flips), hn::Load(codes, order)));
      }
      transform_six_inputs(column, columns[x]);
    }
    for (int y = 0; y < 6; ++y) {
      const Halves row[6] = {columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]};
      Halves results[6];
      transform_six_inputs(row, results);
      Byte* target = to + 6 * place_of_row[y] * position_bytes;
      FERRULE_UNROLL
      for (int x = 0; x < 6; ++x) hn::StoreU(hn::BitCast(byte_tag, results[x]), byte_tag, target + x * position_bytes);
    }
  }
}

/// The values at the two points of a set, of the polynomial with these factors: 0 and infinity, 1 and -1, or 2 and -2.
template <int Set>
HWY_INLINE void evaluate_taps(const Halves (&g)[3], Halves& first, Halves& second) {
  const Halves even = g[0] + (Set == 1 ? g[2] : hn::ShiftLeft<2>(g[2]));
  const Halves odd = Set == 1 ? g[1] : g[1] + g[1];
  first = Set == 0 ? g[0] : even + odd;
  second = Set == 0 ? g[2] : even - odd;
}

HWY_INLINE void store_filter_row(const Halves (&g)[3], std::int32_t* to, Index position_words) {
  Halves row[6];
  evaluate_taps<0>(g, row[0], row[5]);
  evaluate_taps<1>(g, row[1], row[2]);
  evaluate_taps<2>(g, row[3], row[4]);
  FERRULE_UNROLL
  for (int x = 0; x < 6; ++x) store(hn::BitCast(word_tag, row[x]), to + x * position_words);
}

template <int WeightOffset, int Set>
void transform_filter_set(const std::int32_t* from, Index tap_stride, Index quads, Grid<std::int32_t> to,
                          Index vectors) {
  // Unsigned weights lose their offset after the first axis, where there are fewer of them.
  const Halves first_offset = hn::Set(half_tag, WeightOffset * (Set == 0 ? 1 : Set == 1 ? 3 : 7));
  const Halves second_offset = hn::Set(half_tag, WeightOffset * (Set == 2 ? 3 : 1));
  const auto widen = [](Words quad, int odd) __attribute__((always_inline)) {
    const auto halves = hn::BitCast(hn::RebindToUnsigned<HalfTag>(), quad);
    if (WeightOffset == 0) return hn::ShiftRight<8>(hn::BitCast(half_tag, odd ? halves : hn::ShiftLeft<8>(halves)));
    return odd ? hn::BitCast(half_tag, hn::ShiftRight<8>(halves))
               : hn::And(hn::BitCast(half_tag, quad), hn::Set(half_tag, 255));
  };
  for (Index quad = 0; quad < quads; ++quad, from += panel, to.data += 2 * panel) {
    for (Index at = 0; at < vectors * lanes; at += lanes) {
      FERRULE_UNROLL
      for (int odd = 0; odd < 2; ++odd) {
        Halves rows[2][3];
        FERRULE_UNROLL
        for (int x = 0; x < 3; ++x) {
          const std::int32_t* top = from + x * tap_stride + at;
          const Halves taps[3] = {widen(load(top), odd), widen(load(top + 3 * tap_stride), odd),
                                  widen(load(top + 6 * tap_stride), odd)};
          evaluate_taps<Set>(taps, rows[0][x], rows[1][x]);
          rows[0][x] = rows[0][x] - first_offset;
          rows[1][x] = rows[1][x] - second_offset;
        }
        store_filter_row(rows[0], to.data + odd * panel + at, to.row);
        store_filter_row(rows[1], to.data + 6 * to.row + odd * panel + at, to.row);
      }
    }
  }
}

template <int WeightOffset>
void transform_integer_filters(const std::int32_t* from, Index tap_stride, Index quads, int set, Grid<std::int32_t> to,
                               Index vectors) {
  (set == 0   ? transform_filter_set<WeightOffset, 0>
   : set == 1 ? transform_filter_set<WeightOffset, 1>
              : transform_filter_set<WeightOffset, 2>)(from, tap_stride, quads, to, vectors);
}

/// Gives 24 times the results.
HWY_INLINE void transform_six_sums(const Words (&m)[6], Words (&y)[4]) {
  const Words near_sum = hn::ShiftLeft<2>(m[1] + m[2]);
  const Words near_difference = hn::ShiftLeft<2>(m[1] - m[2]);
  const Words far_sum = m[3] + m[4];
  const Words far_difference = m[3] - m[4];
  y[0] = m[0] * hn::Set(word_tag, 6) + far_sum - near_sum;
  y[1] = far_difference + far_difference - near_difference;
  y[2] = hn::ShiftLeft<2>(far_sum) - near_sum;
  y[3] = m[5] * hn::Set(word_tag, 24) + hn::ShiftLeft<3>(far_difference) - near_difference;
}

inline void transform_integer_output(const std::int32_t* from, Index position_words, const std::int32_t* terms,
                                     Grid<std::int32_t> to, Index vectors) {
  constexpr std::uint32_t inverse_of_nine = 0x38E38E39;
  static_assert(inverse_of_nine * 9 == 1);
  for (Index at = 0; at < vectors * lanes; at += lanes) {
    Words rows[6][4];
    for (int y = 0; y < 6; ++y) {
      Words sums[6];
      FERRULE_UNROLL
      for (int x = 0; x < 6; ++x) sums[x] = load(from + (6 * place_of_row[y] + x) * position_words + at);
      transform_six_sums(sums, rows[y]);
    }
    for (int x = 0; x < 4; ++x) {
      const Words column[6] = {rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]};
      Words results[4];
      transform_six_sums(column, results);
      FERRULE_UNROLL
      for (int y = 0; y < 4; ++y) {
        std::int32_t* target = to.data + y * to.row + x * to.column + at;
        const Words exact = hn::ShiftRight<6>(results[y] * hn::Set(word_tag, inverse_of_nine));
        store(exact + load(terms != nullptr ? terms + at : target), target);
      }
    }
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
