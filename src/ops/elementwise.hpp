#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// What is applied to each element. `alpha` and `beta` are the operator's two parameters.
enum class Function : std::uint8_t {
  // One operand.
  identity,
  abs,
  neg,
  sign,
  reciprocal,
  sqrt,
  rsqrt,
  exp,
  log,
  erf,
  floor,
  ceil,
  round,  ///< ties go to even
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  clamp,       ///< into [alpha, beta]; ReLU is [0, infinity]
  leaky_relu,  ///< slope alpha
  elu,         ///< beta * (x > 0 ? x : alpha * (exp(x) - 1))
  sigmoid,
  silu,
  softplus,
  mish,
  gelu,
  gelu_tanh,
  hard_sigmoid,  ///< clamp(alpha * x + beta, 0, 1)
  hard_swish,    ///< x * hard_sigmoid(x)
  is_nan,
  is_inf,
  logical_not,
  bitwise_not,
  // These three occur only inside a Program, where the instruction's type is the target.
  cast,
  quantize,    ///< x / alpha + beta, rounded to even and saturated
  dequantize,  ///< (x - beta) * alpha
  // Two operands of one type; `pow` alone may mix types, and gives the first's.
  add,
  sub,
  mul,
  div,        ///< integers truncate; dividing one by zero gives 0
  floor_div,  ///< rounds down
  mod,        ///< takes the divisor's sign
  fmod,       ///< takes the dividend's sign
  pow,
  min,
  max,
  prelu,
  equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  logical_xor,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,
  // Three operands.
  where,
};

/// The names, in the enumeration's order.
std::span<const std::string_view> function_names();
std::string_view to_string(Function function);

constexpr int arity(Function function) {
  if (function < Function::add) return 1;
  return function < Function::where ? 2 : 3;
}

/// A function of each element, with NumPy's broadcasting.
struct Elementwise {
  static constexpr std::string_view name = "Elementwise";
  static constexpr bool accepts_unranked = true;
  Function function = Function::identity;
  double alpha = 0;
  double beta = 0;

  static Elementwise relu();

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Converts elements as `convert_elements` does.
struct Cast {
  static constexpr std::string_view name = "Cast";
  static constexpr bool accepts_unranked = true;
  DType to = DType::f32;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
