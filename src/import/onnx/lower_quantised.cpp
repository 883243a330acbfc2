// Quantised operators, each as its floating-point self between Dequantize and Quantize.
#include <functional>

#include "base/arithmetic.hpp"
#include "import/onnx/codes.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/scope.hpp"
#include "ops/convolution.hpp"
#include "ops/normalise.hpp"

namespace ferrule::onnx {
namespace {

Parameters stated_parameters(Layer& node) {
  return {node.input(1), node.optional(2), {node.get_integer("axis", 1), node.get_integer("block_size", 0)}};
}

ValueIds quantise_linear(Layer& node) {
  const std::int64_t stated = node.get_integer("output_dtype", 0);
  const ElementType& type =
      node.has(2) ? node.type_of(node.input(2)) : element_type(stated != 0 ? stated : element_type(DType::u8).code);
  const std::int64_t precision = node.get_integer("precision", 0);
  const DType working = precision != 0 ? element_type(precision).held_as : DType::f32;
  if (working == DType::f32 || !is_float(working))
    return {quantise(node, node.input(0), stated_parameters(node), type)};
  return {quantise_in(working, node, node.input(0), stated_parameters(node), type)};
}

ValueIds dequantise_linear(Layer& node) {
  const std::int64_t stated = node.get_integer("output_dtype", 0);
  const DType to = stated != 0 ? element_type(stated).held_as : node.dtype(node.input(1));
  return {dequantise(node, node.input(0), stated_parameters(node), to)};
}

/// The real values of input `index`, whose scale and zero point are the next two inputs.
ValueId dequantised(Layer& node, std::size_t index, std::int64_t axis = 1) {
  return dequantise(node, node.input(index), {node.input(index + 1), node.optional(index + 2), {axis}});
}

/// Input `index` as real values. Its scale and zero point are one for all, or one for each column.
ValueId dequantised_by(Layer& node, std::size_t index, std::size_t scale, std::size_t zero) {
  if (!node.has(index)) return ValueId::none;
  return dequantise(node, node.input(index), {node.input(scale), node.optional(zero), {-1}});
}

/// Quantises by the scale at input `index` and the zero point after it, without which the type is input 0's.
ValueIds requantised(Layer& node, ValueId real, std::size_t index) {
  const ValueId zero = node.has(index + 1) ? as_scalar(node, node.input(index + 1)) : ValueId::none;
  const ElementType& type = node.type_of(node.input(node.has(index + 1) ? index + 1 : 0));
  return {quantise(node, real, {as_scalar(node, node.input(index)), zero}, type)};
}

ValueIds quantise_dynamically(Layer& node) {
  node.keep_fp32();
  return node.add_all(DynamicQuantize{}, {node.cast(node.input(0), DType::f32)});
}

/// `multiply(x)` is linear in `x`, and sums `depth` products of whole numbers below 256. Float32 is exact up to 2^24,
/// so `x` goes in as digits that are small enough for that.
ValueId exact_integers(Layer& node, ValueId x, std::int64_t depth, const std::function<ValueId(ValueId)>& multiply) {
  node.keep_fp32();
  constexpr std::int64_t byte = 256;
  std::int64_t base = is_known(depth) ? byte : 4;
  while (base > 2 && depth > (std::int64_t{1} << 24) / byte / base) base = base == byte ? 16 : base / 2;
  ValueId total = ValueId::none;
  for (std::int64_t weight = 1; weight < byte; weight *= base) {
    const auto radix = static_cast<double>(base);
    const ValueId higher = node.unary(Function::floor, scaled(node, x, 1 / radix));
    const ValueId digit = weight * base < byte ? difference(node, x, scaled(node, higher, radix)) : x;
    const ValueId part = node.cast(node.unary(Function::round, multiply(digit)), DType::i32);
    total = with_bias(node, scaled(node, part, static_cast<double>(weight)), total);
    x = higher;
  }
  return total;
}

/// The product of the extents of axes [first, last) of weights that are constant.
std::int64_t constant_depth(Layer& node, ValueId weights, int first, int last) {
  const int rank = node.rank(weights);
  if (!node.graph().constant(weights) || first < 0 || last > rank) return unknown_extent;
  return extent_product(node.graph().shape(weights), first, last);
}

/// The whole numbers of input `index`, less the zero point two inputs later, as floats.
ValueId whole_numbers(Layer& node, std::size_t index, std::int64_t axis) {
  return dequantise(node, node.input(index), {node.scalar(DType::f32, 1), node.optional(index + 2), {axis}});
}

/// Models go on to cast the integers to floats, which is the product that integer kernels give.
ValueIds integer_product(Layer& node, ValueId x, std::int64_t depth, const std::function<ValueId(ValueId)>& multiply) {
  const ValueId integers = exact_integers(node, x, depth, multiply);
  node.scope().as_floats()[integers] = multiply(x);
  return {integers};
}

ValueIds integer_matmul(Layer& node) {
  const ValueId a = whole_numbers(node, 0, -2);
  const ValueId b = whole_numbers(node, 1, -1);
  const std::int64_t depth = constant_depth(node, node.input(1), node.rank(b) - 2, node.rank(b) - 1);
  return integer_product(node, a, depth, [&](ValueId x) { return matrix_product(node, x, b); });
}

Conv convolution_of(Layer& node) {
  node.ignore({"kernel_shape"});
  return {node.get_window(), node.get_integer("group", 1)};
}

ValueIds integer_convolution(Layer& node) {
  const ValueId data = whole_numbers(node, 0, 1);
  const ValueId weights = whole_numbers(node, 1, 0);
  const std::int64_t depth = constant_depth(node, node.input(1), 1, node.rank(weights));
  return integer_product(node, data, depth, [&](ValueId x) { return node.add(convolution_of(node), {x, weights}); });
}

ValueIds linear_matmul(Layer& node) {
  const ValueId a = dequantised(node, 0, -2);
  return requantised(node, matrix_product(node, a, dequantised(node, 3, -1)), 6);
}

/// An int32 bias at input `index`, whose scale is the product of those at inputs 1 and 4.
ValueId real_bias(Layer& node, std::size_t index) {
  if (!node.has(index)) return ValueId::none;
  const ValueId scales = product(node, node.cast(node.input(1), DType::f32), node.cast(node.input(4), DType::f32));
  return product(node, node.cast(node.input(index), DType::f32), scales);
}

ValueIds linear_convolution(Layer& node) {
  const ValueIds operands{dequantised(node, 0), dequantised(node, 3, 0), real_bias(node, 8)};
  return requantised(node, node.add(convolution_of(node), operands), 6);
}

ValueIds linear_gemm(Layer& node) {
  const auto operand = [&](std::size_t input, std::string_view flag) {
    return node.get_flag(flag) ? node.transpose(dequantised(node, input, 0), {1, 0}) : dequantised(node, input);
  };
  const ValueId a = operand(0, "transA");
  const ValueId sums = matrix_product(node, a, operand(3, "transB"));
  const ValueId real = scaled(node, with_bias(node, sums, real_bias(node, 6)), node.get_real("alpha", 1));
  return node.has(7) ? requantised(node, real, 7) : ValueIds{real};
}

ValueIds integer_matmul_to_float(Layer& node) {
  const ValueId a = dequantise(node, node.input(0), {node.input(2), node.optional(4), {-2}});
  const ValueId real = matrix_product(node, a, dequantised_by(node, 1, 3, 5));
  return {with_bias(node, node.cast(real, node.dtype(node.input(2))), node.optional(6))};
}

ValueIds dynamic_matmul(Layer& node) {
  const ValueId a = node.add(Dequantize{}, node.add_all(DynamicQuantize{}, {node.cast(node.input(0), DType::f32)}));
  return {with_bias(node, matrix_product(node, a, dequantised_by(node, 1, 2, 3)), node.optional(4))};
}

template <Function F>
ValueIds linear_binary(Layer& node) {
  return requantised(node, node.binary(F, dequantised(node, 0), dequantised(node, 3)), 6);
}

ValueIds linear_sigmoid(Layer& node) {
  return requantised(node, node.unary(Function::sigmoid, dequantised(node, 0)), 3);
}

ValueIds linear_leaky_relu(Layer& node) {
  return requantised(node, node.unary(Function::leaky_relu, dequantised(node, 0), node.get_real("alpha", 0.01F)), 3);
}

ValueIds linear_global_pool(Layer& node) {
  const int rank = node.rank(node.input(0));
  const Integers space = node.get_flag("channels_last") ? count_up(1, rank - 1) : count_up(2, rank);
  return requantised(node, node.reduce(Reduce::Mode::mean, dequantised(node, 0), space, true), 3);
}

ValueIds linear_concat(Layer& node) {
  ValueIds parts;
  for (std::size_t i = 2; i < node.inputs().size(); i += 3) parts.push_back(dequantised(node, i));
  require(node.has(1), "it needs a zero point for its output");
  return requantised(node, node.concat(parts, node.get_integer("axis")), 0);
}

ValueIds linear_average_pool(Layer& node) {
  const bool channels_last = node.get_flag("channels_last");
  const ValueId x = dequantised(node, 0);
  const ValueId y = node.lower_as("AveragePool", {channels_last ? move_axis(node, x, -1, 1) : x})[0];
  return requantised(node, channels_last ? move_axis(node, y, 1, -1) : y, 3);
}

ValueIds linear_reduce_mean(Layer& node) {
  return requantised(node, node.lower_as("ReduceMean", {dequantised(node, 0)})[0], 3);
}

/// `opset` is that of the Softmax that it was made from.
ValueIds linear_softmax(Layer& node) {
  const ValueId x = dequantised(node, 0);
  const std::int64_t axis = node.get_integer("axis", -1);
  if (node.get_integer("opset") >= 13) return requantised(node, node.add(Softmax{axis}, {x}), 3);
  const ValueId rows = node.add(Softmax{}, {merge_axes(node, x, axis, Shape::max_rank)});
  return requantised(node, node.reshape_to(rows, node.shape_of(x)), 3);
}

ValueIds linear_where(Layer& node) {
  const ValueId real = node.where(node.input(0), dequantised(node, 1), dequantised(node, 4));
  return requantised(node, real, 7);
}

ValueIds quantised_attention(Layer& node) {
  const auto real = [&](ValueId x) { return node.cast(x, node.dtype(node.input(2))); };
  const ValueId x = real(dequantised_by(node, 0, 3, 6));
  const ValueId weights = real(dequantised_by(node, 1, 4, 7));
  return node.lower_as("com.microsoft.Attention", {x, weights, node.input(2), node.optional(5), node.optional(8)});
}

/// Inputs 2 to 6 are quantised, with their scales from input 8 on and their zero points from 13 on.
ValueIds quantised_embed_layer_norm(Layer& node) {
  ValueIds inputs{node.input(0), node.optional(1)};
  for (std::size_t i = 2; i <= 6; ++i) inputs.push_back(dequantised_by(node, i, i + 6, i + 11));
  inputs.push_back(node.optional(7));
  return node.lower_as("com.microsoft.EmbedLayerNormalization", inputs);
}

/// Only the data and the result have their channels last.
ValueIds linear_convolution_in_either_layout(Layer& node) {
  if (!node.get_flag("channels_last")) return linear_convolution(node);
  ValueIds inputs = node.inputs();
  inputs[0] = move_axis(node, node.input(0), -1, 1);
  return {move_axis(node, node.lower_as("QLinearConv", inputs)[0], 1, -1)};
}

}  // namespace

OperatorRows quantised_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"ConvInteger", integer_convolution},
      {"DequantizeLinear", dequantise_linear},
      {"DynamicQuantizeLinear", quantise_dynamically},
      {"MatMulInteger", integer_matmul},
      {"QLinearConv", linear_convolution},
      {"QLinearMatMul", linear_matmul},
      {"QuantizeLinear", quantise_linear},
      {"com.microsoft.DequantizeLinear", dequantise_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", integer_matmul_to_float},
      {"com.microsoft.QAttention", quantised_attention},
      {"com.microsoft.QEmbedLayerNormalization", quantised_embed_layer_norm},
      {"com.microsoft.QGemm", linear_gemm},
      {"com.microsoft.QLinearAdd", linear_binary<Function::add>},
      {"com.microsoft.QLinearAveragePool", linear_average_pool},
      {"com.microsoft.QLinearConcat", linear_concat},
      {"com.microsoft.QLinearConv", linear_convolution_in_either_layout},
      {"com.microsoft.QLinearGlobalAveragePool", linear_global_pool},
      {"com.microsoft.QLinearLeakyRelu", linear_leaky_relu},
      {"com.microsoft.QLinearMul", linear_binary<Function::mul>},
      {"com.microsoft.QLinearReduceMean", linear_reduce_mean},
      {"com.microsoft.QLinearSigmoid", linear_sigmoid},
      {"com.microsoft.QLinearSoftmax", linear_softmax},
      {"com.microsoft.QLinearWhere", linear_where},
      {"com.microsoft.QuantizeLinear", quantise_linear},
  });
  return rows;
}

}  // namespace ferrule::onnx
