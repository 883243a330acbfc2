// Transcendental functions, to a few units in the last place, for every input including infinities and NaN.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Tag> integer_tag;

/// The factors go in rising powers.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(static_cast<float>(first));
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(static_cast<float>(first)));
  }
}

/// The logarithm of 2 in two parts, the first so short that its multiples are exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;

/// Adding 1.5 * 2^23 rounds to a whole number, which is then the low bits.
inline constexpr float shifter = 0x1.8p23F;

inline constexpr float log2_e = 1.44269504F;

/// 2^r for r in [-1/2, 1/2]: the minimax fit, within 1e-7.
template <class Vectors>
HWY_INLINE Vectors fractional_power(const Vectors& r) {
  return polynomial(r, 1, 0.693146978, 0.24022242, 0.0555073376, 0.009671518, 0.00132647425);
}

/// 2^(x * factor), for a product in [-126, 128].
HWY_INLINE Vector power_of_two(Vector x, float factor) {
  const Vector shifted = hn::MulAdd(x, all(factor), all(shifter + 127));
  const Vector r = hn::MulAdd(x, all(factor), all(shifter + 127) - shifted);
  return fractional_power(r) * hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(integer_tag, shifted)));
}

/// Several vectors that go through a function a step at a time. One vector's chain of dependent instructions is too
/// long for the processor to overlap it with the next.
template <int Count>
struct Batch {
  Vector each[Count];

  /// Of `make(index)`.
  template <class Make>
  static HWY_INLINE Batch of(const Make& make) {
    return of(make, std::make_integer_sequence<int, Count>());
  }
  template <class Make, int... Indices>
  static HWY_INLINE Batch of(const Make& make, std::integer_sequence<int, Indices...> /*indices*/) {
    return {{pinned(make(Indices))...}};
  }
  static HWY_INLINE Batch at(const float* from) {
    return of([&](int i) { return load(from + i * lanes); });
  }
  HWY_INLINE Vector operator[](int index) const { return each[index]; }
  HWY_INLINE void store_at(float* to) const {
    FERRULE_UNROLL
    for (int i = 0; i < Count; ++i) store(each[i], to + i * lanes);
  }
};

template <int Count, class... Rest>
HWY_INLINE Batch<Count> polynomial(const Batch<Count>& x, double first, double second, Rest... rest) {
  const Vector constant = all(static_cast<float>(first));
  if constexpr (sizeof...(rest) == 0) {
    return Batch<Count>::of([&](int i) { return hn::MulAdd(all(static_cast<float>(second)), x[i], constant); });
  } else {
    const Batch<Count> inner = polynomial(x, second, rest...);
    return Batch<Count>::of([&](int i) { return hn::MulAdd(inner[i], x[i], constant); });
  }
}

/// 2^(x * factor) + addend.
template <int Count>
HWY_INLINE Batch<Count> power_of_two(const Batch<Count>& x, float factor, float addend = -0.0F) {
  using Several = Batch<Count>;
  const Several shifted = Several::of([&](int i) { return hn::MulAdd(x[i], all(factor), all(shifter + 127)); });
  const Several fraction = fractional_power(
      Several::of([&](int i) { return hn::MulAdd(x[i], all(factor), all(shifter + 127) - shifted[i]); }));
  return Several::of([&](int i) {
    return hn::MulAdd(fraction[i], hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(integer_tag, shifted[i]))),
                      all(addend));
  });
}

/// Calls `body(index, batch)` along `count` floats, which are whole vectors. The batch only names its type.
template <class Body>
HWY_INLINE void for_batches(Index count, const Body& body) {
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) body(i, std::type_identity<Batch<4>>());
  for (; i < count; i += lanes) body(i, std::type_identity<Batch<1>>());
}

HWY_INLINE Vector exponential(Vector x) {
  x = clamped(x, -104.5F, 89);
  const Vector shifted = hn::MulAdd(x, all(log2_e), all(shifter));
  const Vector whole = shifted - all(shifter);
  const Vector r = hn::NegMulAdd(whole, all(ln2_low), hn::NegMulAdd(whole, all(ln2_high), x));
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_scalef_ps(fractional_power(r * all(log2_e)).raw, whole.raw)};
#else
  // The power of 2 comes as two factors, so that the result can overflow and underflow properly.
  const auto biased = hn::BitCast(integer_tag, shifted) - hn::BitCast(integer_tag, all(shifter - 254));
  const auto half = hn::ShiftRight<1>(biased);
  return fractional_power(r * all(log2_e)) * hn::BitCast(tag, hn::ShiftLeft<23>(half)) *
         hn::BitCast(tag, hn::ShiftLeft<23>(biased - half));
#endif
}

/// exp(x) for x <= 0, with 0 for what would be subnormal, which some processors multiply very slowly.
HWY_INLINE Vector decay(Vector x) { return hn::IfThenZeroElse(x < all(-87), power_of_two(x, log2_e)); }

/// log(1 + u) for u in [-0.3, 1], as 2 atanh(u / (2 + u)).
HWY_INLINE Vector log_near_one(Vector u) {
  const Vector s = u / (all(2) + u);
  return s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13);
}

HWY_INLINE Vector logarithm(Vector x) {
  const auto tiny = x < all(0x1p-126F);
  const auto bits = hn::BitCast(integer_tag, hn::IfThenElse(tiny, x * all(0x1p24F), x));
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(integer_tag, all(0.70710678F)));
  const Vector mantissa = hn::BitCast(tag, bits - hn::ShiftLeft<23>(exponent));
  const Vector whole = hn::ConvertTo(tag, exponent) - hn::IfThenElseZero(tiny, all(24));
  Vector y = hn::MulAdd(whole, all(ln2_high), hn::MulAdd(whole, all(ln2_low), log_near_one(mantissa - all(1))));
  y = hn::IfThenElse(x < all(infinity), y, x);
  y = hn::IfThenElse(x == all(0), all(-infinity), y);
  return hn::IfThenElse(x < all(0), all(std::numeric_limits<float>::quiet_NaN()), y);
}

/// The normal distribution has 1e-9 beyond this.
inline constexpr float normal_reach = 6;

/// log2 of the normal distribution's tail beyond x, for x in [0, normal_reach]. It is fitted so that x times the tail
/// is within 1.3e-7.
template <class Vectors>
HWY_INLINE Vectors log_normal_tail(const Vectors& x) {
  return polynomial(x, -1, -1.15112768, -0.459001827, -0.0531052179, 0.00788567697, -0.000711012962, 2.65735124e-05);
}

HWY_INLINE Vector exponential_less_one(Vector x) {
  const Vector small = x * polynomial(x, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720);
  return hn::IfThenElse(hn::Abs(x) < all(0.25F), small, exponential(x) - all(1));
}

HWY_INLINE Vector softplus(Vector x) { return at_least(x, all(0)) + log_near_one(exponential(hn::Neg(hn::Abs(x)))); }

HWY_INLINE Vector mish(Vector x) {
  const Vector e = exponential(at_most(x, all(20)));
  const Vector n = e * (e + all(2));
  return x * (n / (n + all(2)));
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
