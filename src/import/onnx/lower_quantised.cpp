// Quantised operators. They give the values that the model defines, by floating-point arithmetic.
#include <functional>

#include "base/arithmetic.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/convolution.hpp"
#include "ops/normalise.hpp"

namespace ferrule::onnx {
namespace {

/// A scale or a zero point, shaped to broadcast along `axis` of `x`. It may be absent.
ValueId parameter(Layer& node, std::size_t input, ValueId x, std::int64_t axis, std::int64_t block = 0) {
  if (!node.has(input)) return ValueId::none;
  const ValueId value = node.input(input);
  if (node.graph().shape(value).count() == 1 && (node.graph().constant(value) || node.rank(x) < 2))
    return as_scalar(node, value);
  if (block > 0 && node.rank(value) > 0) {
    return node.gather(value, quotient(node, positions(node, node.extent(x, axis)), node.integer(block)), axis);
  }
  return node.rank(value) == 1 ? node.along_axis(value, x, axis) : value;
}

/// Rounds `steps`, adds the zero point, and saturates into `type`.
ValueId to_codes(Layer& node, ValueId steps, ValueId zero, const ElementType& type) {
  const bool saturate = node.get_flag("saturate", true);
  ValueId x = node.cast(steps, DType::f32);
  if (is_integer(type.held_as)) x = node.unary(Function::round, x);
  if (zero != ValueId::none) x = sum(node, x, node.cast(zero, DType::f32));
  if (!is_integer(type.held_as)) return converted(node, x, type, saturate);
  return node.mark(node.cast(node.unary(Function::clamp, x, type.lowest(), type.highest()), type.held_as), type);
}

ValueIds quantise(Layer& node) {
  node.keep_fp32();
  const ValueId x = node.input(0);
  const std::int64_t axis = node.get_integer("axis", 1);
  const std::int64_t block = node.get_integer("block_size", 0);
  const std::int64_t stated = node.get_integer("output_dtype", 0);
  const ElementType& unsigned_bytes = element_type(DType::u8);
  const ElementType& type =
      node.has(2) ? node.type_of(node.input(2)) : element_type(stated != 0 ? stated : unsigned_bytes.code);
  const std::int64_t precision = node.get_integer("precision", 0);
  DType working = precision != 0 ? element_type(precision).held_as : node.dtype(node.input(1));
  if (!is_float(working)) working = DType::f32;
  const ValueId steps = quotient(node, node.cast(x, working), node.cast(parameter(node, 1, x, axis, block), working));
  return {to_codes(node, steps, parameter(node, 2, x, axis, block), type)};
}

/// The real values of input `index`, whose scale and zero point are the next two inputs.
ValueId dequantised(Layer& node, std::size_t index, std::int64_t axis = 1, std::int64_t block = 0) {
  node.keep_fp32();
  const ValueId x = node.input(index);
  return product(node, centred(node, x, parameter(node, index + 2, x, axis, block)),
                 node.cast(parameter(node, index + 1, x, axis, block), DType::f32));
}

ValueIds dequantise(Layer& node) {
  const std::int64_t stated = node.get_integer("output_dtype", 0);
  const ValueId real = dequantised(node, 0, node.get_integer("axis", 1), node.get_integer("block_size", 0));
  return {node.cast(real, stated != 0 ? element_type(stated).held_as : node.dtype(node.input(1)))};
}

/// Quantises by the scale at input `index` and the zero point after it, without which the type is input 0's.
ValueIds requantised(Layer& node, ValueId real, std::size_t index) {
  const ValueId steps = quotient(node, real, node.cast(as_scalar(node, node.input(index)), DType::f32));
  const ValueId zero = node.has(index + 1) ? as_scalar(node, node.input(index + 1)) : ValueId::none;
  return {to_codes(node, steps, zero, node.type_of(node.input(node.has(index + 1) ? index + 1 : 0)))};
}

ValueIds quantise_dynamically(Layer& node) {
  node.keep_fp32();
  const ValueId x = node.cast(node.input(0), DType::f32);
  const auto end = [&](Reduce::Mode mode, Function function) {
    return node.binary(function, node.reduce(mode, as_vector(node, x), {0}, false), 0);
  };
  const ValueId low = end(Reduce::Mode::min, Function::min);
  const ValueId range = difference(node, end(Reduce::Mode::max, Function::max), low);
  const ValueId scale = node.where(node.binary(Function::equal, range, 0), node.scalar_like(x, 1),
                                   node.binary(Function::div, range, 255));
  const ElementType& type = element_type(DType::u8);
  const ValueId zero = to_codes(node, node.unary(Function::neg, quotient(node, low, scale)), ValueId::none, type);
  return {to_codes(node, quotient(node, x, scale), zero, type), scale, zero};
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

ValueIds integer_matmul(Layer& node) {
  const ValueId a = centred(node, node.input(0), parameter(node, 2, node.input(0), -2));
  const ValueId b = centred(node, node.input(1), parameter(node, 3, node.input(1), -1));
  const std::int64_t depth = constant_depth(node, node.input(1), node.rank(b) - 2, node.rank(b) - 1);
  return {exact_integers(node, a, depth, [&](ValueId digit) { return matrix_product(node, digit, b); })};
}

Conv convolution_of(Layer& node) {
  node.ignore({"kernel_shape"});
  return {node.get_window(), node.get_integer("group", 1)};
}

ValueIds integer_convolution(Layer& node) {
  const ValueId x = centred(node, node.input(0), parameter(node, 2, node.input(0), 1));
  const ValueId weights = centred(node, node.input(1), parameter(node, 3, node.input(1), 0));
  const std::int64_t depth = constant_depth(node, node.input(1), 1, node.rank(weights));
  return {
      exact_integers(node, x, depth, [&](ValueId digit) { return node.add(convolution_of(node), {digit, weights}); })};
}

/// The product of the centred inputs `a` and `b` of a matrix product, times both scales.
ValueId scaled_matmul(Layer& node, ValueId a, ValueId a_scale, ValueId b, ValueId b_scale) {
  node.keep_fp32();
  return product(node, matrix_product(node, a, b),
                 product(node, node.cast(a_scale, DType::f32), node.cast(b_scale, DType::f32)));
}

ValueIds linear_matmul(Layer& node) {
  const ValueId a = node.input(0);
  const ValueId b = node.input(3);
  return requantised(node,
                     scaled_matmul(node, centred(node, a, parameter(node, 2, a, -2)), parameter(node, 1, a, -2),
                                   centred(node, b, parameter(node, 5, b, -1)), parameter(node, 4, b, -1)),
                     6);
}

ValueIds linear_convolution(Layer& node) {
  node.keep_fp32();
  const ValueId x = centred(node, node.input(0), parameter(node, 2, node.input(0), 1));
  const ValueId weights = centred(node, node.input(3), parameter(node, 5, node.input(3), 0));
  const ValueId bias = node.has(8) ? node.cast(node.input(8), DType::f32) : ValueId::none;
  const ValueId sums = node.unary(Function::round, node.add(convolution_of(node), {x, weights, bias}));
  return requantised(node, product(node, sums, product(node, parameter(node, 1, x, 1), parameter(node, 4, sums, 1))),
                     6);
}

ValueIds linear_gemm(Layer& node) {
  node.keep_fp32();
  const auto operand = [&](std::size_t input, std::string_view flag) {
    const ValueId x = node.get_flag(flag) ? node.transpose(node.input(input), {1, 0}) : node.input(input);
    return centred(node, x, node.optional(input + 2));
  };
  ValueId sums = matrix_product(node, operand(0, "transA"), operand(3, "transB"));
  if (node.has(6)) sums = sum(node, sums, node.cast(node.input(6), DType::f32));
  const ValueId real =
      product(node, sums, scaled(node, product(node, node.input(1), node.input(4)), node.get_real("alpha", 1)));
  return node.has(7) ? requantised(node, real, 7) : ValueIds{real};
}

ValueIds integer_matmul_to_float(Layer& node) {
  const ValueId a = node.input(0);
  const ValueId real = scaled_matmul(node, centred(node, a, parameter(node, 4, a, -2)), node.input(2),
                                     centred(node, node.input(1), node.optional(5)), node.input(3));
  return {with_bias(node, node.cast(real, node.dtype(node.input(2))), node.optional(6))};
}

ValueIds dynamic_matmul(Layer& node) {
  const ValueIds a = quantise_dynamically(node);
  const ValueId real = scaled_matmul(node, centred(node, a[0], a[2]), a[1],
                                     centred(node, node.input(1), node.optional(3)), node.input(2));
  return {with_bias(node, real, node.optional(4))};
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

/// Input `index` as real values. Its scale and zero point are one for all, or one for each column.
ValueId dequantised_by(Layer& node, std::size_t index, std::size_t scale, std::size_t zero) {
  if (!node.has(index)) return ValueId::none;
  return product(node, centred(node, node.input(index), node.optional(zero)), node.cast(node.input(scale), DType::f32));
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
      {"DequantizeLinear", dequantise},
      {"DynamicQuantizeLinear", quantise_dynamically},
      {"MatMulInteger", integer_matmul},
      {"QLinearConv", linear_convolution},
      {"QLinearMatMul", linear_matmul},
      {"QuantizeLinear", quantise},
      {"com.microsoft.DequantizeLinear", dequantise},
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
      {"com.microsoft.QuantizeLinear", quantise},
  });
  return rows;
}

}  // namespace ferrule::onnx
