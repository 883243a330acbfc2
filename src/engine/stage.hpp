// A plan needs every extent. Where some depend on data, a network runs in stages, each planned when it is reached.
#pragma once

#include "passes/passes.hpp"
#include "plan/plan.hpp"

namespace ferrule {

/// What a stage leaves to do. Values are those of `Stage::graph`.
struct Continuation {
  ValueIds plan_inputs;
  ValueIds plan_outputs;
  /// For each of `plan_outputs`, whether the host reads it.
  std::vector<bool> is_for_host;
  /// Run by their references after the plan. None reads another.
  std::vector<NodeId> host_nodes;
  /// Everything else, with the network's outputs.
  Graph rest;
  ValueIds rest_inputs;
  /// `deciding_inputs(rest)`.
  std::vector<bool> deciding;
};

struct Stage {
  /// Specialised. The last stage, whose plan has the same inputs and outputs, does not keep it.
  Graph graph;
  /// Null if nothing can run before the host nodes.
  std::shared_ptr<const Plan> plan;
  /// Absent in the last stage.
  std::optional<Continuation> next;
  /// From 1, and never reused within an engine.
  std::uint64_t serial = 0;
};

/// Fills in all of `stage` but its plan, and gives the graph to plan. That has no outputs if no plan is needed.
Graph cut_stage(Graph specialised, Stage& stage);

/// For each input, whether its values decide a shape by way of small tensors alone.
std::vector<bool> deciding_inputs(const Graph& graph);
/// Whether a deciding input of this shape is folded into its stage, which then serves only those values.
bool is_foldable(const Shape& shape);

/// `specialise` for types alone.
Graph specialise_types(const Graph& graph, const Types& inputs, NewBatch batch = NewBatch::as_written);
/// A graph whose values have the types that follow from these, as far as they can be told.
Graph infer_types(const Graph& graph, const Types& inputs, NewBatch batch = NewBatch::as_written);
/// Applies every node's shape rule again, as loading an engine does.
void check_types(const Graph& graph);

}  // namespace ferrule
