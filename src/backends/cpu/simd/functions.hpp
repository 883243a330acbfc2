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
HWY_INLINE Vector fractional_power(Vector r) {
  return polynomial(r, 1, 0.693146978, 0.24022242, 0.0555073376, 0.009671518, 0.00132647425);
}

/// 2^(x * factor), for a product in [-126, 128].
HWY_INLINE Vector power_of_two(Vector x, float factor) {
  const Vector shifted = hn::MulAdd(x, all(factor), all(shifter + 127));
  const Vector r = hn::MulAdd(x, all(factor), all(shifter + 127) - shifted);
  return fractional_power(r) * hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(integer_tag, shifted)));
}

HWY_INLINE Vector exponential(Vector x) {
  x = clamped(x, -104.5F, 89);
  const Vector shifted = hn::MulAdd(x, all(log2_e), all(shifter));
  const Vector whole = shifted - all(shifter);
  const Vector r = hn::NegMulAdd(whole, all(ln2_low), hn::NegMulAdd(whole, all(ln2_high), x));
  // The power of 2 comes as two factors, so that the result can overflow and underflow properly.
  const auto biased = hn::BitCast(integer_tag, shifted) - hn::BitCast(integer_tag, all(shifter - 254));
  const auto half = hn::ShiftRight<1>(biased);
  return fractional_power(r * all(log2_e)) * hn::BitCast(tag, hn::ShiftLeft<23>(half)) *
         hn::BitCast(tag, hn::ShiftLeft<23>(biased - half));
}

/// exp(x) for x <= 0, with 0 for what would be subnormal, which some processors multiply very slowly.
HWY_INLINE Vector decay(Vector x) { return hn::IfThenZeroElse(x < all(-87), power_of_two(x, log2_e)); }

/// 1 + exp(-x).
HWY_INLINE Vector logistic_divisor(Vector x) { return all(1) + power_of_two(clamped(x, -88.7F, 87), -log2_e); }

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

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small = x * polynomial(x * x, 1, -1. / 3, 2. / 15, -17. / 315, 62. / 2835);
  const Vector large = all(2) / logistic_divisor(size + size) - all(1);
  return hn::IfThenElse(size < all(0.3F), small, hn::CopySign(large, x));
}

/// 1 - erf(x) for x >= 0, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Vector error_complement(Vector x) {
  const Vector t = all(1) / hn::MulAdd(x, all(0.3275911F), all(1));
  return t * polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429) * decay(hn::Neg(x * x));
}

HWY_INLINE Vector error_function(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small = x * all(1.12837917F) * polynomial(x * x, 1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320);
  return hn::IfThenElse(size < all(0.5F), small, hn::CopySign(all(1) - error_complement(size), x));
}

/// The normal distribution has 1e-9 beyond this.
inline constexpr float normal_reach = 6;

/// log2 of the normal distribution's tail beyond x, for x in [0, normal_reach]. It is fitted so that x times the tail
/// is within 1.3e-7.
HWY_INLINE Vector log_normal_tail(Vector x) {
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
