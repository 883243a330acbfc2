#include "import/onnx/element_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::onnx {
namespace {

using Specials = ElementType::Specials;

/// The plain types come first, so that a DType finds its own.
constexpr auto types = std::to_array<ElementType>({
    {1, "float32", DType::f32, 32},
    {2, "uint8", DType::u8, 8},
    {3, "int8", DType::i8, 8},
    {4, "uint16", DType::u16, 16},
    {5, "int16", DType::i16, 16},
    {6, "int32", DType::i32, 32},
    {7, "int64", DType::i64, 64},
    {9, "bool", DType::boolean, 8},
    {10, "float16", DType::f16, 16},
    {11, "float64", DType::f64, 64},
    {12, "uint32", DType::u32, 32},
    {13, "uint64", DType::u64, 64},
    {16, "bfloat16", DType::bf16, 16},
    {17, "float8e4m3fn", DType::f32, 8, 3, 7, Specials::nan_at_top},
    {18, "float8e4m3fnuz", DType::f32, 8, 3, 8, Specials::nan_for_negative_zero},
    {19, "float8e5m2", DType::f32, 8, 2, 15, Specials::ieee},
    {20, "float8e5m2fnuz", DType::f32, 8, 2, 16, Specials::nan_for_negative_zero},
    {21, "uint4", DType::u8, 4},
    {22, "int4", DType::i8, 4},
    {23, "float4e2m1", DType::f32, 4, 1, 1},
    {24, "float8e8m0", DType::f32, 8, 0, 127, Specials::nan_at_top},
    {25, "uint2", DType::u8, 2},
    {26, "int2", DType::i8, 2},
});

}  // namespace

double ElementType::decode(unsigned pattern) const {
  const unsigned sign = 1U << (bits - 1);
  const bool is_negative = (pattern & sign) != 0;
  if (is_integer(held_as)) return is_negative && !is_unsigned(held_as) ? pattern - 2.0 * sign : pattern;
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  // With no mantissa there is no sign either: every pattern but the last is a power of two.
  if (mantissa_bits == 0)
    return pattern == 2 * sign - 1 ? nan : std::ldexp(1, static_cast<int>(pattern) - exponent_bias);
  const unsigned rest = pattern & (sign - 1);
  const unsigned one = 1U << mantissa_bits;
  if (specials == Specials::nan_at_top && rest == sign - 1) return nan;
  if (specials == Specials::nan_for_negative_zero && pattern == sign) return nan;
  const int exponent = static_cast<int>(rest / one);
  double size =
      std::ldexp(rest % one + (exponent > 0 ? one : 0), std::max(exponent, 1) - exponent_bias - mantissa_bits);
  if (specials == Specials::ieee && rest >= sign - one) size = rest % one == 0 ? HUGE_VAL : nan;
  return is_negative ? -size : size;
}

double ElementType::lowest() const {
  if (is_float(held_as)) return -highest();
  return is_unsigned(held_as) ? 0 : -std::ldexp(1, bits - 1);
}

double ElementType::highest() const {
  if (!is_float(held_as)) return std::ldexp(1, is_unsigned(held_as) ? bits : bits - 1) - 1;
  FERRULE_ASSERT(is_narrow());
  double most = 0;
  for (unsigned pattern = 0; pattern < 1U << bits; ++pattern) {
    if (std::isfinite(decode(pattern))) most = std::max(most, decode(pattern));
  }
  return most;
}

const ElementType& element_type(std::int64_t code) {
  const auto* found = std::ranges::find(types, code, &ElementType::code);
  if (found != types.end()) return *found;
  std::string kind = join("element type ", code);
  if (code == 0) kind = "no stated element type";
  if (code == 8) kind = "strings";
  if (code == 14 || code == 15) kind = "complex numbers";
  if (code == 27 || code == 28) kind = "6-bit floats";
  fail(ErrorCode::unsupported, join("tensors of ", kind, " are not supported"),
       "keep to real numbers and booleans, and do that part outside the model");
}

const ElementType& element_type(DType dtype) {
  const auto* found = std::ranges::find(types, dtype, &ElementType::held_as);
  if (found != types.end()) return *found;
  fail(ErrorCode::invalid_type, join("a layer cannot be given a tensor of ", dtype),
       "give it as float32 or int8, and add a Cast to that type");
}

}  // namespace ferrule::onnx
