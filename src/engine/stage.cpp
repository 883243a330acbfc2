#include "engine/stage.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "engine/input_rules.hpp"
#include "graph/open_graph.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"
#include "ops/random.hpp"
#include "ops/reshape.hpp"
#include "passes/codes.hpp"
#include "passes/passes.hpp"

namespace ferrule {
namespace {

/// Copies part of a graph into a new one, running the shape rules again.
class Extract {
 public:
  /// With `sizes`, which are the source's, it serves the same sizes. Without, whatever varies in the source is unknown.
  explicit Extract(const Graph& source, std::shared_ptr<Sizes> sizes = nullptr)
      : graph(std::move(sizes)), source_(source), copies_(source.value_capacity(), ValueId::none) {}

  void input(ValueId value, const TensorType& type, const std::optional<Shape>& extents = {}) {
    copies_[index_of(value)] = graph.add_input(source_[value].name, type, extents);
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

  void constant(ValueId value, const Constant& constant) { copies_[index_of(value)] = graph.add_constant(constant); }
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
    if (copy != ValueId::none) return copy;
    if (stored_weights(source_, source_.producer(value))) {
      node(source_[value].producer);
    } else if (!graph.sizes()) {
      input(value, without_symbols({source_.dtype(value), source_.extents(value)}));
    } else if (source_.producer_as<SizeValue>(value) != nullptr) {
      node(source_[value].producer);
    } else {
      input(value, source_.type(value), source_.extents(value));
    }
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

Body body_of(const Graph& graph, const Node& owner, const Graph& subgraph) {
  constexpr std::int64_t least_weights = 1024;
  Body body{.subgraph = &subgraph};
  Extract copy(subgraph);
  // A branch does not take the condition, which is its owner's first input.
  const std::size_t skipped = owner.op.is<If>() ? 1 : 0;
  for (std::size_t i = 0; i < subgraph.inputs().size(); ++i) {
    const ValueId value = subgraph.inputs()[i].value;
    const bool is_captured = i + skipped >= first_capture(owner.op);
    if (const Constant& constant = graph.constant(is_captured ? owner.input(i + skipped) : ValueId::none)) {
      copy.constant(value, constant);
      continue;
    }
    const auto& [dtype, shape] = subgraph.type(value);
    copy.input(value, {dtype, shape.has_rank() ? Shape::filled(shape.rank(), unknown_extent) : shape});
    body.inputs.push_back(i);
  }
  for (const NodeId id : subgraph.order()) copy.node(id);
  for (const Port& output : subgraph.outputs()) copy.output(output.name, output.value);
  for (std::size_t i = 0; i < copy.graph.value_capacity(); ++i) {
    const Constant& constant = copy.graph.constant(static_cast<ValueId>(i));
    body.has_weights = body.has_weights || (constant && constant.type().shape.count() > least_weights);
  }
  body.start = std::make_shared<OpenStage>();
  Continuation& next = body.start->next.emplace();
  next.deciding = deciding_inputs(copy.graph);
  next.rest = std::move(copy.graph);
  return body;
}

/// None if a subgraph cannot be typed without its extents, which leaves the node to its reference.
std::vector<Body> bodies_of(const Graph& graph, const Node& node) {
  try {
    if (const auto* loop = node.op.as<Loop>()) return {body_of(graph, node, *loop->body)};
    if (const auto* choice = node.op.as<If>())
      return {body_of(graph, node, choice->branch(true)), body_of(graph, node, choice->branch(false))};
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::out_of_memory) throw;
  }
  return {};
}

/// Each node goes into the stage's plan, runs on the host after it, or waits for a later stage. A SizeValue is there
/// for them all, as are quantised weights.
enum class Turn : std::uint8_t { plan, host, later, any };

bool owns_subgraph(const Node& node) {
  return std::ranges::any_of(node.op.attributes(),
                             [](const Attribute& field) { return std::holds_alternative<Subgraph>(field.data); });
}

bool are_quantised_weights(const Graph& graph, const Node& node) {
  if (!stored_weights(graph, &node) || graph.is_output(node.output())) return false;
  return std::ranges::all_of(graph[node.output()].readers, [&](NodeId id) {
    return graph[id].inputs.size() <= 3 && (is_product(graph[id].op) || graph[id].op.is<Gather>());
  });
}

Turn turn_of(const Graph& graph, const Node& node, const std::vector<Turn>& turns) {
  if (node.op.is<SizeValue>() || are_quantised_weights(graph, node)) return Turn::any;
  bool has_open_shape = false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input == ValueId::none || example_of(graph, input)) continue;
    const NodeId producer = graph[input].producer;
    const Turn before = producer != NodeId::none ? turns[index_of(producer)] : Turn::plan;
    if (before == Turn::host || before == Turn::later) return Turn::later;
    if (!node.op.is_shape_input(i)) continue;
    // The next stage has this value as a constant, so the node may well stay on the device.
    if (is_foldable(graph.extents(input))) return Turn::later;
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

Graph cut_stage(Graph specialised, OpenStage& stage) {
  const std::vector<NodeId> order = specialised.order();
  std::vector<Turn> turns(specialised.node_capacity(), Turn::plan);
  for (const NodeId id : order) turns[index_of(id)] = turn_of(specialised, specialised[id], turns);
  if (std::ranges::count(turns, Turn::host) + std::ranges::count(turns, Turn::later) == 0) return specialised;

  stage.graph = std::move(specialised);
  const Graph& graph = stage.graph;
  Continuation& next = stage.next.emplace();
  Extract planned(graph, graph.sizes());
  Extract rest(graph);
  for (const NodeId id : order) {
    const Turn turn = turns[index_of(id)];
    if (turn == Turn::host) {
      next.host_nodes.push_back(id);
      if (std::vector<Body> bodies = bodies_of(graph, graph[id]); !bodies.empty()) next.bodies[id] = std::move(bodies);
    }
    if (turn == Turn::later) rest.node(id);
    if (turn == Turn::host || turn == Turn::later) continue;
    if (turn == Turn::plan) planned.node(id);
    for (const ValueId value : graph[id].outputs) {
      const auto is_read_in = [&](Turn when) {
        return std::ranges::any_of(graph[value].readers, [&](NodeId by) { return turns[index_of(by)] == when; });
      };
      if (!is_read_in(Turn::host) && !is_read_in(Turn::later) && !graph.is_output(value)) continue;
      if (turn == Turn::any) {
        if (graph[id].op.is<SizeValue>()) next.size_values.push_back(value);
        continue;
      }
      planned.output(graph[value].name, value);
      next.plan_outputs.push_back(value);
      const auto reads_on_host = [&](NodeId by) {
        return turns[index_of(by)] == Turn::host && !owns_subgraph(graph[by]);
      };
      next.is_for_host.push_back(std::ranges::any_of(graph[value].readers, reads_on_host) ||
                                 is_foldable(graph.extents(value)));
    }
  }
  for (const Port& output : graph.outputs()) rest.output(output.name, output.value);
  next.plan_inputs = std::move(planned.inputs);
  next.rest_inputs = std::move(rest.inputs);
  next.rest = std::move(rest.graph);
  next.deciding = deciding_inputs(next.rest);
  for (std::size_t i = 0; i < next.deciding.size(); ++i) {
    // A list whose length varies would have a stage for each length.
    const ValueId input = next.rest_inputs[i];
    next.deciding[i] = (next.deciding[i] && !is_open(graph, input)) || graph.producer_as<SizeValue>(input) != nullptr;
  }
  return std::move(planned.graph);
}

StageHandle example_of(const OpenStageHandle& open) {
  return std::make_shared<const Stage>(Stage{open, open->examples(), open->example});
}

std::optional<Integers> values_for(const OpenStage& stage, const Types& types) {
  Integers extents;
  for (const TensorType& type : types) extents.insert(extents.end(), type.shape.begin(), type.shape.end());
  Integers values;
  return stage.sizes->evaluate(extents, values) ? std::optional(values) : std::nullopt;
}

TensorType type_at(const Integers& sizes, const Graph& graph, ValueId value) {
  return without_symbols(
      {graph.dtype(value), graph.sizes() ? value_of(graph.extents(value), sizes) : graph.shape(value)});
}

Types types_of_inputs(const Graph& graph) {
  Types types;
  for (const Port& input : graph.inputs()) types.push_back(graph.type(input.value));
  return types;
}

Graph specialise_types(const Graph& graph, const Types& inputs, NewBatch batch) {
  std::vector<Fact> facts;
  for (const TensorType& type : inputs) facts.push_back({.type = type});
  return specialise(graph, facts, batch);
}

Graph infer_types(const Graph& graph, const Types& inputs, NewBatch batch) {
  return are_concrete(inputs) ? specialise_types(graph, inputs, batch) : retyped(graph, inputs);
}

void check_types(const Graph& graph) { retyped(graph, types_of_inputs(graph)); }

}  // namespace ferrule
