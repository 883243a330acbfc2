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
HWY_INLINE Vector hard_gate(Vector value, float slope, float offset) {
  return clamped(hn::MulAdd(all(slope), value, all(offset)), 0, 1);
}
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

/// The columns of a block of sums. If it is `Ragged`, its last vector has only `tail` of them.
template <int Vectors, bool Ragged = false>
struct BlockColumns {
  Index first = 0;
  Index tail = lanes;

  HWY_INLINE Vector read(const float* row, int v) const {
    return Ragged && v == Vectors - 1 ? load_first(row + first + v * lanes, tail) : load(row + first + v * lanes);
  }
  HWY_INLINE void write(Vector value, float* row, int v) const {
    if (Ragged && v == Vectors - 1) return store_first(value, row + first + v * lanes, tail);
    store(value, row + first + v * lanes);
  }
};

/// Applies `finish` to a block of sums. `addends` are the rows' starts.
template <int Rows, int Vectors, bool Ragged = false>
HWY_INLINE void finish_block(Vector (&sums)[Rows][Vectors], const Finish& finish, const float* const* addends,
                             BlockColumns<Vectors, Ragged> columns) {
  const auto each = [&](const float* per_column, const auto& change) __attribute__((always_inline)) {
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vector given = per_column != nullptr ? columns.read(per_column, v) : all(0);
      FERRULE_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][v] = change(sums[r][v], given, r, v);
    }
  };
  const auto add = [&](Vector sum, Vector, int r, int v) { return sum + columns.read(addends[r], v); };
  if (finish.bias != nullptr) each(finish.bias, [](Vector sum, Vector bias, int, int) { return sum + bias; });
  if (finish.addend != nullptr && !finish.add_last) each(nullptr, add);
  if (finish.slopes != nullptr) each(finish.slopes, [](Vector sum, Vector by, int, int) { return sloped(sum, by); });
  if (finish.is_gated) {
    each(nullptr,
         [&](Vector sum, Vector, int, int) { return sum * hard_gate(sum, finish.gate_slope, finish.gate_offset); });
  }
  if (finish.has_low) each(nullptr, [&](Vector sum, Vector, int, int) { return at_least(sum, all(finish.low)); });
  if (finish.has_high) each(nullptr, [&](Vector sum, Vector, int, int) { return at_most(sum, all(finish.high)); });
  if (finish.addend != nullptr && finish.add_last) each(nullptr, add);
}

/// The rows of `from` can be read in whole vectors.
inline void finish_matrix(Grid<const float> from, Grid<float> to, Index rows, Index columns, const Finish& finish) {
  for (Index row = 0; row < rows; ++row) {
    const float* source = from.data + row * from.row;
    float* target = to.data + row * to.row;
    const float* addend = finish.at(row, 0).addend;
    const auto finish_vector = [&](auto part) __attribute__((always_inline)) {
      Vector sums[1][1] = {{load(source + part.first)}};
      finish_block(sums, finish, &addend, part);
      part.write(sums[0][0], target, 0);
    };
    Index column = 0;
    for (; column + lanes <= columns; column += lanes) finish_vector(BlockColumns<1>{column});
    if (column < columns) finish_vector(BlockColumns<1, true>{column, columns - column});
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
