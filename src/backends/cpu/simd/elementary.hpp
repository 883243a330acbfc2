// The rarer elementary functions. Highway's hold within a range; a lane outside it goes to the C library.
#pragma once

#include "backends/cpu/simd/functions.hpp"
// It needs highway.h first.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <Function function>
HWY_INLINE hn::Mask<Tag> is_in_range(Vector x) {
  using enum Function;
  if constexpr (function == acosh) return hn::And(x >= all(1), x < all(1e18F));
  constexpr bool is_periodic = function == sin || function == cos || function == tan;
  constexpr bool is_unit = function == asin || function == acos || function == atanh;
  return hn::Abs(x) < all(is_periodic ? 39000 : is_unit ? 1 : function == sinh || function == cosh ? 88 : 1e18F);
}

template <Function function>
HWY_INLINE Vector within_range(Vector x) {
  using enum Function;
  if constexpr (function == sin) return hn::Sin(tag, x);
  if constexpr (function == cos) return hn::Cos(tag, x);
  if constexpr (function == tan) return hn::Sin(tag, x) / hn::Cos(tag, x);
  if constexpr (function == asin) return hn::Asin(tag, x);
  if constexpr (function == acos) return hn::Acos(tag, x);
  if constexpr (function == atan) return hn::Atan(tag, x);
  if constexpr (function == sinh) return hn::Sinh(tag, x);
  if constexpr (function == asinh) return hn::Asinh(tag, x);
  if constexpr (function == acosh) return hn::Acosh(tag, x);
  if constexpr (function == atanh) return hn::Atanh(tag, x);
  const Vector half = all(0.5F) * exponential(hn::Abs(x));
  return half + all(0.25F) / half;
}

template <Function function>
void map_elementary(const MapCall& given) {
  const MapCall call = given;
  for (Index i = 0; i < call.count; i += lanes) {
    const Vector x = load(call.operands[0] + i);
    const auto is_usual = is_in_range<function>(x);
    Vector y = within_range<function>(x);
    if (HWY_UNLIKELY(!hn::AllTrue(tag, is_usual))) {
      HWY_ALIGN float singly[lanes];
      map_singly({function}, {{call.operands[0] + i, call.operands[0] + i}, singly, lanes});
      y = hn::IfThenElse(is_usual, y, load(singly));
    }
    store(y, call.result + i);
  }
}

/// In doubles, so that what is a whole number comes out as one.
template <Function function>
void map_in_doubles(const MapCall& given) {
  const MapCall call = given;
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  for (Index i = 0; i < call.count; i += lanes / 2) {
    const auto x = hn::PromoteTo(wide, hn::LoadU(narrow, call.operands[0] + i));
    const auto y = hn::PromoteTo(wide, hn::LoadU(narrow, call.operands[1] + i));
    if constexpr (function == Function::floor_div) {
      hn::StoreU(hn::DemoteTo(narrow, hn::Floor(x / y)), narrow, call.result + i);
    } else if constexpr (function == Function::fmod) {
      // The product is exact while the quotient has no more digits than a float.
      const auto quotient = hn::Trunc(x / y);
      if (HWY_LIKELY(hn::AllTrue(wide, hn::And(hn::Abs(quotient) < hn::Set(wide, 0x1p24), hn::IsFinite(y))))) {
        hn::StoreU(hn::DemoteTo(narrow, hn::CopySign(x - quotient * y, x)), narrow, call.result + i);
      } else {
        map_singly({function}, {{call.operands[0] + i, call.operands[1] + i}, call.result + i, lanes / 2});
      }
    } else {
      const auto exponent = y * hn::Log(wide, x);
      const auto is_finite = hn::And(x > hn::Zero(wide), x < hn::Set(wide, infinity));
      if (HWY_LIKELY(hn::AllTrue(wide, hn::And(is_finite, hn::Abs(exponent) < hn::Set(wide, 700))))) {
        hn::StoreU(hn::DemoteTo(narrow, hn::Exp(wide, exponent)), narrow, call.result + i);
      } else {
        map_singly({function}, {{call.operands[0] + i, call.operands[1] + i}, call.result + i, lanes / 2});
      }
    }
  }
}

template <Function... functions>
Map elementary_map_among(Function function) {
  Map found = nullptr;
  ((found = function == functions ? map_elementary<functions> : found), ...);
  return found;
}

inline Map elementary_map_for(Function function) {
  using enum Function;
  if (function == pow) return map_in_doubles<pow>;
  if (function == fmod) return map_in_doubles<fmod>;
  if (function == floor_div) return map_in_doubles<floor_div>;
  return elementary_map_among<sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh>(function);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
