#include "engine/stage.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "engine/input_rules.hpp"
#include "ops/random.hpp"
#include "ops/reshape.hpp"
#include "passes/passes.hpp"

namespace ferrule {
namespace {

/// Copies part of a graph into a new one, running the shape rules again.
class Extract {
 public:
  explicit Extract(const Graph& source) : source_(source), copies_(source.value_capacity(), ValueId::none) {}

  void input(ValueId value, const TensorType& type) {
    copies_[index_of(value)] = graph.add_input(source_[value].name, type);
    inputs.push_back(value);
  }

  /// Whatever it reads that is not yet copied becomes a constant or an input.
  void node(NodeId id) {
    const Node& node = source_[id];
    ValueIds reads;
    for (const ValueId value : node.inputs) reads.push_back(copy_of(value));
    const NodeId copy = graph.add_node(node.op, std::move(reads), node.origin);
    graph.set_keep_fp32(copy, node.keep_fp32);
    for (std::size_t i = 0; i < std::min(node.outputs.size(), graph[copy].outputs.size()); ++i) {
      copies_[index_of(node.outputs[i])] = graph[copy].outputs[i];
      graph.set_name(graph[copy].outputs[i], source_[node.outputs[i]].name);
    }
  }

  void output(const std::string& name, ValueId value) { graph.add_output(name, copy_of(value)); }

  Graph graph;
  /// The source's values that are the inputs of `graph`.
  ValueIds inputs;

 private:
  ValueId copy_of(ValueId value) {
    if (value == ValueId::none) return value;
    ValueId& copy = copies_[index_of(value)];
    if (copy == ValueId::none && source_.constant(value)) {
      copy = graph.add_constant(source_.constant(value), source_[value].name);
    }
    if (copy == ValueId::none) input(value, source_.type(value));
    return copy;
  }

  const Graph& source_;
  ValueIds copies_;
};

Graph retyped(const Graph& graph, const Types& inputs) {
  Extract copy(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) copy.input(graph.inputs()[i].value, inputs[i]);
  for (const NodeId id : graph.order()) copy.node(id);
  for (const Port& output : graph.outputs()) copy.output(output.name, output.value);
  return std::move(copy.graph);
}

/// Each node goes into the stage's plan, runs on the host after it, or waits for a later stage.
enum class Turn : std::uint8_t { plan, host, later };

bool owns_subgraph(const Node& node) {
  return std::ranges::any_of(node.op.attributes(),
                             [](const Attribute& field) { return std::holds_alternative<Subgraph>(field.data); });
}

Turn turn_of(const Graph& graph, const Node& node, const std::vector<Turn>& turns) {
  bool has_open_shape = false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input == ValueId::none || graph.constant(input)) continue;
    const NodeId producer = graph[input].producer;
    if (producer != NodeId::none && turns[index_of(producer)] != Turn::plan) return Turn::later;
    if (!node.op.is_shape_input(i)) continue;
    // The next stage has this value as a constant, so the node may well stay on the device.
    if (is_foldable(graph.shape(input))) return Turn::later;
    has_open_shape = true;
  }
  const bool is_concrete =
      std::ranges::all_of(node.outputs, [&](ValueId output) { return graph.shape(output).is_concrete(); });
  return is_concrete && !has_open_shape && !owns_subgraph(node) ? Turn::plan : Turn::host;
}

}  // namespace

bool is_foldable(const Shape& shape) {
  return shape.is_concrete() && shape.rank() <= 1 && shape.count() <= longest_partial;
}

std::vector<bool> deciding_inputs(const Graph& graph) {
  std::vector<bool> decides(graph.value_capacity());
  const auto carries_decision = [&](ValueId value) {
    return decides[index_of(value)] && graph.shape(value).rank() <= 2 && graph.shape(value).count() <= longest_partial;
  };
  std::vector<NodeId> order = graph.order();
  std::ranges::reverse(order);
  for (const NodeId id : order) {
    const Node& node = graph[id];
    const bool passes_back = !node.op.is<ShapeOf>() && std::ranges::any_of(node.outputs, carries_decision);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == ValueId::none) continue;
      if (passes_back || node.op.is_shape_input(i)) decides[index_of(node.inputs[i])] = true;
    }
  }
  std::vector<bool> deciding;
  // The random state is new on every run, so a stage that folded it would never serve twice.
  for (const Port& input : graph.inputs())
    deciding.push_back(decides[index_of(input.value)] && input.name != random_state_name);
  return deciding;
}

Graph cut_stage(Graph specialised, Stage& stage) {
  const std::vector<NodeId> order = specialised.order();
  std::vector<Turn> turns(specialised.node_capacity(), Turn::plan);
  for (const NodeId id : order) turns[index_of(id)] = turn_of(specialised, specialised[id], turns);
  if (std::ranges::count(turns, Turn::plan) == std::ssize(turns)) return specialised;

  stage.graph = std::move(specialised);
  const Graph& graph = stage.graph;
  Continuation& next = stage.next.emplace();
  Extract planned(graph);
  Extract rest(graph);
  for (const NodeId id : order) {
    const Turn turn = turns[index_of(id)];
    if (turn == Turn::host) next.host_nodes.push_back(id);
    if (turn == Turn::later) rest.node(id);
    if (turn != Turn::plan) continue;
    planned.node(id);
    for (const ValueId value : graph[id].outputs) {
      const auto is_read_in = [&](Turn when) {
        return std::ranges::any_of(graph[value].readers, [&](NodeId by) { return turns[index_of(by)] == when; });
      };
      if (!is_read_in(Turn::host) && !is_read_in(Turn::later) && !graph.is_output(value)) continue;
      planned.output(graph[value].name, value);
      next.plan_outputs.push_back(value);
      next.is_for_host.push_back(is_read_in(Turn::host) || is_foldable(graph.shape(value)));
    }
  }
  for (const Port& output : graph.outputs()) rest.output(output.name, output.value);
  next.plan_inputs = std::move(planned.inputs);
  next.rest_inputs = std::move(rest.inputs);
  next.rest = std::move(rest.graph);
  next.deciding = deciding_inputs(next.rest);
  return std::move(planned.graph);
}

Graph specialise_types(const Graph& graph, const Types& inputs, NewBatch batch) {
  std::vector<Fact> facts;
  for (const TensorType& type : inputs) facts.push_back({.type = type});
  return specialise(graph, facts, batch);
}

Graph infer_types(const Graph& graph, const Types& inputs, NewBatch batch) {
  return are_concrete(inputs) ? specialise_types(graph, inputs, batch) : retyped(graph, inputs);
}

void check_types(const Graph& graph) {
  Types declared;
  for (const Port& input : graph.inputs()) declared.push_back(graph.type(input.value));
  retyped(graph, declared);
}

}  // namespace ferrule
