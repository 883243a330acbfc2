#include "import/onnx/recipes.hpp"

#include <cmath>
#include <numbers>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {
namespace {

/// Rounds to the nearest value of a narrow float. Next to a power of two the logarithm may be out by one, which does
/// no harm: both spacings round to that power.
ValueId round_to_narrow_float(Layer& node, ValueId x, const ElementType& type, bool saturate) {
  const double highest = type.highest();
  const int least_exponent = 1 - type.exponent_bias;
  Reals spacings;
  for (int exponent = least_exponent; exponent <= std::ilogb(highest); ++exponent) {
    spacings.push_back(std::ldexp(1, exponent - type.mantissa_bits));
  }
  saturate = saturate || type.specials == ElementType::Specials::none;
  if (saturate) x = node.unary(Function::clamp, x, -highest, highest);
  const ValueId log2 = scaled(node, node.unary(Function::log, node.unary(Function::abs, x)), std::numbers::log2e);
  const ValueId row = node.unary(Function::clamp, node.binary(Function::sub, log2, least_exponent), 0,
                                 static_cast<double>(spacings.size() - 1));
  const ValueId table = node.constant(real_tensor({DType::f32, {std::ssize(spacings)}}, spacings));
  const ValueId spacing = node.gather(table, node.cast(row, DType::i32));
  const ValueId rounded = product(node, node.unary(Function::round, quotient(node, x, spacing)), spacing);
  if (saturate) return rounded;
  const ValueId overflows =
      node.binary(Function::less, node.scalar_like(x, highest), node.unary(Function::abs, rounded));
  const double beyond = type.specials == ElementType::Specials::ieee ? infinity : std::nan("");
  return node.where(overflows, scaled(node, rounded, beyond), rounded);
}

}  // namespace

void require(bool holds, std::string_view rule) {
  if (holds) return;
  fail(ErrorCode::invalid_model, join("the node breaks a rule of its operator: ", rule),
       "correct the node, or export the model again");
}

void refuse_input(const Layer& node, std::size_t index, std::string_view name) {
  if (!node.has(index)) return;
  fail(ErrorCode::unsupported, join("input ", index, " (", name, ") is not supported"), "export the model without it");
}

void refuse_setting(Layer& node, std::string_view name, std::int64_t usual) {
  const std::int64_t value = node.get_integer(name, usual);
  if (value == usual) return;
  fail(ErrorCode::unsupported, join("attribute ", quote(name), " is ", value, ", which is not supported"),
       join("export the model with it set to ", usual));
}

std::int64_t get_positive(Layer& node, std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = node.get_integer(name, fallback);
  if (value > 0 && value <= std::numeric_limits<std::int32_t>::max()) return value;
  fail(ErrorCode::invalid_model, join("attribute ", quote(name), " is ", value), "it must be from 1 to 2^31 - 1");
}

Integers count_up(std::int64_t first, std::int64_t last) {
  Integers values;
  for (std::int64_t value = first; value < last; ++value) values.push_back(value);
  return values;
}

ValueId sum(Builder& node, ValueId a, ValueId b) { return node.binary(Function::add, a, b); }
ValueId difference(Builder& node, ValueId a, ValueId b) { return node.binary(Function::sub, a, b); }
ValueId product(Builder& node, ValueId a, ValueId b) { return node.binary(Function::mul, a, b); }
ValueId quotient(Builder& node, ValueId a, ValueId b) { return node.binary(Function::div, a, b); }

ValueId scaled(Builder& node, ValueId x, double factor) {
  return factor == 1 ? x : node.binary(Function::mul, x, factor);
}

ValueId with_bias(Builder& node, ValueId x, ValueId bias) { return bias == ValueId::none ? x : sum(node, x, bias); }

ValueId widened(Builder& node, ValueId x) { return node.dtype(x) == DType::f64 ? x : node.cast(x, DType::f32); }

