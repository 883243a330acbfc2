#pragma once

#include <cstdint>
#include <string_view>

#include "ferrule/tensor.hpp"

namespace ferrule::onnx {

/// One of TensorProto's data types. Those that no DType matches are narrow: weights and inner values of such a type
/// are held exactly in a wider one.
struct ElementType {
  std::int64_t code = 0;
  std::string_view name;
  DType held_as = DType::f32;
  int bits = 0;

  /// For a narrow float.
  enum class Specials : std::uint8_t { none, ieee, nan_at_top, nan_for_negative_zero };
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::none;

  bool is_narrow() const { return static_cast<std::size_t>(bits) < 8 * size_of(held_as); }
  /// The value of a narrow type's bit pattern.
  double decode(unsigned pattern) const;
  /// The ends of the finite range, for an integer type or a narrow one.
  double lowest() const;
  double highest() const;
};

/// Throws ErrorCode::unsupported for strings, complex numbers and unknown codes.
const ElementType& element_type(std::int64_t code);
const ElementType& element_type(DType dtype);

}  // namespace ferrule::onnx
