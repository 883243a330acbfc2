// A plan is bound to every extent. Where some depend on data, a network runs in stages, each bound when it is reached.
#pragma once

#include "passes/passes.hpp"
#include "plan/open_plan.hpp"

namespace ferrule {

struct OpenStage;

/// A subgraph of a loop or a branch, with the constants that it captures built in.
struct Body {
  const Graph* subgraph = nullptr;
  /// Which of the subgraph's inputs it has left.
  std::vector<std::size_t> inputs;
  bool has_weights = false;
  /// A stage that leaves all of it to do.
  std::shared_ptr<OpenStage> start;
};

/// What a stage leaves to do. Values are those of `OpenStage::graph`.
struct Continuation {
  ValueIds plan_inputs;
  ValueIds plan_outputs;
  /// For each of `plan_outputs`, whether the host reads it.
  std::vector<bool> is_for_host;
  /// The SizeValues that the host nodes and the rest read.
  ValueIds size_values;
  /// Run by the host after the plan. None reads another.
  std::vector<NodeId> host_nodes;
  /// For those that own subgraphs.
  std::map<NodeId, std::vector<Body>> bodies;
  /// Everything else, with the network's outputs.
  Graph rest;
  ValueIds rest_inputs;
  /// `deciding_inputs(rest)`.
  std::vector<bool> deciding;
};

/// A stage for all the sizes that pass its guards.
struct OpenStage {
  /// Specialised. The last stage, whose plan has the same inputs and outputs, does not keep it.
  Graph graph;
  /// Absent in the last stage.
  std::optional<Continuation> next;
  /// Null if it serves its example alone.
  std::shared_ptr<const Sizes> sizes;
  /// Null if nothing can run before the host nodes.
  PlanHandle example;
  /// Null without `sizes` or `example`.
  std::shared_ptr<OpenPlan> plans;
  /// The values of its symbols at which its kernels were compiled. Those of the next stage start from them.
  std::vector<Integers> probes;
  /// From 1, and never reused within an engine.
  std::uint64_t serial = 0;

  /// Whether it is a `Body::start`.
  bool starts_body() const { return next && graph.outputs().empty(); }
  Integers examples() const { return sizes ? sizes->examples() : Integers(); }
};
using OpenStageHandle = std::shared_ptr<const OpenStage>;

/// An open stage that is bound to one set of sizes.
struct Stage {
  OpenStageHandle open;
  /// By symbol.
  Integers sizes;
  PlanHandle plan;

  /// Null in the last stage.
  const Continuation* next() const { return open->next ? &*open->next : nullptr; }
};
using StageHandle = std::shared_ptr<const Stage>;

/// The stage at the sizes that it was planned for.
StageHandle example_of(const OpenStageHandle& open);
/// The values of its symbols for inputs of these types. Nothing if a guard fails.
std::optional<Integers> values_for(const OpenStage& stage, const Types& types);
/// The type of a value of `graph`, which is a stage's own or the rest, at these values of the stage's symbols.
TensorType type_at(const Integers& sizes, const Graph& graph, ValueId value);

/// Fills in the stage's graph and continuation, and gives the graph to plan. That has no outputs if no plan is needed.
Graph cut_stage(Graph specialised, OpenStage& stage);

/// For each input, whether its values decide a shape by way of small tensors alone.
std::vector<bool> deciding_inputs(const Graph& graph);
/// Whether the values of a deciding input of this shape are among its stage's sizes.
bool is_foldable(const Shape& shape);

Types types_of_inputs(const Graph& graph);
/// `specialise` for types alone.
Graph specialise_types(const Graph& graph, const Types& inputs, NewBatch batch = NewBatch::as_written);
/// A graph whose values have the types that follow from these, as far as they can be told.
Graph infer_types(const Graph& graph, const Types& inputs, NewBatch batch = NewBatch::as_written);
/// Applies every node's shape rule again, as loading an engine does.
void check_types(const Graph& graph);

}  // namespace ferrule
