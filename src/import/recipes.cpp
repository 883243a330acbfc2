#include "import/recipes.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"

namespace ferrule {

void require(bool holds, std::string_view rule) {
  if (holds) return;
  fail(ErrorCode::invalid_model, join("the node breaks a rule of its operator: ", rule),
       "correct the node, or export the model again");
}

void keep_fp32_from(Builder& node, std::size_t first_node) {
  Graph& graph = node.graph();
  for (std::size_t id = first_node; id < graph.node_capacity(); ++id)
    graph.set_keep_fp32(static_cast<NodeId>(id), true);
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

/// exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), which cancels nothing near zero.
ValueId exp_minus_one(Builder& node, ValueId x) {
  const std::size_t first_node = node.graph().node_capacity();
  const ValueId wide = widened(node, x);
  const ValueId half_tangent = node.unary(Function::tanh, scaled(node, wide, 0.5));
  const ValueId result = product(node, half_tangent, node.binary(Function::add, node.unary(Function::exp, wide), 1));
  keep_fp32_from(node, first_node);
  return node.cast(result, node.dtype(x));
}

/// Near zero, log(1 + x) = 2 atanh(x / (2 + x)) keeps the digits that the sum would lose.
ValueId log_of_one_plus(Builder& node, ValueId x) {
  const std::size_t first_node = node.graph().node_capacity();
  const ValueId wide = widened(node, x);
  const ValueId near =
      scaled(node, node.unary(Function::atanh, quotient(node, wide, node.binary(Function::add, wide, 2))), 2);
  const ValueId far = node.unary(Function::log, node.binary(Function::add, wide, 1));
  const ValueId result = node.where(node.binary(Function::less, node.unary(Function::abs, wide), 0.5), near, far);
  keep_fp32_from(node, first_node);
  return node.cast(result, node.dtype(x));
}

ValueId widened(Builder& node, ValueId x) { return node.dtype(x) == DType::f64 ? x : node.cast(x, DType::f32); }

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

}  // namespace ferrule
