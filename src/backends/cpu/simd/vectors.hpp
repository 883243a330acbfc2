// What all the routines share. Only code between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE may use the target's
// instructions, so other headers are included before it.
#pragma once

#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLE_PCLMUL_AES
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/simd/routines.hpp"

/// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define FERRULE_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
inline constexpr Tag tag;
inline constexpr Index lanes = HWY_LANES(float);
/// Six rows of this many sums leave room for a row of B and one element of A.
inline constexpr int panel_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM ? 4 : 2;
inline constexpr Index panel = panel_vectors * lanes;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector all(float value) { return hn::Set(tag, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(tag, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, tag, to); }

/// sum += x * y, exactly as written. Left to choose, GCC reorders and renames until 16 registers no longer suffice.
HWY_INLINE void add_product(Vector& sum, Vector x, Vector y) {
#if HWY_ARCH_X86 && HWY_NATIVE_FMA && HWY_COMPILER_GCC_ACTUAL
  // An array that an asm names directly would stay in memory.
  auto raw = sum.raw;
  const auto left = x.raw;
  const auto right = y.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(left), "v"(right));
  sum.raw = raw;
#else
  sum = hn::MulAdd(x, y, sum);
#endif
}

/// The value, computed here and as written: it is not fused into the next operation, nor moved down to it.
HWY_INLINE Vector pinned(Vector value) {
  auto raw = value.raw;
#if HWY_ARCH_X86
  asm volatile("" : "+v"(raw));
#else
  asm volatile("" : "+w"(raw));
#endif
  return Vector{raw};
}

/// The first `count` lanes, with `rest` in the others.
HWY_INLINE Vector load_first(const float* from, Index count, float rest = 0) {
#if HWY_TARGET == HWY_AVX3
  const auto mask = hn::FirstN(tag, count);
  return hn::IfThenElse(mask, hn::MaskedLoad(mask, tag, from), all(rest));
#else
  Vector value = all(rest);
  for (Index i = 0; i < count; ++i) {
    value = hn::IfThenElse(hn::Iota(tag, 0) == all(static_cast<float>(i)), all(from[i]), value);
  }
  return value;
#endif
}

HWY_INLINE void store_first(Vector value, float* to, Index count) {
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(tag, count), tag, to);
#else
  HWY_ALIGN float spilled[lanes];
  store(value, spilled);
  FERRULE_UNROLL
  for (Index i = 0; i < lanes - 1; ++i) {
    if (i < count) to[i] = spilled[i];
  }
#endif
}

/// Bounds that keep a NaN in `value`. On x86 the instruction gives its second operand if either is one.
HWY_INLINE Vector at_least(Vector value, Vector low) {
  return HWY_ARCH_X86 ? hn::Max(low, value) : hn::IfThenElse(value < low, low, value);
}
HWY_INLINE Vector at_most(Vector value, Vector high) {
  return HWY_ARCH_X86 ? hn::Min(high, value) : hn::IfThenElse(value > high, high, value);
}
HWY_INLINE Vector clamped(Vector value, float low, float high) { return at_most(at_least(value, all(low)), all(high)); }
HWY_INLINE Vector sloped(Vector value, Vector slope) {
#if HWY_TARGET == HWY_AVX2
  // This blend reads only the sign, which saves a comparison on the multipliers' own ports.
  return Vector{_mm256_blendv_ps(value.raw, (value * slope).raw, value.raw)};
#else
  return hn::IfThenElse(value < all(0), value * slope, value);
#endif
}

template <Fold fold>
HWY_INLINE Vector folded(Vector a, Vector b) {
  if constexpr (fold == Fold::sum) return a + b;
  if constexpr (fold == Fold::product) return a * b;
  // A true mask is all ones, which is a NaN.
  return hn::Or(fold == Fold::max ? at_least(a, b) : at_most(a, b), hn::VecFromMask(tag, hn::IsNaN(b)));
}

/// Applies `finish` to a block of sums whose first column is `column`. `addends` are the rows' starts.
template <int Rows, int Vectors>
HWY_INLINE void finish_block(Vector (&sums)[Rows][Vectors], const Finish& finish, const float* const* addends,
                             Index column) {
  const auto each = [&](const auto& change) __attribute__((always_inline)) {
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      FERRULE_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][v] = change(sums[r][v], r, column + v * lanes);
    }
  };
  const auto add = [&](Vector sum, int row, Index at) { return sum + load(addends[row] + at); };
  if (finish.bias != nullptr) each([&](Vector sum, int, Index at) { return sum + load(finish.bias + at); });
  if (finish.addend != nullptr && !finish.add_last) each(add);
  if (finish.slopes != nullptr) each([&](Vector sum, int, Index at) { return sloped(sum, load(finish.slopes + at)); });
  if (finish.has_low) each([&](Vector sum, int, Index) { return at_least(sum, all(finish.low)); });
  if (finish.has_high) each([&](Vector sum, int, Index) { return at_most(sum, all(finish.high)); });
  if (finish.addend != nullptr && finish.add_last) each(add);
}

/// The same for the fewer than `lanes` columns that end each of `rows` rows. They are read as whole vectors.
inline void finish_tails(Grid<const float> from, float* const* to, Index rows, Index column, Index count,
                         const Finish& finish, const float* const* addends) {
  const Vector bias = finish.bias != nullptr ? load_first(finish.bias + column, count) : all(0);
  const Vector slopes = finish.slopes != nullptr ? load_first(finish.slopes + column, count) : all(1);
  for (Index r = 0; r < rows; ++r) {
    Vector sum = load(from.data + r * from.row) + bias;
    const Vector addend = finish.addend != nullptr ? load_first(addends[r] + column, count) : all(0);
    if (!finish.add_last) sum = sum + addend;
    sum = clamped(sloped(sum, slopes), finish.low, finish.high);
    store_first(finish.add_last ? sum + addend : sum, to[r] + column, count);
  }
}

/// The rows of `from` can be read in whole vectors.
inline void finish_matrix(Grid<const float> from, Grid<float> to, Index rows, Index columns, const Finish& finish) {
  for (Index row = 0; row < rows; ++row) {
    const float* source = from.data + row * from.row;
    float* target = to.data + row * to.row;
    const float* addend = finish.at(row, 0).addend;
    Index column = 0;
    for (; column + lanes <= columns; column += lanes) {
      Vector sums[1][1] = {{load(source + column)}};
      finish_block(sums, finish, &addend, column);
      store(sums[0][0], target + column);
    }
    if (column < columns) finish_tails({source + column}, &target, 1, column, columns - column, finish, &addend);
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
