// The products that read codes. A plan has them where its back end `takes_quantised` them.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// A Conv, ConvTranspose or MatMul of codes, with exact integer sums (FP32 sums for FP8). For output channel k:
///
///     y = sum((x - input_zero) * (weights - weight_zeros[k])) * scales[k] + bias[k]
///
/// Padding is the real number 0, which is the code `input_zero`. The result is FP32.
struct QuantisedProduct {
  static constexpr std::string_view name = "QuantisedProduct";
  enum Input : std::uint8_t {
    x,              ///< uint8, int8 or FP8
    weights,        ///< constant int8 or FP8; in a MatMul of two activations, computed and perhaps uint8
    bias,           ///< constant FP32 [channels]; optional
    scales,         ///< constant FP32 [channels]
    weight_zeros,   ///< constant int32 [channels]; absent if all are 0
    dynamic_scale,  ///< a computed FP32 scalar, which multiplies `scales`; optional
    dynamic_zero,   ///< a computed scalar of x's type, in the place of `input_zero`; present with `dynamic_scale`
  };
  Op product;
  std::int64_t input_zero = 0;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A MatMul of floats [..., M, K] and constant weights that stay narrow: (codes - zeros) * scales, with a scale for
/// each `block` rows of a column.
struct WeightOnlyMatMul {
  static constexpr std::string_view name = "WeightOnlyMatMul";
  enum Input : std::uint8_t {
    x,
    codes,   ///< [K, N], of 4 or 8 bits
    bias,    ///< [N], of x's type; optional
    scales,  ///< FP32 [ceil(K / block), N]
    zeros,   ///< of the codes' type and the scales' shape; absent if all are 0
  };
  std::int64_t block = 1;
  /// Whether a kernel may round each block of `x` to 8 bits. The reference does not.
  bool may_round_input = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
