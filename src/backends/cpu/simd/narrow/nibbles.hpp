// Products of floats and weights that stay narrow. Turning each weight into a float is slower than memory, so it is
// the few activations that become integers.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// Rounds 32 floats to integers of up to `top`. Their scale is NaN if one of them is not finite. Where there are bits
/// to spare it is a power of two, so that whole numbers, such as MatMulInteger's, give exact sums.
HWY_INLINE void round_group(const float* values, float top, std::int32_t* integers, DigitGroup& group) {
  constexpr std::uint32_t exponent_bits = 0x7F800000;
  Words bits = hn::Zero(word_tag);
  for (Index i = 0; i < 32; i += lanes) bits = hn::Max(bits, hn::BitCast(word_tag, hn::Abs(load(values + i))));
  const float largest = std::max(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(word_tag, bits))), 1e-30F);
  float factor = top / largest;
  if (top > INT8_MAX) factor = std::bit_cast<float>(std::bit_cast<std::uint32_t>(factor) & exponent_bits);
  Words sums = hn::Zero(word_tag);
  for (Index i = 0; i < 32; i += lanes) {
    const Words rounded = hn::NearestInt(load(values + i) * all(factor));
    store(rounded, integers + i);
    sums = sums + rounded;
  }
  group.scale = largest < infinity ? 1 / factor : std::numeric_limits<float>::quiet_NaN();
  group.sum = static_cast<float>(hn::GetLane(hn::SumOfLanes(word_tag, sums)));
}

HWY_INLINE void store_digits(const std::int32_t* integers, int digits, DigitGroup& group) {
  const hn::Rebind<std::int8_t, Tag> bytes;
  for (Index i = 0; i < 32; i += lanes) {
    Words rest = load(integers + i);
    for (int digit = 0; digit < digits; ++digit) {
      const Words low = hn::ShiftRight<24>(hn::ShiftLeft<24>(rest));
      hn::StoreU(hn::DemoteTo(bytes, low), bytes, group.digits[digit].data() + i);
      rest = hn::ShiftRight<8>(rest - low);
    }
  }
}

inline void split_digits(const float* from, const NibbleShape& shape, int digits, DigitGroup* to) {
  // A group's 32 products with nibbles must fit 31 bits.
  const float top = digits == 1 ? 127 : shape.bits == 4 ? 0x1p22F : 0x1p18F;
  const Index length = shape.group_depth();
  for (Index block = 0; block < shape.blocks; ++block) {
    const Index end = std::min((block + 1) * shape.block, shape.depth);
    for (Index group = 0; group < shape.block_groups; ++group, ++to) {
      const Index first = std::min(block * shape.block + group * length, end);
      const Index count = std::min(length, end - first);
      float padded[32];
      if (count < 32) std::fill(std::copy_n(from + first, count, padded), padded + 32, 0.0F);
      std::int32_t integers[32];
      round_group(count < 32 ? padded : from + first, top, integers, *to);
      // The high nibble of an 8-bit weight meets 16 times the activation.
      for (int i = 15; i >= 0 && shape.bits == 8; --i) {
        const std::uint32_t value = integers[i];
        integers[i / 4 * 8 + i % 4 + 4] = static_cast<std::int32_t>(value * 16);
        integers[i / 4 * 8 + i % 4] = static_cast<std::int32_t>(value);
      }
      store_digits(integers, digits, *to);
    }
  }
}

HWY_INLINE Vector zeros_at(const NibblePanel& weights, Index at) {
  if (weights.zeros == nullptr) return all(weights.zero);
  return hn::ConvertTo(tag, hn::PromoteTo(word_tag, hn::LoadU(hn::Rebind<Byte, Tag>(), weights.zeros + at)));
}

/// The sums of one group for two vectors of columns. A plane is one digit of one row.
template <class Dot, int Digits, int GroupWords, int Planes>
HWY_INLINE void sum_group(Words (&sums)[Planes][2], const std::int32_t* words, const DigitGroup* group, Index pitch) {
  const Words mask = hn::Set(word_tag, 0x0F0F0F0F);
  FERRULE_UNROLL
  for (auto& plane : sums) plane[0] = plane[1] = hn::Zero(word_tag);
  FERRULE_UNROLL
  for (int quad = 0; quad < 2 * GroupWords; ++quad) {
    Words nibbles[2];
    FERRULE_UNROLL
    for (int v = 0; v < 2; ++v) {
      const Words both = load(words + quad / 2 * panel + v * lanes);
      nibbles[v] = hn::And(quad % 2 == 0 ? both : hn::ShiftRight<4>(both), mask);
    }
    FERRULE_UNROLL
    for (int plane = 0; plane < Planes; ++plane) {
      const Words digits = broadcast_word(&group[plane / Digits * pitch].digits[plane % Digits][4 * quad]);
      FERRULE_UNROLL
      for (int v = 0; v < 2; ++v) sums[plane][v] = Dot::add_small(sums[plane][v], nibbles[v], digits);
    }
  }
}

