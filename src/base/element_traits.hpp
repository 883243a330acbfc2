// What there is to know about each element type, in one table.
#pragma once

#include <array>
#include <cfloat>

#include "ferrule/tensor.hpp"

namespace ferrule {

struct ElementTraits {
  enum class Kind : std::uint8_t { floating, signed_integer, unsigned_integer, truth };

  std::string_view name;
  Kind kind = Kind::floating;
  /// In a Tensor, where a 4-bit element has a byte to itself. Engine files and kernels pack them.
  int bytes = 0;
  int bits = 0;
  /// What sums of its products are kept in.
  DType accumulator = DType::f32;
  /// The ends of the finite range.
  double lowest = 0;
  double highest = 0;
};

/// In the order of DType.
inline constexpr auto element_traits = [] {
  using enum ElementTraits::Kind;
  return std::to_array<ElementTraits>({
      {"float32", floating, 4, 32, DType::f32, -FLT_MAX, FLT_MAX},
      {"float16", floating, 2, 16, DType::f32, -65504, 65504},
      {"bfloat16", floating, 2, 16, DType::f32, -0x1.FEp127, 0x1.FEp127},
      {"float64", floating, 8, 64, DType::f64, -DBL_MAX, DBL_MAX},
      {"int8", signed_integer, 1, 8, DType::i32, -128, 127},
      {"int16", signed_integer, 2, 16, DType::i64, -32768, 32767},
      {"int32", signed_integer, 4, 32, DType::i64, -0x1p31, 0x1p31 - 1},
      {"int64", signed_integer, 8, 64, DType::i64, -0x1p63, 0x1p63},
      {"uint8", unsigned_integer, 1, 8, DType::i32, 0, 255},
      {"uint16", unsigned_integer, 2, 16, DType::i64, 0, 65535},
      {"uint32", unsigned_integer, 4, 32, DType::u64, 0, 0x1p32 - 1},
      {"uint64", unsigned_integer, 8, 64, DType::u64, 0, 0x1p64},
      {"bool", truth, 1, 8, DType::i32, 0, 1},
      {"float8e4m3", floating, 1, 8, DType::f32, -448, 448},
      {"float8e5m2", floating, 1, 8, DType::f32, -57344, 57344},
      {"int4", signed_integer, 1, 4, DType::i32, -8, 7},
      {"uint4", unsigned_integer, 1, 4, DType::i32, 0, 15},
  });
}();
static_assert(element_traits.size() == static_cast<std::size_t>(DType::u4) + 1);

constexpr const ElementTraits& traits_of(DType dtype) { return element_traits[static_cast<std::size_t>(dtype)]; }

constexpr bool is_float(DType dtype) { return traits_of(dtype).kind == ElementTraits::Kind::floating; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }
/// Truth values are unsigned too.
constexpr bool is_unsigned(DType dtype) { return traits_of(dtype).lowest == 0; }
constexpr bool is_float8(DType dtype) { return is_float(dtype) && traits_of(dtype).bits == 8; }
/// Whether kernels take quantised activations of this type.
constexpr bool is_code(DType dtype) { return traits_of(dtype).bits == 8 && dtype != DType::boolean; }
/// Whether only Quantize, Dequantize, casts and moves may handle it. Inputs and outputs never have such a type.
constexpr bool is_storage_only(DType dtype) { return is_float8(dtype) || traits_of(dtype).bits < 8; }

}  // namespace ferrule
