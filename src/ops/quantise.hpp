// Real numbers as codes: real = (code - zero) * scale.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// Which elements share a scale and a zero point. Those two have one shape:
///
/// - a scalar serves the whole tensor;
/// - if `block` is 0, a vector has one for each position along `axis`;
/// - otherwise they have the tensor's shape, but one for each `block` positions along `axis`.
struct Granularity {
  std::int64_t axis = 0;
  std::int64_t block = 0;

  void fields(Fields& field);
  /// A view or copy of a scale or a zero point that broadcasts to `shape`.
  Tensor spread(const Tensor& parameter, const Shape& shape) const;
};

/// Inputs: floats, a scale, and an optional zero point of type `to`. It divides in FP32, rounds ties to even, and
/// saturates.
struct Quantize {
  static constexpr std::string_view name = "Quantize";
  static constexpr bool accepts_unranked = true;
  DType to = DType::i8;
  Granularity granularity;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: codes, a scale, and an optional zero point of the codes' type.
struct Dequantize {
  static constexpr std::string_view name = "Dequantize";
  static constexpr bool accepts_unranked = true;
  Granularity granularity;
  DType to = DType::f32;
  /// For weights: whether the model lets their product round each block of its other operand to 8 bits.
  bool lets_input_round = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Quantises an FP32 tensor over its own range, widened to hold 0. Outputs: uint8 codes, the scale and the zero point.
struct DynamicQuantize {
  static constexpr std::string_view name = "DynamicQuantize";
  static constexpr bool accepts_unranked = true;

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// What Quantize and Dequantize compute, for parameters that broadcast. `zero` may be absent.
Tensor quantised(const Tensor& reals, const Tensor& scale, const Tensor& zero, DType to);
Tensor dequantised(const Tensor& codes, const Tensor& scale, const Tensor& zero, DType to);

}  // namespace ferrule