template <class Dot, int Rows, int Digits, int GroupWords>
void multiply_nibble_tile(const DigitGroup* group, const NibbleShape& shape, const NibblePanel& weights,
                          Grid<float> to) {
  constexpr Index fetch_distance = 2048;
  const Index pitch = shape.groups();
  Vector totals[Rows][panel_vectors];
  FERRULE_UNROLL
  for (int i = 0; i < Rows * panel_vectors; ++i) totals[i / panel_vectors][i % panel_vectors] = all(0);
  const std::int32_t* words = weights.words;
  for (Index at = 0; at < shape.blocks * panel; at += panel) {
    for (Index left = shape.block_groups; left > 0; --left, ++group, words += GroupWords * panel) {
      FERRULE_UNROLL
      for (Index line = 0; line < GroupWords * panel * 4; line += 64) {
        __builtin_prefetch(
            reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(words) + fetch_distance + line));
      }
      FERRULE_UNROLL
      for (int pair = 0; pair < panel_vectors; pair += 2) {
        Words sums[Rows * Digits][2];
        sum_group<Dot, Digits, GroupWords>(sums, words + pair * lanes, group, pitch);
        FERRULE_UNROLL
        for (int i = 0; i < 2 * Rows; ++i) {
          const int r = i % Rows;
          const int v = pair + i / Rows;
          Words sum = Dot::widened(sums[r * Digits + Digits - 1][v - pair]);
          FERRULE_UNROLL
          for (int digit = Digits - 2; digit >= 0; --digit) {
            sum = hn::ShiftLeft<8>(sum) + Dot::widened(sums[r * Digits + digit][v - pair]);
          }
          const DigitGroup& own = group[r * pitch];
          const Vector centred =
              hn::NegMulAdd(zeros_at(weights, at + v * lanes), all(own.sum), hn::ConvertTo(tag, sum));
          totals[r][v] = hn::MulAdd(centred * all(own.scale), load(weights.scales + at + v * lanes), totals[r][v]);
        }
      }
    }
  }
  FERRULE_UNROLL
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    store(totals[i / panel_vectors][i % panel_vectors],
          to.data + i / panel_vectors * to.row + i % panel_vectors * lanes);
  }
}

template <class Dot>
void multiply_nibbles(const DigitGroup* from, Index rows, int digits, const NibbleShape& shape,
                      const NibblePanel& weights, Grid<float> to) {
  static constexpr std::array tiles = {multiply_nibble_tile<Dot, 1, 3, 2>, multiply_nibble_tile<Dot, 1, 3, 4>,
                                       multiply_nibble_tile<Dot, 1, 1, 2>, multiply_nibble_tile<Dot, 1, 1, 4>,
                                       multiply_nibble_tile<Dot, 4, 1, 2>, multiply_nibble_tile<Dot, 4, 1, 4>};
  for (Index row = 0; row < rows;) {
    const bool takes_four = digits == 1 && rows - row >= 4;
    tiles[(takes_four    ? 4
           : digits == 1 ? 2
                         : 0) +
          shape.group_words / 4](from + row * shape.groups(), shape, weights, {to.data + row * to.row, to.row});
    row += takes_four ? 4 : 1;
  }
}

template <int Bits>
void expand_weights(const NibbleShape& shape, const NibblePanel& weights, float* to) {
  constexpr int each = 32 / Bits;
  const Words mask = hn::Set(word_tag, (1 << Bits) - 1);
  for (Index block = 0; block < shape.blocks; ++block) {
    const Index count = std::min(shape.block, shape.depth - block * shape.block);
    for (Index column = 0; column < panel; column += lanes) {
      const Vector scale = load(weights.scales + block * panel + column);
      const Vector zero = zeros_at(weights, block * panel + column);
      const std::int32_t* words = weights.words + block * shape.block_groups * shape.group_words * panel + column;
      float* target = to + block * shape.block * panel + column;
      for (Index k = 0; k < count; k += each, words += panel) {
        const Words word = load(words);
        FERRULE_UNROLL
        for (int i = 0; i < each; ++i) {
          const Words code = hn::And(hn::ShiftRightSame(word, i % 4 * 8 + i / 4 * 4), mask);
          if (k + i < count) store((hn::ConvertTo(tag, code) - zero) * scale, target + (k + i) * panel);
        }
      }
    }
  }
}

inline void expand_nibbles(const NibbleShape& shape, const NibblePanel& weights, float* to) {
  (shape.bits == 4 ? expand_weights<4> : expand_weights<8>)(shape, weights, to);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
