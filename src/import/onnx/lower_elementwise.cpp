// Functions of single elements.
#include <cmath>

#include "base/arithmetic.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"

namespace ferrule::onnx {
namespace {

template <Function F>
ValueIds unary(Layer& node) {
  return {node.unary(F, node.input(0))};
}

/// Before opset 7, `axis` said where the second operand's axes lie among the first's.
ValueId second_operand(Layer& node) {
  require(node.inputs().size() == 2, "it takes two inputs");
  if (!node.get_flag("broadcast") || node.find("axis") == nullptr) return node.input(1);
  const int rank = node.rank(node.input(0));
  const int own = node.rank(node.input(1));
  return node.unsqueeze(node.input(1), count_up(own, rank - normalise_axis(node.get_integer("axis"), rank)));
}

template <Function F>
ValueIds binary(Layer& node) {
  return {node.binary(F, node.input(0), second_operand(node))};
}

template <Function F>
ValueIds swapped(Layer& node) {
  return {node.binary(F, second_operand(node), node.input(0))};
}

template <Function F>
ValueIds variadic(Layer& node) {
  ValueId result = node.input(0);
  for (std::size_t i = 1; i < node.inputs().size(); ++i) result = node.binary(F, result, node.input(i));
  return {result};
}

ValueIds mean(Layer& node) {
  return {node.binary(Function::div, variadic<Function::add>(node)[0], static_cast<double>(node.inputs().size()))};
}

ValueIds modulo(Layer& node) {
  return node.get_flag("fmod") ? binary<Function::fmod>(node) : binary<Function::mod>(node);
}

ValueIds bit_shift(Layer& node) {
  const bool is_left = node.get_choice("direction", {"LEFT", "RIGHT"}, "missing") == 0;
  return is_left ? binary<Function::shift_left>(node) : binary<Function::shift_right>(node);
}

ValueIds where(Layer& node) { return {node.where(node.input(0), node.input(1), node.input(2))}; }

ValueIds cast(Layer& node) {
  node.ignore({"round_mode"});
  return {converted(node, node.input(0), element_type(node.get_integer("to")), node.get_flag("saturate", true))};
}

ValueIds cast_like(Layer& node) {
  node.ignore({"round_mode"});
  return {converted(node, node.input(0), node.type_of(node.input(1)), node.get_flag("saturate", true))};
}

ValueIds is_infinite(Layer& node) {
  const bool negative = node.get_flag("detect_negative", true);
  const bool positive = node.get_flag("detect_positive", true);
  if (negative && positive) return unary<Function::is_inf>(node);
  if (!negative && !positive) return {filled(node, DType::boolean, 0, node.shape_of(node.input(0)))};
  return {node.binary(Function::equal, node.input(0), positive ? infinity : -infinity)};
}

ValueIds clip(Layer& node) {
  ValueId x = node.input(0);
  const auto bound = [&](std::size_t index, std::string_view name, double absent) {
    if (!node.has(index) || node.graph().shape(node.input(index)).count() == 0) return node.get_real(name, absent);
    const Tensor known = node.known(node.input(index));
    return known.count() == 1 && is_float(known.dtype()) ? read_reals(known)[0] : std::nan("");
  };
  const double low = bound(1, "min", -infinity);
  const double high = bound(2, "max", infinity);
  if (low <= high && is_float(node.dtype(x))) return {node.unary(Function::clamp, x, low, high)};
  if (low != -infinity)
    x = node.binary(Function::max, x, node.has(1) ? as_scalar(node, node.input(1)) : node.scalar_like(x, low));
  if (high != infinity)
    x = node.binary(Function::min, x, node.has(2) ? as_scalar(node, node.input(2)) : node.scalar_like(x, high));
  return {x};
}

ValueIds relu(Layer& node) { return {node.relu(node.input(0))}; }

ValueIds leaky_relu(Layer& node) {
  return {node.unary(Function::leaky_relu, node.input(0), node.get_real("alpha", 0.01F))};
}

ValueIds parametric_relu(Layer& node) {
  const ValueId x = node.input(0);
  const bool is_per_channel = node.opset() < 7 && node.rank(node.input(1)) == 1 && node.rank(x) > 1;
  return {node.binary(Function::prelu, x, is_per_channel ? node.along_axis(node.input(1), x, 1) : node.input(1))};
}

ValueIds thresholded_relu(Layer& node) {
  const ValueId x = node.input(0);
  const ValueId passes = node.binary(Function::less, node.scalar_like(x, node.get_real("alpha", 1)), x);
  return {node.where(passes, x, node.scalar_like(x, 0))};
}

ValueIds elu(Layer& node) { return {node.unary(Function::elu, node.input(0), node.get_real("alpha", 1), 1)}; }

ValueIds selu(Layer& node) {
  return {node.unary(Function::elu, node.input(0), node.get_real("alpha", 1.67326319F),
                     node.get_real("gamma", 1.05070102F))};
}

ValueIds celu(Layer& node) {
  const double alpha = node.get_real("alpha", 1);
  require(alpha > 0, "alpha must be positive");
  const ValueId x = widened(node, node.input(0));
  return {node.cast(node.unary(Function::elu, scaled(node, x, 1 / alpha), 1, alpha), node.dtype(node.input(0)))};
}

ValueIds hard_sigmoid(Layer& node) {
  return {node.unary(Function::hard_sigmoid, node.input(0), node.get_real("alpha", 0.2F), node.get_real("beta", 0.5))};
}

ValueIds hard_swish(Layer& node) { return {node.unary(Function::hard_swish, node.input(0), 1.0 / 6, 0.5)}; }

ValueIds softsign(Layer& node) {
  return {quotient(node, node.input(0), node.binary(Function::add, node.unary(Function::abs, node.input(0)), 1))};
}

ValueIds shrink(Layer& node) {
  const ValueId x = widened(node, node.input(0));
  const double edge = node.get_real("lambd", 0.5);
  const double bias = node.get_real("bias", 0);
  const ValueId upper = node.where(node.binary(Function::less, node.scalar_like(x, edge), x),
                                   node.binary(Function::sub, x, bias), node.scalar_like(x, 0));
  const ValueId both = node.where(node.binary(Function::less, x, -edge), node.binary(Function::add, x, bias), upper);
  return {node.cast(both, node.dtype(node.input(0)))};
}

ValueIds gelu(Layer& node) {
  const bool is_exact = node.get_choice("approximate", {"none", "tanh"}) == 0;
  return {node.unary(is_exact ? Function::gelu : Function::gelu_tanh, node.input(0))};
}

ValueId swish_of(Layer& node, double alpha) {
  const ValueId x = node.input(0);
  return alpha == 1 ? node.unary(Function::silu, x)
                    : product(node, x, node.unary(Function::sigmoid, scaled(node, x, alpha)));
}

ValueIds swish(Layer& node) { return {swish_of(node, node.get_real("alpha", 1))}; }
ValueIds quick_gelu(Layer& node) { return {swish_of(node, node.get_real("alpha", 1.702F))}; }

template <ValueIds (*Gate)(Layer&)>
ValueIds gated(Layer& node) {
  return {product(node, Gate(node)[0], node.input(1))};
}

template <Function F>
ValueIds after_bias(Layer& node) {
  return {node.unary(F, with_bias(node, node.input(0), node.optional(1)))};
}

template <ValueId (*Recipe)(Builder&, ValueId)>
ValueIds composed(Layer& node) {
  return {Recipe(node, node.input(0))};
}

ValueIds affine(Layer& node) {
  const ValueId x = scaled(node, node.input(0), node.get_real("alpha", 1));
  return {node.binary(Function::add, x, node.get_real("beta", 0))};
}

ValueIds image_scaler(Layer& node) {
  const ValueId x = scaled(node, node.input(0), node.get_real("scale", 1));
  const Reals bias = node.get_reals("bias");
  if (bias.empty()) return {x};
  const ValueId shifts = node.constant(real_tensor({node.dtype(x), {std::ssize(bias)}}, bias));
  return {node.binary(Function::add, x, node.along_axis(shifts, x, 1))};
}

ValueIds scaled_tanh(Layer& node) {
  const ValueId x = scaled(node, node.input(0), node.get_real("alpha"));
  return {scaled(node, node.unary(Function::tanh, x), node.get_real("beta"))};
}

ValueIds parametric_softplus(Layer& node) {
  const ValueId x = scaled(node, node.input(0), node.get_real("beta"));
  return {scaled(node, node.unary(Function::softplus, x), node.get_real("alpha"))};
}

}  // namespace

OperatorRows elementwise_operators() {
  using enum Function;
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"Abs", unary<abs>},
      {"Acos", unary<acos>},
      {"Acosh", unary<acosh>},
      {"Add", binary<add>},
      {"Affine", affine},
      {"And", binary<logical_and>},
      {"Asin", unary<asin>},
      {"Asinh", unary<asinh>},
      {"Atan", unary<atan>},
      {"Atanh", unary<atanh>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<bitwise_and>},
      {"BitwiseNot", unary<bitwise_not>},
      {"BitwiseOr", binary<bitwise_or>},
      {"BitwiseXor", binary<bitwise_xor>},
      {"Cast", onnx::cast},
      {"CastLike", cast_like},
      {"Ceil", unary<ceil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", unary<cos>},
      {"Cosh", unary<cosh>},
      {"Div", binary<div>},
      {"Elu", onnx::elu},
      {"Equal", binary<equal>},
      {"Erf", unary<erf>},
      {"Exp", unary<exp>},
      {"Expm1", composed<exp_minus_one>},
      {"Floor", unary<floor>},
      {"GeGLU", gated<onnx::gelu>},
      {"Gelu", onnx::gelu},
      {"Greater", swapped<less>},
      {"GreaterOrEqual", swapped<less_equal>},
      {"HardSigmoid", onnx::hard_sigmoid},
      {"HardSwish", onnx::hard_swish},
      {"ImageScaler", image_scaler},
      {"IsInf", is_infinite},
      {"IsNaN", unary<is_nan>},
      {"LeakyRelu", onnx::leaky_relu},
      {"Less", binary<less>},
      {"LessOrEqual", binary<less_equal>},
      {"Log", unary<log>},
      {"Log1p", composed<log_of_one_plus>},
      {"Max", variadic<max>},
      {"Mean", mean},
      {"Min", variadic<min>},
      {"Mish", unary<mish>},
      {"Mod", modulo},
      {"Mul", binary<mul>},
      {"Neg", unary<neg>},
      {"Not", unary<logical_not>},
      {"Or", binary<logical_or>},
      {"PRelu", parametric_relu},
      {"ParametricSoftplus", parametric_softplus},
      {"Pow", binary<pow>},
      {"Reciprocal", unary<reciprocal>},
      {"Relu", relu},
      {"Round", unary<round>},
      {"ScaledTanh", scaled_tanh},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", unary<sigmoid>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sinh", unary<sinh>},
      {"Softplus", unary<softplus>},
      {"Softsign", softsign},
      {"Sqrt", unary<sqrt>},
      {"Sub", binary<sub>},
      {"Sum", variadic<add>},
      {"SwiGLU", gated<swish>},
      {"Swish", swish},
      {"Tan", unary<tan>},
      {"Tanh", unary<tanh>},
      {"ThresholdedRelu", thresholded_relu},
      {"Where", onnx::where},
      {"Xor", binary<logical_xor>},
      {"com.microsoft.BiasGelu", after_bias<gelu>},
      {"com.microsoft.FastGelu", after_bias<gelu_tanh>},
      {"com.microsoft.Gelu", unary<gelu>},
      {"com.microsoft.QuickGelu", quick_gelu},
  });
  return rows;
}

}  // namespace ferrule::onnx
