// Quantised operators. They give the values that the model defines, by floating-point arithmetic.
#include <bit>
#include <functional>

#include "base/arithmetic.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/convolution.hpp"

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

ValueId centred(Layer& node, ValueId x, ValueId zero) {
  const ValueId real = node.cast(x, DType::f32);
  return zero == ValueId::none ? real : difference(node, real, node.cast(zero, DType::f32));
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

/// The first `count` digits in `base` of each element, lowest first, joined along the last axis.
ValueId to_digits(Layer& node, ValueId x, const Integers& powers, std::int64_t base) {
  const ValueId places = node.cast(node.integers(powers), node.dtype(x));
  const ValueId digits =
      node.binary(Function::mod, quotient(node, node.unsqueeze(x, {-1}), places), static_cast<double>(base));
  return merge_axes(node, digits, -2, Shape::max_rank);
}

/// The reverse, after padding the last axis with zeros to a whole number of elements.
ValueId from_digits(Layer& node, ValueId digits, const Integers& powers) {
  const ValueId missing =
      node.binary(Function::mod, node.unary(Function::neg, node.extent(digits, -1)), node.integer(std::ssize(powers)));
  const ValueId groups =
      split_axis(node, pad_axis(node, digits, -1, node.integers({0}), missing), -1, {-1, std::ssize(powers)});
  return node.reduce(Reduce::Mode::sum, product(node, groups, node.integers(powers)), {-1}, false);
}

Integers powers_of(std::int64_t base, std::int64_t count) {
  Integers powers{1};
  while (std::ssize(powers) < count) powers.push_back(checked_product(powers.back(), base));
  return powers;
}

/// Codes in `radix` form groups, each of which is stored in a whole number of bits.
struct Packing {
  std::int64_t radix = 2;
  Integers code_powers;
  Integers bit_powers;
};

Packing packing_of(Layer& node) {
  const bool has_bits = node.find("bits") != nullptr;
  require(!has_bits || get_positive(node, "bits") <= 8, "bits must be from 1 to 8");
  const std::int64_t radix = has_bits ? std::int64_t{1} << node.get_integer("bits") : node.get_integer("radix");
  require(radix >= 2 && radix <= 256, "radix must be from 2 to 256");
  const Integers powers = powers_of(radix, has_bits ? 1 : get_positive(node, "group_size"));
  const auto largest = static_cast<std::uint64_t>(checked_product(powers.back(), radix) - 1);
  return {radix, powers, powers_of(2, static_cast<std::int64_t>(std::bit_width(largest)))};
}

Integers word_powers(DType word) {
  require(word == DType::u8 || word == DType::u32, "its words must be uint8 or uint32");
  return powers_of(2, word == DType::u8 ? 8 : 32);
}

ValueIds pack(Layer& node) {
  const Packing packing = packing_of(node);
  const std::int64_t axis = node.get_integer("axis", -1);
  const DType word = element_type(node.get_integer("output_type", element_type(DType::u8).code)).held_as;
  const ValueId groups =
      from_digits(node, node.cast(move_axis(node, node.input(0), axis, -1), DType::i64), packing.code_powers);
  const ValueId words = from_digits(node, to_digits(node, groups, packing.bit_powers, 2), word_powers(word));
  return {move_axis(node, node.cast(words, word), -1, axis)};
}

ValueIds unpack(Layer& node) {
  const Packing packing = packing_of(node);
  const std::int64_t axis = node.get_integer("axis", -1);
  const ValueId words = node.cast(move_axis(node, node.input(0), axis, -1), DType::i64);
  const ValueId groups =
      from_digits(node, to_digits(node, words, word_powers(node.dtype(node.input(0))), 2), packing.bit_powers);
  const ValueId codes =
      node.gather(to_digits(node, groups, packing.code_powers, packing.radix), positions(node, node.input(1)), -1);
  return {move_axis(node, node.cast(codes, DType::u8), -1, axis)};
}

ValueIds block_quantised_matmul(Layer& node) {
  node.ignore({"accuracy_level"});
  refuse_setting(node, "weight_prepacked");
  refuse_input(node, 4, "g_idx");
  const std::int64_t bits = node.get_integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8");
  const std::int64_t columns = get_positive(node, "N");
  const std::int64_t depth = get_positive(node, "K");
  const std::int64_t blocks = divide_up(depth, get_positive(node, "block_size"));
  const auto unpacked = [&](ValueId x) {
    const ValueId rows = node.reshape(x, {columns, -1});
    return node.dtype(x) != DType::u8 || bits == 8 ? rows
                                                   : to_digits(node, rows, powers_of(1 << bits, 8 / bits), 1 << bits);
  };
  const auto by_block = [&](ValueId x) { return node.reshape(x, {columns, blocks, -1}); };
  const ValueId zero = node.has(3) ? by_block(node.slice(unpacked(node.input(3)), 1, 0, blocks))
                                   : node.scalar(DType::f32, 1 << (bits - 1));
  const ValueId real = product(node, centred(node, by_block(unpacked(node.input(1))), zero),
                               node.cast(by_block(node.input(2)), DType::f32));
  const ValueId weights = node.transpose(node.slice(merge_axes(node, real, 1, 3), 1, 0, depth), {1, 0});
  return {with_bias(node, matrix_product(node, node.input(0), node.cast(weights, node.dtype(node.input(0)))),
                    node.optional(5))};
}

}  // namespace

OperatorRows quantised_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"ConvInteger", integer_convolution},
      {"DequantizeLinear", dequantise},
      {"DynamicQuantizeLinear", quantise_dynamically},
      {"MatMulInteger", integer_matmul},
      {"Pack", pack},
      {"QLinearConv", linear_convolution},
      {"QLinearMatMul", linear_matmul},
      {"QuantizeLinear", quantise},
      {"Unpack", unpack},
      {"com.microsoft.DequantizeLinear", dequantise},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", integer_matmul_to_float},
      {"com.microsoft.MatMulNBits", block_quantised_matmul},
      {"com.microsoft.QGemm", linear_gemm},
      {"com.microsoft.QLinearAdd", linear_binary<Function::add>},
      {"com.microsoft.QLinearConcat", linear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", linear_global_pool},
      {"com.microsoft.QLinearLeakyRelu", linear_leaky_relu},
      {"com.microsoft.QLinearMul", linear_binary<Function::mul>},
      {"com.microsoft.QLinearSigmoid", linear_sigmoid},
      {"com.microsoft.QuantizeLinear", quantise},
  });
  return rows;
}

}  // namespace ferrule::onnx
