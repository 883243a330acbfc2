#pragma once

#include <functional>

#include "graph/graph.hpp"

namespace ferrule {

/// A replacement for one node. The nodes it adds take that node's position, its `keep_fp32`, and the names of
/// every layer it absorbs. If it is dropped before `commit`, they are removed again.
class Patch {
 public:
  Patch(Graph& graph, NodeId target);
  Patch(const Patch&) = delete;
  Patch& operator=(const Patch&) = delete;
  ~Patch();

  /// Records that `earlier` becomes part of the replacement. Call it in the order the nodes run, before `add`.
  void absorb(const Node& earlier);
  NodeId add_node(Op op, ValueIds inputs);
  ValueId add(Op op, ValueIds inputs);
  Graph& graph() const { return graph_; }
  ValueId constant(const Tensor& tensor) { return graph_.add_constant(tensor); }
  ValueId constant(const Constant& constant) { return graph_.add_constant(constant); }
  /// Puts `replacements` in the place of the target's outputs and removes what that leaves unused.
  /// Always true, so that a rule can end with `return patch.commit(...)`.
  bool commit(const ValueIds& replacements);

 private:
  Graph& graph_;
  NodeId target_;
  Origin absorbed_;
  bool keep_fp32_;
  std::vector<NodeId> added_;
  bool committed_ = false;
};

/// Looks at a node and what feeds it, and says whether it changed the graph.
using Rule = std::function<bool(Graph&, NodeId)>;

/// Tries the rules on each node in order, and on the nodes they add, until none applies; then verifies the graph.
bool apply_rules(Graph& graph, std::span<const Rule> rules);

}  // namespace ferrule