ValueId converted(Layer& node, ValueId x, const ElementType& type, bool saturate) {
  if (&node.type_of(x) == &type) return x;
  // A new value, even of the same DType, so that it does not carry the old one's narrow type.
  if (!type.is_narrow()) return node.add(Cast{type.held_as}, {x});
  node.keep_fp32();
  if (is_integer(type.held_as)) {
    const ValueId shifted = node.binary(Function::sub, node.cast(x, DType::i32), type.lowest());
    const ValueId low_bits = node.binary(Function::bitwise_and, shifted, type.highest() - type.lowest());
    return node.mark(node.cast(node.binary(Function::add, low_bits, type.lowest()), type.held_as), type);
  }
  if (type.mantissa_bits == 0) {
    fail(ErrorCode::unsupported, join("rounding to ", type.name, " is not supported"), "store such values as weights");
  }
  return node.mark(round_to_narrow_float(node, node.cast(x, DType::f32), type, saturate), type);
}

ValueId as_scalar(Builder& node, ValueId x) { return node.graph().shape(x) == Shape() ? x : node.reshape(x, {}); }

ValueId as_vector(Builder& node, ValueId x) { return node.graph().shape(x).rank() == 1 ? x : node.reshape(x, {-1}); }

ValueId filled(Builder& node, DType dtype, double value, ValueId shape) {
  return node.expand(node.scalar(dtype, value), shape);
}

ValueId merge_axes(Builder& node, ValueId x, std::int64_t first, std::int64_t last) {
  return first >= 0 && last - 1 == first ? x : node.add(MergeAxes{first, last}, {x});
}

ValueId replace_axis(Builder& node, ValueId x, std::int64_t axis, ValueId extents) {
  const int at = normalise_axis(axis, node.rank(x));
  return reshape_from(node, x, {node.shape_of(x, 0, at), extents, node.shape_of(x, at + 1)});
}

ValueId split_axis(Builder& node, ValueId x, std::int64_t axis, const Integers& parts) {
  std::int64_t others = 1;
  for (const std::int64_t part : parts) others = checked_product(others, part == -1 ? 1 : part);
  const ValueId rest = quotient(node, node.extent(x, axis), node.integer(others));
  ValueIds extents;
  for (const std::int64_t part : parts) extents.push_back(part == -1 ? rest : node.integers({part}));
  return replace_axis(node, x, axis, node.concat(extents));
}

ValueId move_axis(Builder& node, ValueId x, std::int64_t from, std::int64_t to) {
  if (from == to) return x;
  const int rank = node.rank(x);
  Integers order = count_up(0, rank);
  order.erase(order.begin() + normalise_axis(from, rank));
  order.insert(order.begin() + normalise_axis(to, rank), normalise_axis(from, rank));
  return node.transpose(x, order);
}

ValueId repeat_each(Builder& node, ValueId x, std::int64_t axis, ValueId times) {
  const int at = normalise_axis(axis, node.rank(x));
  const ValueId shape = node.concat({node.shape_of(x, 0, at + 1), times, node.shape_of(x, at + 1)});
  return merge_axes(node, node.expand(node.unsqueeze(x, {at + 1}), shape), at, at + 2);
}

ValueId slice_between(Builder& node, ValueId x, std::int64_t axis, ValueId start, ValueId end) {
  return node.add(Slice{}, {x, start, end, node.integers({axis})});
}

ValueId positions(Builder& node, ValueId count) {
  return node.add(Range{}, {node.integer(0), node.cast(as_scalar(node, count), DType::i64), node.integer(1)});
}

ValueId pad_axis(Builder& node, ValueId x, std::int64_t axis, ValueId before, ValueId after, double fill) {
  const int rank = node.rank(x);
  const int at = normalise_axis(axis, rank);
  const auto zeros = [&](int count) { return node.integers(Integers(static_cast<std::size_t>(count))); };
  const ValueId amounts = node.concat({zeros(at), before, zeros(rank - 1), after, zeros(rank - 1 - at)});
  return node.add(Pad{}, {x, amounts, node.scalar_like(x, fill)});
}

ValueId reshape_from(Builder& node, ValueId x, ValueIds parts) {
  return node.reshape_to(x, node.concat(std::move(parts)));
}

ValueId matrix_product(Builder& node, ValueId a, ValueId b) {
  const bool is_row = node.graph().shape(a).rank() == 1;
  const bool is_column = node.graph().shape(b).rank() == 1;
  ValueId result = node.add(MatMul{}, {is_row ? node.unsqueeze(a, {0}) : a, is_column ? node.unsqueeze(b, {1}) : b});
  if (is_row) result = node.squeeze(result, {-2});
  return is_column ? node.squeeze(result, {-1}) : result;
}

}  // namespace ferrule::onnx
