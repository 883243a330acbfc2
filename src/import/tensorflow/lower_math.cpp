// Elementwise arithmetic, reductions and matrix products.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/tensorflow/layer.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/quantise.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"

namespace ferrule::tensorflow {
namespace {

using F = Function;

template <Function function>
ValueIds unary(Layer& node) {
  return {node.b.unary(function, node[0])};
}

template <Function function>
ValueIds binary(Layer& node) {
  return {node.b.binary(function, node[0], node[1])};
}

template <Function function>
ValueIds swapped(Layer& node) {
  return {node.b.binary(function, node[1], node[0])};
}

/// Zero where input `guard` is zero.
template <Function function, std::size_t guard>
ValueIds guarded(Layer& node) {
  Builder& b = node.b;
  return {b.where(b.binary(F::equal, node[guard], 0), b.scalar_like(node[0], 0), b.binary(function, node[0], node[1]))};
}

ValueId squared(Builder& b, ValueId x) { return product(b, x, x); }

ValueIds square(Layer& node) { return {squared(node.b, node[0])}; }
ValueIds squared_difference(Layer& node) { return {squared(node.b, difference(node.b, node[0], node[1]))}; }
ValueIds log1p(Layer& node) { return {log_of_one_plus(node.b, node[0])}; }
ValueIds expm1(Layer& node) { return {exp_minus_one(node.b, node[0])}; }

/// In the tail, where 1 - erf(x) has few digits left, Laplace's continued fraction takes over.
ValueIds erfc(Layer& node) {
  Builder& b = node.b;
  const std::size_t first_node = b.graph().node_capacity();
  const ValueId x = widened(b, node[0]);
  const bool is_double = b.dtype(x) == DType::f64;
  ValueId fraction = x;
  for (int term = is_double ? 48 : 8; term > 0; --term) {
    fraction = sum(b, x, quotient(b, b.scalar_like(x, 0.5 * term), fraction));
  }
  const ValueId density = scaled(b, b.unary(F::exp, b.unary(F::neg, squared(b, x))), std::numbers::inv_sqrtpi);
  const ValueId body = difference(b, b.scalar_like(x, 1), b.unary(F::erf, x));
  const ValueId result = b.where(b.binary(F::less, x, 2), body, quotient(b, density, fraction));
  keep_fp32_from(b, first_node);
  return {b.cast(result, b.dtype(node[0]))};
}

/// A distance is clamped to the type's bits.
template <Function function>
ValueIds shift(Layer& node) {
  Builder& b = node.b;
  const auto most = static_cast<double>(8 * size_of(b.dtype(node[0])) - 1);
  return {b.binary(function, node[0], b.binary(F::min, b.binary(F::max, node[1], 0), most))};
}

/// The quotient of floats is rounded before its floor is taken, so 1 / 0.1 gives 10.
ValueIds floor_div(Layer& node) {
  Builder& b = node.b;
  if (!is_float(b.dtype(node[0]))) return binary<F::floor_div>(node);
  return {b.unary(F::floor, quotient(b, node[0], node[1]))};
}

ValueIds not_equal(Layer& node) { return {node.b.unary(F::logical_not, node.b.binary(F::equal, node[0], node[1]))}; }
ValueIds is_finite(Layer& node) { return {node.b.binary(F::less, node.b.unary(F::abs, node[0]), infinity)}; }
ValueIds relu(Layer& node) { return {node.b.relu(node[0])}; }
ValueIds relu6(Layer& node) { return {node.b.unary(F::clamp, node[0], 0, 6)}; }
ValueIds leaky_relu(Layer& node) { return {node.b.unary(F::leaky_relu, node[0], node.def.real("alpha", 0.2))}; }
ValueIds elu(Layer& node) { return {node.b.unary(F::elu, node[0], 1, 1)}; }
ValueIds selu(Layer& node) { return {node.b.unary(F::elu, node[0], 1.6732632423543772, 1.0507009873554805)}; }
ValueIds clip(Layer& node) { return {node.b.binary(F::max, node.b.binary(F::min, node[0], node[2]), node[1])}; }
ValueIds cast(Layer& node) { return {node.b.cast(node[0], node.def.dtype("DstT"))}; }
ValueIds select_v2(Layer& node) { return {node.b.where(node[0], node[1], node[2])}; }

ValueIds softsign(Layer& node) {
  return {quotient(node.b, node[0], node.b.binary(F::add, node.b.unary(F::abs, node[0]), 1))};
}

ValueIds add_n(Layer& node) {
  ValueId total = node[0];
  for (std::size_t i = 1; i < node.inputs.size(); ++i) total = sum(node.b, total, node[i]);
  return {total};
}

/// A vector of conditions chooses along the first axis.
ValueIds select(Layer& node) {
  Builder& b = node.b;
  return {b.where(b.rank(node[0]) == 1 ? b.along_axis(node[0], node[1], 0) : node[0], node[1], node[2])};
}

/// Whether `x` is a rounded sum, whose last digits TensorFlow does not define.
bool comes_from_product(const Graph& graph, ValueId x) {
  constexpr int deepest = 8;
  for (int depth = 0; depth < deepest && graph.producer(x) != nullptr; ++depth) {
    const Node& node = *graph.producer(x);
    if (node.op.is<Conv>() || node.op.is<ConvTranspose>() || node.op.is<MatMul>()) return true;
    if (!node.op.is<Elementwise>() && !node.op.is<Transpose>()) break;
    x = node.input(0);
  }
  return false;
}

/// TensorFlow rounds ties up, and Quantize to even. With a step of few digits sums can be exact, and many lie at ties.
/// The last digit of the largest codes moves those up. With any other step, rounding errors decide.
ValueId past_ties(Builder& b, ValueId x, double step) {
  constexpr int few_digits = 16;
  const double digits = std::scalbn(step, few_digits - 1 - std::ilogb(step));
  return digits == std::floor(digits) ? b.binary(F::add, x, step * 0x1p-16) : x;
}

/// Rounds to 2^bits levels between `low` and `high`, which are first moved so that zero is one of the levels.
ValueIds fake_quantise(Layer& node, ValueId low, ValueId high) {
  Builder& b = node.b;
  const std::int64_t bits = node.def.integer("num_bits", 8);
  require(bits >= 2 && bits <= 16, "`num_bits` must be from 2 to 16");
  const double first = node.def.flag("narrow_range") ? 1 : 0;
  const double steps = std::ldexp(1, static_cast<int>(bits)) - 1 - first;
  const auto rounded = [&](ValueId x) { return b.unary(F::floor, b.binary(F::add, x, 0.5)); };
  const ValueId step = b.binary(F::div, difference(b, high, low), steps);
  const ValueId zero = rounded(b.unary(F::clamp, b.unary(F::neg, quotient(b, low, step)), 0, steps));
  const ValueId least = b.unary(F::neg, product(b, zero, step));
  const ValueId exact = product(b, difference(b, node[0], least), b.unary(F::reciprocal, step));
  const ValueId level = rounded(b.unary(F::clamp, exact, 0, steps));
  const Tensor scales = b.known(step);
  const auto is_usable = [](double scale) { return scale > 0 && std::isfinite(scale); };
  if (bits > 8 || b.dtype(node[0]) != DType::f32 || !scales || !std::ranges::all_of(read_reals(scales), is_usable)) {
    const ValueId result = sum(b, product(b, level, step), least);
    return {b.where(b.binary(F::equal, step, 0), b.scalar_like(result, 0), result)};
  }
  const auto parameter = [&](ValueId value) { return scales.count() == 1 ? as_scalar(b, value) : value; };
  const Granularity granularity{scales.count() == 1 ? 0 : -1};
  const ValueId zero_code = parameter(b.cast(b.binary(F::add, zero, first), DType::u8));
  const ValueId codes =
      steps == 255 && scales.count() == 1 && comes_from_product(b.graph(), node[0])
          ? b.add(Quantize{DType::u8}, {past_ties(b, node[0], read_reals(scales)[0]), parameter(step), zero_code})
          : b.add(Quantize{DType::u8}, {b.binary(F::add, level, first), b.scalar(DType::f32, 1)});
  return {b.add(Dequantize{granularity}, {codes, parameter(step), zero_code})};
}

ValueIds fake_quantise_by_inputs(Layer& node) { return fake_quantise(node, node[1], node[2]); }

ValueIds fake_quantise_by_attrs(Layer& node) {
  return fake_quantise(node, node.b.scalar_like(node[0], node.def.real("min", -6)),
                       node.b.scalar_like(node[0], node.def.real("max", 6)));
}

/// The graph transform `quantize_weights` stores each weight as a byte between two bounds.
ValueIds dequantise(Layer& node) {
  Builder& b = node.b;
  const std::string_view mode = node.def.text("mode", "MIN_COMBINED");
  if ((mode != "MIN_COMBINED" && mode != "MIN_FIRST") || node.def.integer("axis", -1) != -1 ||
      b.dtype(node[0]) != DType::u8) {
    refuse_feature("dequantising anything but unsigned bytes between one pair of bounds");
  }
  const ValueId step = b.binary(F::div, difference(b, node[2], node[1]), 255);
  ValueId least = node[1];
  if (mode == "MIN_FIRST") {
    const ValueId on_a_step = product(b, b.unary(F::round, quotient(b, least, step)), step);
    least = b.where(b.binary(F::equal, step, 0), least, on_a_step);
  }
  return {b.cast(sum(b, product(b, b.cast(node[0], DType::f32), step), least), node.def.dtype("dtype"))};
}

ValueIds atan2(Layer& node) {
  Builder& b = node.b;
  // Minus zero counts, and only its reciprocal shows it.
  const auto is_negative = [&](ValueId x) { return b.binary(F::less, sum(b, x, b.unary(F::reciprocal, x)), 0); };
  const auto number = [&](double value) { return b.scalar_like(node[0], value); };
  // Two zeros, or two infinities, have no quotient.
  const ValueId are_alike = b.binary(F::equal, b.unary(F::abs, node[0]), b.unary(F::abs, node[1]));
  const ValueId diagonal = product(b, b.unary(F::sign, node[0]), b.unary(F::sign, node[1]));
  const ValueId slope = b.where(are_alike, diagonal, quotient(b, node[0], node[1]));
  const ValueId turn = b.where(is_negative(node[0]), number(-std::numbers::pi), number(std::numbers::pi));
  return {sum(b, b.unary(F::atan, slope), b.where(is_negative(node[1]), turn, number(0)))};
}

template <Reduce::Mode mode>
ValueIds reduce(Layer& node) {
  const bool keep = node.def.flag("keep_dims");
  if (const Tensor axes = node.b.known(node[1])) return {node.b.reduce(mode, node[0], read_integers(axes), keep)};
  return {node.b.add(ReduceOver{mode, keep}, {node[0], as_vector(node.b, node[1])})};
}

template <bool largest>
ValueIds arg_reduce(Layer& node) {
  const ValueId index = node.b.add(ArgReduce{node.integer(1, "axis"), largest, false}, {node[0]});
  return {node.b.cast(index, node.def.dtype("output_type", DType::i64))};
}

template <Cumulative::Mode mode>
ValueIds cumulative(Layer& node) {
  return {node.b.add(Cumulative{mode, node.def.flag("exclusive"), node.def.flag("reverse")}, {node[0], node[1]})};
}

/// MatMul and BatchMatMul name the same attributes differently.
ValueIds matmul(Layer& node) {
  Builder& b = node.b;
  const auto operand = [&](std::size_t input, std::string_view plain, std::string_view batched) {
    return node.def.flag(plain) || node.def.flag(batched) ? move_axis(b, node[input], -1, -2) : node[input];
  };
  return {b.add(MatMul{}, {operand(0, "transpose_a", "adj_x"), operand(1, "transpose_b", "adj_y")})};
}

ValueIds contract(Layer& node) { return {einsum(node.b, std::string(node.def.text("equation")), node.inputs)}; }

constexpr Use each = Use::each_element;
constexpr auto rows = std::to_array<OperatorRow>({
    {"Abs", unary<F::abs>, each},
    {"Acos", unary<F::acos>, each},
    {"Acosh", unary<F::acosh>, each},
    {"Add", binary<F::add>, each},
    {"AddN", add_n, each},
    {"AddV2", binary<F::add>, each},
    {"All", reduce<Reduce::Mode::min>},
    {"Any", reduce<Reduce::Mode::max>},
    {"ArgMax", arg_reduce<true>},
    {"ArgMin", arg_reduce<false>},
    {"Asin", unary<F::asin>, each},
    {"Asinh", unary<F::asinh>, each},
    {"Atan", unary<F::atan>, each},
    {"Atan2", atan2, each},
    {"Atanh", unary<F::atanh>, each},
    {"BatchMatMul", matmul},
    {"BatchMatMulV2", matmul},
    {"BatchMatMulV3", matmul},
    {"BitwiseAnd", binary<F::bitwise_and>, each},
    {"BitwiseOr", binary<F::bitwise_or>, each},
    {"BitwiseXor", binary<F::bitwise_xor>, each},
    {"Cast", cast, each},
    {"Ceil", unary<F::ceil>, each},
    {"ClipByValue", clip, each},
    {"Cos", unary<F::cos>, each},
    {"Cosh", unary<F::cosh>, each},
    {"Cumprod", cumulative<Cumulative::Mode::product>},
    {"Cumsum", cumulative<Cumulative::Mode::sum>},
    {"Dequantize", dequantise},
    {"Div", binary<F::div>, each},
    {"DivNoNan", guarded<F::div, 1>, each},
    {"Einsum", contract},
    {"Elu", elu, each},
    {"Equal", binary<F::equal>, each},
    {"Erf", unary<F::erf>, each},
    {"Erfc", erfc, each},
    {"Exp", unary<F::exp>, each},
    {"Expm1", expm1, each},
    {"FakeQuantWithMinMaxArgs", fake_quantise_by_attrs, each},
    {"FakeQuantWithMinMaxVars", fake_quantise_by_inputs, each},
    {"FakeQuantWithMinMaxVarsPerChannel", fake_quantise_by_inputs, each},
    {"Floor", unary<F::floor>, each},
    {"FloorDiv", floor_div, each},
    {"FloorMod", binary<F::mod>, each},
    {"Greater", swapped<F::less>, each},
    {"GreaterEqual", swapped<F::less_equal>, each},
    {"Inv", unary<F::reciprocal>, each},
    {"Invert", unary<F::bitwise_not>, each},
    {"IsFinite", is_finite, each},
    {"IsInf", unary<F::is_inf>, each},
    {"IsNan", unary<F::is_nan>, each},
    {"LeakyRelu", leaky_relu, each},
    {"LeftShift", shift<F::shift_left>, each},
    {"Less", binary<F::less>, each},
    {"LessEqual", binary<F::less_equal>, each},
    {"Log", unary<F::log>, each},
    {"Log1p", log1p, each},
    {"LogicalAnd", binary<F::logical_and>, each},
    {"LogicalNot", unary<F::logical_not>, each},
    {"LogicalOr", binary<F::logical_or>, each},
    {"MatMul", matmul, Use::matrix},
    {"Max", reduce<Reduce::Mode::max>},
    {"Maximum", binary<F::max>, each},
    {"Mean", reduce<Reduce::Mode::mean>},
    {"Min", reduce<Reduce::Mode::min>},
    {"Minimum", binary<F::min>, each},
    {"Mod", binary<F::fmod>, each},
    {"Mul", binary<F::mul>, each},
    {"MulNoNan", guarded<F::mul, 1>, each},
    {"Neg", unary<F::neg>, each},
    {"NotEqual", not_equal, each},
    {"Pow", binary<F::pow>, each},
    {"Prod", reduce<Reduce::Mode::product>},
    {"RealDiv", binary<F::div>, each},
    {"Reciprocal", unary<F::reciprocal>, each},
    {"Relu", relu, each},
    {"Relu6", relu6, each},
    {"RightShift", shift<F::shift_right>, each},
    {"Rint", unary<F::round>, each},
    {"Round", unary<F::round>, each},
    {"Rsqrt", unary<F::rsqrt>, each},
    {"Select", select},
    {"SelectV2", select_v2},
    {"Selu", selu, each},
    {"Sigmoid", unary<F::sigmoid>, each},
    {"Sign", unary<F::sign>, each},
    {"Sin", unary<F::sin>, each},
    {"Sinh", unary<F::sinh>, each},
    {"Softplus", unary<F::softplus>, each},
    {"Softsign", softsign, each},
    {"Sqrt", unary<F::sqrt>, each},
    {"Square", square, each},
    {"SquaredDifference", squared_difference, each},
    {"Sub", binary<F::sub>, each},
    {"Sum", reduce<Reduce::Mode::sum>},
    {"Tan", unary<F::tan>, each},
    {"Tanh", unary<F::tanh>, each},
    {"TruncateMod", binary<F::fmod>, each},
    {"Xdivy", guarded<F::div, 0>, each},
});

}  // namespace

OperatorRows math_operators() { return rows; }

}  // namespace ferrule::tensorflow
