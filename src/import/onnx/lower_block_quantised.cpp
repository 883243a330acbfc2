// Weights of a few bits each, packed into bytes, with a scale for each block.
#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/nibbles.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/quantise.hpp"

namespace ferrule::onnx {
namespace {

/// The digits in `base` that stand for `powers` in each element, joined along the last axis.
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

/// The codes of `bits` each that bytes hold along their last axis, the lowest first. Other types hold one each.
ValueId codes_of(Layer& node, ValueId x, std::int64_t bits) {
  if (&node.type_of(x) != &element_type(DType::u8) || bits == 8) return x;
  return to_digits(node, x, powers_of(1 << bits, 8 / bits), 1 << bits);
}

std::int64_t bits_of(Layer& node) {
  const std::int64_t bits = node.get_integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8");
  return bits;
}

/// The first `rows` codes of each of `columns` runs of bytes, as a matrix [rows, columns]. With `centres`, they become
/// signed by taking away the middle one. It tests false unless `bytes` is a uint8 constant that has as many.
Tensor code_matrix(const Constant& bytes, std::int64_t bits, std::int64_t rows, std::int64_t columns, bool centres) {
  if (!bytes || bytes.type().dtype != DType::u8 || bytes.type().shape.count() % columns != 0) return {};
  const Shape shape{columns, bytes.type().shape.count() / columns * 8 / bits};
  if (shape[1] < rows) return {};
  const Tensor source = bytes.tensor();
  const Tensor flipped = uninitialised_tensor({centres ? DType::i8 : DType::u8, source.shape()});
  const unsigned flip = !centres ? 0 : bits == 4 ? 0x88U : 0x80U;
  std::ranges::transform(source.values<const std::uint8_t>(), static_cast<std::uint8_t*>(flipped.data()),
                         [flip](std::uint8_t byte) { return static_cast<std::uint8_t>(byte ^ flip); });
  const Tensor codes = bits == 4 ? unpack_nibbles(flipped, {centres ? DType::i4 : DType::u4, shape}) : flipped;
  return strided_view(codes, {rows, columns}, {1, shape[1]});
}

/// MatMulNBits' weights as a Dequantize, if they are constant codes of 4 or 8 bits in their own order.
ValueId stored_blocks(Layer& node, std::int64_t bits, std::int64_t depth, std::int64_t columns) {
  constexpr std::int64_t int8_accuracy = 4;
  const Dequantize op{{0, get_positive(node, "block_size")},
                      node.dtype(node.input(0)),
                      node.get_integer("accuracy_level", 0) == int8_accuracy};
  const std::int64_t blocks = divide_up(depth, op.granularity.block);
  const Graph& graph = node.graph();
  if (bits == 2 || node.has(4) || !graph.constant(node.input(2)) || op.granularity.block % 2 != 0 ||
      graph.shape(node.input(1)).count() != checked_product(columns * blocks, op.granularity.block * bits / 8)) {
    return ValueId::none;
  }
  const Tensor codes = code_matrix(graph.constant(node.input(1)), bits, depth, columns, !node.has(3));
  const Tensor zeros = code_matrix(graph.constant(node.optional(3)), bits, blocks, columns, false);
  if (!codes || (node.has(3) && !zeros)) return ValueId::none;
  const ValueId scales = node.transpose(node.reshape(node.input(2), {columns, blocks}), {1, 0});
  return node.add(op, {node.constant(codes), scales, zeros ? node.constant(zeros) : ValueId::none});
}

ValueIds block_quantised_matmul(Layer& node) {
  refuse_setting(node, "weight_prepacked");
  const std::int64_t bits = bits_of(node);
  const std::int64_t columns = get_positive(node, "N");
  const std::int64_t depth = get_positive(node, "K");
  if (const ValueId weights = stored_blocks(node, bits, depth, columns); weights != ValueId::none)
    return {with_bias(node, matrix_product(node, node.input(0), weights), node.optional(5))};
  const std::int64_t blocks = divide_up(depth, get_positive(node, "block_size"));
  const auto unpacked = [&](ValueId x) { return codes_of(node, node.reshape(x, {columns, -1}), bits); };
  const auto by_block = [&](ValueId x) { return node.reshape(x, {columns, blocks, -1}); };
  // Input 4 names each row's block, where the rows were quantised in another order.
  const auto by_row = [&](ValueId x) { return node.gather(by_block(x), node.slice(node.input(4), 0, 0, depth), 1); };
  const auto spread = [&](ValueId x) { return node.has(4) ? by_row(x) : by_block(x); };
  const ValueId zero = node.has(3) ? spread(node.slice(unpacked(node.input(3)), 1, 0, blocks))
                                   : node.scalar(DType::f32, 1 << (bits - 1));
  const ValueId codes = unpacked(node.input(1));
  const ValueId grouped = node.has(4) ? node.unsqueeze(node.slice(codes, 1, 0, depth), {2}) : by_block(codes);
  const ValueId real = product(node, centred(node, grouped, zero), node.cast(spread(node.input(2)), DType::f32));
  const ValueId weights = node.transpose(node.slice(merge_axes(node, real, 1, 3), 1, 0, depth), {1, 0});
  return {with_bias(node, matrix_product(node, node.input(0), node.cast(weights, node.dtype(node.input(0)))),
                    node.optional(5))};
}

/// The values of the 16 codes of bitsandbytes' two types, FP4 and NF4, relative to a block's largest.
Reals four_bit_values(std::int64_t type) {
  require(type == 0 || type == 1, "quant_type must be 0 or 1");
  if (type == 1) {
    return {-1.0,
            -0.6961928009986877,
            -0.5250730514526367,
            -0.39491748809814453,
            -0.28444138169288635,
            -0.18477343022823334,
            -0.09105003625154495,
            0.0,
            0.07958029955625534,
            0.16093020141124725,
            0.24611230194568634,
            0.33791524171829224,
            0.44070982933044434,
            0.5626170039176941,
            0.7229568362236023,
            1.0};
  }
  Reals values;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) values.push_back(sign * twelfths / 12);
  }
  return values;
}

