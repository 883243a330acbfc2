// The primitives. Each adds, in every lane, the inner product of a word of A and a word of B to an accumulator.
// They are assembly so that the extensions need no compiler flags, and so that GCC keeps their order and registers.
#pragma once

#include <bit>
#include <cstring>

#include "backends/cpu/simd/narrow/routines.hpp"
#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

using WordTag = hn::ScalableTag<std::int32_t>;
using Words = hn::Vec<WordTag>;
using HalfTag = hn::ScalableTag<std::int16_t>;
using Halves = hn::Vec<HalfTag>;
using ByteTag = hn::ScalableTag<Byte>;
using Bytes = hn::Vec<ByteTag>;
inline constexpr WordTag word_tag;
inline constexpr HalfTag half_tag;
inline constexpr ByteTag byte_tag;
inline constexpr Index vector_bytes = 4 * lanes;

HWY_INLINE Words load(const std::int32_t* from) { return hn::LoadU(word_tag, from); }
HWY_INLINE void store(Words value, std::int32_t* to) { hn::StoreU(value, word_tag, to); }

HWY_INLINE Words broadcast_word(const void* from) {
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(word_tag, word);
}

/// What most primitives share. Bytes of A are `centre` less than the unsigned codes.
struct PlainDot {
  static constexpr int rows = tile_rows;
  /// How many words' products are summed in 16 bits, where they can saturate.
  static constexpr int narrow_words = 0;
  static constexpr int weight_offset = 0;
  static constexpr int centre = HWY_ARCH_X86 ? 0 : 128;
  static constexpr double cycles = 0.5;

  /// Completes the sums of up to eight `add_small`, which multiplies nibbles by signed bytes.
  static HWY_INLINE Words widened(Words sum) { return sum; }
};

#if HWY_ARCH_X86

#if HWY_TARGET == HWY_SSSE3
#define FERRULE_APPLY(instruction, result, x, y) asm volatile(instruction " %2, %0" : "=x"(result) : "0"(x), "x"(y))
#define FERRULE_ADD_TO(instruction, sum, x) asm volatile(instruction " %1, %0" : "+x"(sum) : "x"(x))
#else
#define FERRULE_APPLY(instruction, result, x, y) \
  asm volatile("v" instruction " %2, %1, %0" : "=v"(result) : "v"(x), "vm"(y))
#define FERRULE_ADD_TO(instruction, sum, x) asm volatile("v" instruction " %1, %0, %0" : "+v"(sum) : "v"(x))
#endif
#if HWY_TARGET == HWY_AVX3
#define FERRULE_DOT(instruction, sum, x, y) asm volatile(instruction " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y))
#else
#define FERRULE_DOT(instruction, sum, x, y) \
  asm volatile("%{vex%} " instruction " %2, %1, %0" : "+x"(sum) : "x"(x), "x"(y))
#endif

/// Sums of two products in 16 bits, which saturate.
HWY_INLINE Words multiply_bytes(Words unsigned_bytes, Words signed_bytes) {
  FERRULE_APPLY("pmaddubsw", unsigned_bytes.raw, unsigned_bytes.raw, signed_bytes.raw);
  return unsigned_bytes;
}

HWY_INLINE Words multiply_pairs(Words x, Words y) {
  FERRULE_APPLY("pmaddwd", x.raw, x.raw, y.raw);
  return x;
}

HWY_INLINE Words add_halves(Words sum, Words x) {
  FERRULE_ADD_TO("paddw", sum.raw, x.raw);
  return sum;
}

HWY_INLINE Words add_words(Words sum, Words x) {
  FERRULE_ADD_TO("paddd", sum.raw, x.raw);
  return sum;
}

struct PairDot : PlainDot {
  static constexpr double cycles = 0.72;
  static HWY_INLINE Words add(Words sum, Words a, Words b) { return add_words(sum, multiply_pairs(a, b)); }
};

/// Exact for an A that `centre_rows` has rid of its outliers.
template <int NarrowWords>
struct SaturatingDot : PlainDot {
  static constexpr int rows = 4;
  using Paired = SaturatingDot<2>;
  static constexpr int narrow_words = NarrowWords;
  static constexpr int weight_offset = 128;
  static constexpr double cycles = NarrowWords == 1 ? 1.1 : 0.95;

  static HWY_INLINE Words widened(Words sum) { return multiply_pairs(sum, hn::Set(word_tag, 0x10001)); }
  static HWY_INLINE Words narrow_product(Words b, Words a) { return multiply_bytes(b, a); }
  static HWY_INLINE Words add_widened(Words sum, Words partial) { return add_words(sum, widened(partial)); }
  static HWY_INLINE Words add(Words sum, Words a, Words b) { return add_widened(sum, multiply_bytes(b, a)); }
  static HWY_INLINE Words add_small(Words sum, Words nibbles, Words digits) {
    return add_halves(sum, multiply_bytes(nibbles, digits));
  }
};
using QuadDot = SaturatingDot<1>;

struct ExtendedQuadDot : PlainDot {
  static HWY_INLINE Words add(Words sum, Words a, Words b) {
    FERRULE_DOT("vpdpbusd", sum.raw, a.raw, b.raw);
    return sum;
  }
  static HWY_INLINE Words add_small(Words sum, Words nibbles, Words digits) { return add(sum, nibbles, digits); }
};

struct ExtendedPairDot : PlainDot {
  static HWY_INLINE Words add(Words sum, Words a, Words b) {
    FERRULE_DOT("vpdpwssd", sum.raw, a.raw, b.raw);
    return sum;
  }
};

#else

struct PairDot : PlainDot {
  static constexpr double cycles = 2;
  static HWY_INLINE Words add(Words sum, Words a, Words b) {
    const int16x8_t x = vreinterpretq_s16_s32(a.raw);
    const int16x8_t y = vreinterpretq_s16_s32(b.raw);
    return sum + Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
};
using ExtendedPairDot = PairDot;

struct QuadDot : PlainDot {
  static constexpr int rows = 4;
  static constexpr double cycles = 3;
  static HWY_INLINE Words add(Words sum, Words a, Words b) {
    const int8x16_t x = vreinterpretq_s8_s32(a.raw);
    const int8x16_t y = vreinterpretq_s8_s32(b.raw);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    return sum + Words(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y))));
  }
  static HWY_INLINE Words add_small(Words sum, Words nibbles, Words digits) { return add(sum, nibbles, digits); }
};

struct ExtendedQuadDot : PlainDot {
  static HWY_INLINE Words add(Words sum, Words a, Words b) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
  static HWY_INLINE Words add_small(Words sum, Words nibbles, Words digits) { return add(sum, nibbles, digits); }
};

#endif

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
