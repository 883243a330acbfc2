// Transposes move towards the outputs until they meet and cancel. That leaves a convolution next to its bias,
// activation and residual, even in a model whose own layout is channels-last.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"
#include "ops/resize.hpp"
#include "ops/views.hpp"
#include "passes/codes.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// The order of the Transpose that makes `value`. One without a rank has not been validated.
const Integers* order_of(const Graph& graph, ValueId value) {
  const auto* transpose = graph.producer_as<Transpose>(value);
  return transpose != nullptr && graph.shape(value).has_rank() ? &transpose->order : nullptr;
}

std::int64_t source_axis(const Integers& order, std::int64_t axis) {
  return order[normalise_axis(axis, static_cast<int>(order.size()))];
}

/// Whether a convolution or a matrix product makes `value`, perhaps transposed, for one reader.
bool comes_from_product(const Graph& graph, ValueId value) {
  const Node* node = private_producer(graph, value);
  if (node != nullptr && node->op.is<Transpose>()) node = private_producer(graph, node->input(0));
  return node != nullptr && is_product(node->op);
}

/// Whether `value` can be had in the order before the Transpose, without adding another.
bool follows(const Graph& graph, ValueId value, const Integers& order) {
  const Integers* own = order_of(graph, value);
  return (own != nullptr && *own == order) || graph.constant(value) || graph.shape(value).rank() == 0;
}

ValueId untransposed(const Site& site, Patch& patch, ValueId value, const Integers& order) {
  const Graph& graph = site.graph;
  const Shape& shape = graph.shape(value);
  if (const Integers* own = order_of(graph, value); own != nullptr && *own == order)
    return graph.producer(value)->input(0);
  const Constant& constant = graph.constant(value);
  if (shape.rank() == 0 || (constant && shape.count() == 1)) return value;
  const Transpose back{inverse_order(order)};
  if (!constant) return patch.add(back, {value});
  return patch.constant(
      site.folder.apply(back, {site.folder.reshape(constant, with_rank(shape, static_cast<int>(order.size())))}));
}

bool sink_through_all_inputs(const Site& site, const Op& op, const Integers& order) {
  Patch patch(site.graph, site.id);
  ValueIds inputs;
  for (const ValueId input : site.node.inputs) inputs.push_back(untransposed(site, patch, input, order));
  return patch.commit({patch.add(Transpose{order}, {patch.add(op, inputs)})});
}

bool sink_through_elementwise(const Site& site) {
  const Graph& graph = site.graph;
  for (const ValueId input : site.node.inputs) {
    const Integers* order = order_of(graph, input);
    if (order == nullptr || std::ssize(*order) != site.shape().rank()) continue;
    // To join a product's epilogue it is worth transposing another operand, unless that could do the same in turn.
    const auto agrees = [&](ValueId other) {
      if (follows(graph, other, *order)) return true;
      return graph.shape(other).rank() == site.shape().rank() && comes_from_product(graph, input) &&
             !comes_from_product(graph, other) && order_of(graph, other) == nullptr;
    };
    if (std::ranges::all_of(site.node.inputs, agrees))
      return sink_through_all_inputs(site, site.node.op, Integers(*order));
  }
  return false;
}

bool sink_through_concat(const Site& site, const Concat& concat) {
  const Integers* order = order_of(site.graph, site.node.input(0));
  if (order == nullptr) return false;
  if (!std::ranges::all_of(site.node.inputs, [&](ValueId input) { return follows(site.graph, input, *order); })) {
    return false;
  }
  return sink_through_all_inputs(site, Concat{source_axis(*order, concat.axis)}, Integers(*order));
}

/// Runs `op` on what the Transpose read, and transposes its result by `order`.
bool sink(const Site& site, const Op& op, const Integers& order, const Tensor& second_input = {}) {
  Patch patch(site.graph, site.id);
  ValueIds inputs = site.node.inputs;
  inputs[0] = site.graph.producer(inputs[0])->input(0);
  if (second_input) inputs[1] = patch.constant(second_input);
  return patch.commit({patch.add(Transpose{order}, {patch.add(op, inputs)})});
}

bool sink_through_reduce(const Site& site, Reduce reduce, const Integers& order) {
  const std::vector<bool> reduced = reduce.reduced(static_cast<int>(order.size()));
  for (std::int64_t& axis : reduce.axes) axis = source_axis(order, axis);
  std::ranges::sort(reduce.axes);
  Integers kept;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    if (reduce.keep_axes || !reduced[axis]) kept.push_back(order[axis]);
  }
  Integers renumbered;
  for (const std::int64_t axis : kept) {
    renumbered.push_back(std::ranges::count_if(kept, [&](std::int64_t other) { return other < axis; }));
  }
  return sink(site, reduce, renumbered);
}

bool sink_through_pad(const Site& site, const Integers& order) {
  const std::optional<Integers> pads = integers_of(site.graph, site.node.input(1));
  if (!pads) return false;
  Integers moved(pads->size());
  for (std::size_t i = 0; i < moved.size(); ++i) moved[i - i % order.size() + order[i % order.size()]] = (*pads)[i];
  return sink(site, site.node.op, order, integer_tensor(moved));
}

}  // namespace

bool merge_transposes(const Site& site) {
  const auto* second = site.node.op.as<Transpose>();
  const Integers* first = second != nullptr ? order_of(site.graph, site.node.input(0)) : nullptr;
  if (first == nullptr || !site.shape().has_rank()) return false;
  Integers order;
  for (const std::int64_t axis : second->order) order.push_back((*first)[axis]);
  return site.replace(Transpose{order}, site.graph.producer(site.node.input(0))->inputs);
}

bool sink_transpose(const Site& site) {
  const Op& op = site.node.op;
  if (!site.shape().has_rank()) return false;
  if (op.is<Elementwise>() || op.is<Cast>()) return sink_through_elementwise(site);
  if (const auto* concat = op.as<Concat>()) return sink_through_concat(site, *concat);
  const Integers* order = order_of(site.graph, site.node.input(0));
  if (order == nullptr) return false;
  if (encoding_of(site.graph, &site.node)) return sink(site, op, *order);
  if (op.is<Pad>()) return sink_through_pad(site, *order);
  if (const auto* reduce = op.as<Reduce>()) return sink_through_reduce(site, *reduce, *order);
  if (const auto* softmax = op.as<Softmax>()) {
    return sink(site, Softmax{source_axis(*order, softmax->axis), softmax->logarithm}, *order);
  }
  if (const auto* resize = op.as<Resize>()) {
    Resize moved = *resize;
    for (std::int64_t& axis : moved.axes) axis = source_axis(*order, axis);
    if (moved.axes.empty()) moved.axes = *order;
    return sink(site, moved, *order);
  }
  return false;
}

}  // namespace ferrule
