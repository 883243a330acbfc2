// The part of the Copier that keeps sizes out of the constants.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "graph/open_graph.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/select.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"
#include "passes/copier.hpp"

namespace ferrule {
namespace {

bool is_short(const Graph& graph, ValueId value) {
  const std::int64_t count = graph.extents(value).count();
  return count > 0 && count <= longest_partial;
}

bool only_moves(const Op& op) {
  return only_reshapes(op) || op.is<Concat>() || op.is<Gather>() || op.is<Slice>() || op.is<Transpose>() ||
         op.is<Expand>();
}

/// Most shape arithmetic only picks and joins extents, which takes no formula.
std::optional<Partial> moved_sizes(const Graph& graph, const Node& node) {
  if (!node.op.is<ShapeOf>() && !only_moves(node.op)) return std::nullopt;
  std::vector<Fact> facts(node.inputs.size());
  std::vector<const Fact*> present(node.inputs.size());
  for (std::size_t i = 0; i < facts.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input == ValueId::none) continue;
    facts[i] = {.type = {graph.dtype(input), graph.extents(input)}, .constant = graph.constant(input)};
    if (const auto* size_value = graph.producer_as<SizeValue>(input)) facts[i].partial = size_value->elements;
    present[i] = &facts[i];
  }
  if (node.op.is<Expand>() && !facts[1].constant) return std::nullopt;
  std::optional<Partial> sizes = node.op.propagate(Facts(present));
  const auto is_unknown = [](Size size) { return !size.known && size.value == unknown_extent; };
  const bool is_whole = sizes && std::ssize(*sizes) == graph.shape(node.output()).count();
  return is_whole && std::ranges::none_of(*sizes, is_unknown) ? sizes : std::nullopt;
}

}  // namespace

void Copier::add_open_inputs(std::span<const Fact> inputs) {
  Sizes& sizes = *result_.sizes();
  std::vector<Partial> elements(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [type, constant, partial] = inputs[i];
    const Port& port = top_.graph.inputs()[i];
    const Shape& declared = top_.graph.shape(port.value);
    Shape extents;
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      const bool is_fixed = constant || (declared.has_rank() && is_known(declared[axis]));
      extents.push_back(sizes.add_input(type.shape[axis], is_fixed ? Sizes::Kind::fixed : Sizes::Kind::extent).value);
    }
    top_.counterparts[index_of(port.value)] = result_.add_input(port.name, type, extents);
    Integers numbers;
    if (constant) append_sizes(constant.tensor(), numbers);
    for (const std::int64_t number : numbers)
      elements[i].push_back(sizes.add_input(number, is_float(type.dtype) ? Sizes::Kind::real : Sizes::Kind::integer));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].constant)
      top_.counterparts[index_of(top_.graph.inputs()[i].value)] = add_sizes(result_, inputs[i].type, elements[i]);
  }
}

void Copier::settle_sizes(const Op& op, ValueIds& inputs) {
  const bool takes_constants = op.is<If>() || op.is<ReduceOver>();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    ValueId& input = inputs[i];
    if (op.is_shape_input(i) && free_of_data_.contains(input) && is_short(result_, input))
      input = compute_from_sizes(result_, input);
    const bool is_setting = (op.is<NonMaxSuppression>() && i >= 2) || (op.is<Cumulative>() && i == 1);
    if ((takes_constants && op.is_shape_input(i)) || is_setting) input = fix_value(result_, input);
  }
}

ValueIds Copier::follow_sizes(NodeId id) {
  const Node& node = result_[id];
  const auto is_size = [&](ValueId input) { return input == ValueId::none || example_of(result_, input); };
  const auto varies = [&](ValueId input) {
    return input != ValueId::none &&
           (result_.producer_as<SizeValue>(input) != nullptr || free_of_data_.contains(input));
  };
  const auto is_free_of_data = [&](ValueId input) { return is_size(input) || varies(input) || views_.contains(input); };
  const bool reads_sizes = std::ranges::all_of(node.inputs, is_size);
  if ((reads_sizes || node.op.is<ShapeOf>()) && is_short(result_, node.output())) {
    if (const std::optional<Partial> sizes = moved_sizes(result_, node))
      return {add_sizes(result_, result_.type(node.output()), *sizes)};
  }
  if (std::ranges::none_of(node.inputs, varies) || !std::ranges::all_of(node.inputs, is_free_of_data))
    return node.outputs;

  // Positions and their angles need more digits than FP16 has.
  if (!only_moves(node.op)) result_.set_keep_fp32(id, true);
  ValueIds outputs = node.outputs;
  for (ValueId& output : outputs) {
    free_of_data_.insert(output);
    if (reads_sizes && is_short(result_, output)) output = compute_from_sizes(result_, output);
  }
  return outputs;
}

}  // namespace ferrule
