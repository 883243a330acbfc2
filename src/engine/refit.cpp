#include "engine/refit.hpp"

#include <algorithm>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "engine/runtime.hpp"
#include "ops/control.hpp"

namespace ferrule {
namespace {

using Weights = std::map<std::string, Constant, std::less<>>;

bool is_weight(const Graph& graph, ValueId value) {
  return graph.constant(value) && !graph[value].name.empty() && graph.dtype(value) != DType::i64;
}

void collect(const Graph& graph, Weights& weights) {
  const auto note = [&](ValueId value) {
    if (is_weight(graph, value)) weights.emplace(graph[value].name, graph.constant(value));
  };
  for (const Port& output : graph.outputs()) note(output.value);
  for (const NodeId id : graph.order()) {
    std::ranges::for_each(graph[id].inputs, note);
    if (const auto* loop = graph[id].op.as<Loop>()) collect(*loop->body, weights);
    if (const auto* choice = graph[id].op.as<If>()) {
      collect(*choice->then_branch, weights);
      collect(*choice->else_branch, weights);
    }
  }
}

/// A flat list of the right length will do, since that is how weights often travel.
Constant fitted(const std::string& name, const Tensor& given, const TensorType& type) {
  if (given && given.memory() == Memory::host && is_float(given.dtype()) == is_float(type.dtype) &&
      (given.shape() == type.shape || (given.shape().rank() == 1 && given.count() == type.shape.count()))) {
    return Constant(host_copy(given.as(type.dtype)).reshaped(type.shape));
  }
  fail(ErrorCode::invalid_shape,
       join("the new weights ", quote(name), " are ", given ? to_string(given.type()) : "empty"),
       join("give a host tensor of ", type));
}

Subgraph replaced(const Graph& graph, const Tensors& weights);

Op replaced(const Op& op, const Tensors& weights) {
  if (const auto* loop = op.as<Loop>()) return Loop{replaced(*loop->body, weights), loop->carried};
  const auto* choice = op.as<If>();
  if (choice == nullptr) return op;
  return If{replaced(*choice->then_branch, weights), replaced(*choice->else_branch, weights)};
}

/// Every node is added anew, so that nothing which was inferred from the old values remains.
Subgraph replaced(const Graph& graph, const Tensors& weights) {
  const auto copy = std::make_shared<Graph>();
  for (const std::string& symbol : graph.symbols()) copy->symbol(symbol);
  std::map<ValueId, ValueId> copies = {{ValueId::none, ValueId::none}};
  for (const Port& input : graph.inputs()) copies[input.value] = copy->add_input(input.name, graph.type(input.value));
  const auto copy_of = [&](ValueId value) {
    if (copies.contains(value)) return copies[value];
    const std::string& name = graph[value].name;
    const bool is_new = is_weight(graph, value) && weights.contains(name);
    return copies[value] = copy->add_constant(
               is_new ? fitted(name, weights.at(name), graph.type(value)) : graph.constant(value), name);
  };
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    ValueIds operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), copy_of);
    const NodeId added = copy->add_node(replaced(node.op, weights), operands, node.origin);
    copy->set_keep_fp32(added, node.keep_fp32);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      copy->set_name(copies[node.outputs[i]] = (*copy)[added].outputs[i], graph[node.outputs[i]].name);
  }
  for (const Port& output : graph.outputs()) copy->add_output(output.name, copy_of(output.value));
  return copy;
}

void keep_pins(const Graph& old, Graph& graph) {
  std::set<std::string> pinned;
  for (const NodeId id : old.order()) {
    if (old[id].keep_fp32) pinned.insert(old[id].origin.label());
  }
  for (const NodeId id : graph.order()) {
    if (pinned.contains(graph[id].origin.label())) graph.set_keep_fp32(id, true);
  }
}

}  // namespace

Weights named_weights(const Graph& graph) {
  Weights weights;
  collect(graph, weights);
  return weights;
}

Blueprint with_weights(Blueprint blueprint, const Tensors& weights) {
  if (!blueprint.unsimplified) {
    fail(ErrorCode::unsupported, "the engine was not built to take new weights", "build it again as refittable");
  }
  std::vector<std::string> names;
  for (const auto& [name, constant] : named_weights(*blueprint.unsimplified)) names.push_back(name);
  for (const auto& [name, tensor] : weights) {
    if (!std::ranges::binary_search(names, name)) refuse_name("weight", name, names);
  }
  blueprint.unsimplified = replaced(*blueprint.unsimplified, weights);
  Graph graph = *blueprint.unsimplified;
  simplify(graph);
  check_types(graph);
  keep_pins(blueprint.graph, graph);
  blueprint.graph = std::move(graph);
  blueprint.size_check = std::make_shared<SizeCheck>();
  return blueprint;
}

}  // namespace ferrule