/// The blocks run on from one row of the weights into the next, and a byte's high half comes first.
ValueIds bitsandbytes_matmul(Layer& node) {
  node.ignore({"training_mode"});
  const std::int64_t columns = get_positive(node, "N");
  const std::int64_t depth = get_positive(node, "K");
  const ValueId table = node.constant(real_tensor({DType::f32, {16}}, four_bit_values(node.get_integer("quant_type"))));
  const ValueId codes = to_digits(node, as_vector(node, node.input(1)), {16, 1}, 16);
  const ValueId scales = repeat_each(node, node.cast(as_vector(node, node.input(2)), DType::f32), 0,
                                     node.integers({get_positive(node, "block_size")}));
  const auto as_matrix = [&](ValueId x) {
    return node.reshape(node.slice(x, 0, 0, columns * depth), {columns, depth});
  };
  ValueId weights = product(node, node.gather(table, node.cast(as_matrix(codes), DType::i32)), as_matrix(scales));
  if (node.get_flag("transB", true)) weights = node.transpose(weights, {1, 0});
  return {matrix_product(node, node.input(0), node.cast(weights, node.dtype(node.input(0))))};
}

/// Only the slices that are gathered are dequantised. An index out of range gives zeros.
ValueIds block_quantised_gather(Layer& node) {
  const ValueId data = node.input(0);
  const int rank = node.rank(data);
  const int axis = normalise_axis(node.get_integer("gather_axis", 0), rank);
  const int along = normalise_axis(node.get_integer("quantize_axis", 1), rank);
  const std::int64_t bits = bits_of(node);
  const bool is_bytes = &node.type_of(data) == &element_type(DType::u8);
  require(!is_bytes || bits == 8 || axis != rank - 1, "packed bytes cannot be gathered along their last axis");
  const ValueId given = as_vector(node, node.cast(node.input(1), DType::i64));
  const ValueId count = node.extent(data, axis);
  const ValueId wrapped = node.where(node.binary(Function::less, given, 0), sum(node, given, count), given);
  const ValueId rows =
      node.binary(Function::min, node.binary(Function::max, wrapped, 0), node.binary(Function::sub, count, 1));
  const ValueId codes = codes_of(node, node.gather(data, rows, axis), is_bytes ? bits : 8);

  const std::int64_t stated = node.get_integer("block_size", 128);
  const ValueId block = node.integer(stated > 0 ? stated : to_the_end);
  const auto spread = [&](ValueId x) {
    if (along == axis) return node.gather(x, quotient(node, rows, block), axis);
    // One scale may serve every slice.
    const ValueId own = node.binary(Function::min, rows, node.binary(Function::sub, node.extent(x, axis), 1));
    return node.gather(node.gather(x, own, axis), quotient(node, positions(node, node.extent(codes, along)), block),
                       along);
  };
  ValueId zero = node.scalar(DType::f32, is_bytes ? 1 << (bits - 1) : 0);
  if (node.has(3)) {
    const ValueId blocks = node.extent(node.input(2), -1);
    zero = spread(slice_between(node, codes_of(node, node.input(3), bits), -1, node.integers({0}), blocks));
  }
  const ValueId real = product(node, centred(node, codes, zero), node.cast(spread(node.input(2)), DType::f32));
  const ValueId is_inside = node.along_axis(node.binary(Function::equal, rows, wrapped), real, axis);
  const ValueId result = node.cast(node.where(is_inside, real, node.scalar_like(real, 0)), node.dtype(node.input(2)));
  return {replace_axis(node, result, axis, node.shape_of(node.input(1)))};
}

}  // namespace

OperatorRows block_quantised_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"Pack", pack},
      {"Unpack", unpack},
      {"com.microsoft.GatherBlockQuantized", block_quantised_gather},
      {"com.microsoft.MatMulBnb4", bitsandbytes_matmul},
      {"com.microsoft.MatMulNBits", block_quantised_matmul},
  });
  return rows;
}

}  // namespace ferrule::onnx
