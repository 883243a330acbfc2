#include "passes/copier.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "graph/open_graph.hpp"
#include "ops/movement.hpp"
#include "ops/placeholder.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/codes.hpp"

namespace ferrule {
namespace {

/// Whether kernels or shape rules want that input as a constant of its own.
bool wants_constant(const Op& op, std::size_t input, bool is_quantised) {
  if (is_quantised) return !reads_codes(op, input);
  return op.is_shape_input(input) || (input > 0 && is_product(op));
}

}  // namespace

Copier::Copier(const Graph& source, std::span<const Fact> inputs, Folder& folder, std::shared_ptr<Sizes> sizes)
    : top_(source), folder_(folder), result_(std::move(sizes)) {
  FERRULE_ASSERT(inputs.size() == source.inputs().size());
  if (result_.sizes()) {
    add_open_inputs(inputs);
    return;
  }
  if (!std::ranges::all_of(inputs, [](const Fact& input) { return input.type.shape.is_concrete(); })) {
    for (const std::string& symbol : source.symbols()) result_.symbol(symbol);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = source.inputs()[i];
    const ValueId input = result_.add_input(port.name, inputs[i].type);
    top_.counterparts[index_of(port.value)] =
        inputs[i].constant ? result_.add_constant(inputs[i].constant, port.name) : input;
  }
}

ValueId Copier::counterpart(Scope& scope, ValueId value) {
  if (value == ValueId::none) return value;
  ValueId& copy = scope.counterparts[index_of(value)];
  if (copy == ValueId::none) copy = result_.add_constant(scope.graph.constant(value), scope.graph[value].name);
  return copy;
}

ValueIds Copier::inputs_of(Scope& scope, const Node& node) {
  ValueIds inputs = node.inputs;
  for (ValueId& input : inputs) input = counterpart(scope, input);
  return inputs;
}

const Constant& Copier::known(ValueId value) const {
  const Constant& constant = result_.constant(value);
  const auto view = constant ? views_.end() : views_.find(value);
  return view != views_.end() ? view->second : constant;
}

std::vector<Constant> Copier::fold(const Op& op, const ValueIds& inputs) {
  if (op.is<ShapeOf>() || op.is<Placeholder>()) return {};
  if (!std::ranges::all_of(inputs, [&](ValueId input) { return input == ValueId::none || known(input); })) return {};
  std::vector<Constant> constants;
  constants.reserve(inputs.size());
  for (const ValueId input : inputs) constants.push_back(known(input));
  return folder_.fold(op, constants);
}

bool Copier::stays_a_view(const Op& op, const ValueIds& inputs, const Constant& result) const {
  if (op.is<Expand>()) return result.type().shape.count() > Folder::trifle;
  if (op.is<Dequantize>()) {
    const auto is_stored = [&](ValueId input) { return result_.constant(input) || input == ValueId::none; };
    return result.type().shape.rank() >= 2 && std::ranges::all_of(inputs, is_stored);
  }
  // Rows of a table, such as position embeddings, which would otherwise be read and stored again for each length.
  constexpr std::int64_t table = 64 * Folder::trifle;
  if ((op.is<Slice>() || op.is<Gather>()) && result_.shape(inputs[0]).count() > table) return true;
  return (op.is<Slice>() || op.is<Transpose>() || only_reshapes(op)) && views_.contains(inputs[0]);
}

ValueId Copier::constant_if_decided(ValueId value) {
  const ValueInfo& info = result_[value];
  if (info.type.shape.count() == 0) {
    fix_extents(result_, value);
    return result_.add_constant(Tensor(info.type));
  }
  if (!info.partial || !std::ranges::all_of(*info.partial, &PartialElement::known)) return value;
  Integers elements;
  elements.reserve(info.partial->size());
  for (const PartialElement& element : *info.partial) elements.push_back(element.value);
  return result_.add_constant(integer_tensor(info.type, elements));
}

ValueId Copier::without_repeats(ValueId value) {
  constexpr int most_expands = 4;
  for (int i = 0; i < most_expands && result_.producer_as<Expand>(value) != nullptr; ++i)
    value = result_.producer(value)->input(0);
  const Constant& truths = result_.constant(value);
  if (!truths || truths.type().dtype != DType::boolean || truths.type().shape.count() == 1) return value;
  const std::optional<double> truth = uniform_value(truths);
  return truth ? constant(scalar_tensor(DType::boolean, *truth)) : value;
}

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.

/// Computes on elements before they are repeated, which keeps an attention mask as small as its information.
ValueIds Copier::add(const Node& node, const Op& op, ValueIds inputs) {
  const auto is_concrete = [&](ValueId input) { return result_.shape(input).is_concrete(); };
  if ((!op.is<Elementwise>() && !op.is<Cast>()) || !std::ranges::all_of(inputs, is_concrete)) {
    return add_as_written(node, op, std::move(inputs));
  }
  ValueIds narrow = inputs;
  for (ValueId& input : narrow) input = without_repeats(input);
  if (narrow == inputs) return add_as_written(node, op, std::move(inputs));
  const auto broadcast = [](std::span<const Shape> shapes) {
    Shape shape;
    for (const Shape& other : shapes) shape = broadcast_shapes(shape, other);
    return Integers(shape.begin(), shape.end());
  };
  const Partial extents = at_place([&] { return node.place(); }, [&] { return derive(result_, inputs, broadcast); });
  const ValueId result = add_as_written(node, op, narrow)[0];
  if (result_.extents(result) == extents_of(extents)) return {result};
  return add_as_written(node, Expand{}, {result, add_sizes(result_, extents)});
}

ValueIds Copier::add_as_written(const Node& node, const Op& op, ValueIds inputs) {
  const std::vector<Constant> folded = at_place([&] { return node.place(); }, [&] { return fold(op, inputs); });
  ValueIds outputs;
  if (!folded.empty() && !stays_a_view(op, inputs, folded[0])) {
    for (const Constant& constant : folded) outputs.push_back(result_.add_constant(constant));
    return outputs;
  }
  for (std::size_t i = 0; i < inputs.size() && !views_.empty(); ++i) {
    if (views_.contains(inputs[i]) && wants_constant(op, i, dequantiser_of(result_, inputs[i]) != nullptr))
      inputs[i] = result_.add_constant(known(inputs[i]));
  }
  if (result_.sizes()) at_place([&] { return node.place(); }, [&] { settle_sizes(op, inputs); });
  outputs = resolve(node, op, inputs);
  if (!outputs.empty()) return outputs;
  const NodeId id = result_.add_node(op, std::move(inputs), node.origin);
  result_.set_keep_fp32(id, node.keep_fp32 || within_pinned_);
  outputs = result_[id].outputs;
  if (result_.sizes() && folded.empty())
    outputs = at_place([&] { return node.place(); }, [&] { return follow_sizes(id); });
  if (!folded.empty()) views_[outputs[0]] = folded[0];
  for (ValueId& output : outputs) output = constant_if_decided(output);
  return outputs;
}

// NOLINTEND(misc-no-recursion)

void Copier::define(Scope& scope, const Node& node, const ValueIds& values) {
  FERRULE_ASSERT(values.size() == node.outputs.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    scope.counterparts[index_of(node.outputs[i])] = values[i];
    if (result_[values[i]].name.empty()) result_.set_name(values[i], scope.graph[node.outputs[i]].name);
  }
}

Graph Copier::finish() {
  for (const Port& output : top_.graph.outputs()) result_.add_output(output.name, (*this)[output.value]);
  return std::move(result_);
}

}  // namespace ferrule
