#pragma once

#include <unordered_set>

#include "ops/control.hpp"
#include "passes/folder.hpp"

namespace ferrule {

/// Builds a graph anew for given inputs, one node at a time, folding whatever their shapes and constants decide.
class Copier {
 public:
  /// With `sizes`, the inputs are an example: the extents that `source` leaves open, and the values of inputs that are
  /// constants, become its symbols.
  Copier(const Graph& source, std::span<const Fact> inputs, Folder& folder, std::shared_ptr<Sizes> sizes = nullptr);

  const Graph& result() const { return result_; }
  /// The counterpart of a value of the source, whose producer has been copied.
  ValueId operator[](ValueId value) { return counterpart(top_, value); }
  ValueIds inputs_of(const Node& node) { return inputs_of(top_, node); }
  /// Adds `op` on behalf of a node of the source, or else the constants or the nodes that it comes to.
  ValueIds add(const Node& node, const Op& op, ValueIds inputs);
  ValueId constant(const Tensor& tensor) { return result_.add_constant(tensor); }
  /// Makes these the counterparts of the node's outputs.
  void define(const Node& node, const ValueIds& values) { define(top_, node, values); }
  void copy(const Node& node) { define(node, add(node, node.op, inputs_of(node))); }
  Graph finish();

 private:
  /// The source or one use of a subgraph.
  struct Scope {
    explicit Scope(const Graph& source) : graph(source), counterparts(source.value_capacity(), ValueId::none) {}
    const Graph& graph;
    ValueIds counterparts;
  };
  ValueId counterpart(Scope& scope, ValueId value);
  ValueIds inputs_of(Scope& scope, const Node& node);
  void define(Scope& scope, const Node& node, const ValueIds& values);

  ValueIds add_as_written(const Node& node, const Op& op, ValueIds inputs);
  ValueId without_repeats(ValueId value);
  const Constant& known(ValueId value) const;
  std::vector<Constant> fold(const Op& op, const ValueIds& inputs);
  bool stays_a_view(const Op& op, const ValueIds& inputs, const Constant& result) const;
  ValueId constant_if_decided(ValueId value);

  // In open_copier.cpp, for a result that has Sizes.
  void add_open_inputs(std::span<const Fact> inputs);
  /// Has the host work out the inputs that decide shapes, and fixes those that `op` wants as constants.
  void settle_sizes(const Op& op, ValueIds& inputs);
  /// The new node's outputs, or the SizeValue that takes their place.
  ValueIds follow_sizes(NodeId id);

  // In control.cpp. These give no values for a node that has to stay as it is.
  ValueIds resolve(const Node& node, const Op& op, const ValueIds& inputs);
  ValueIds unroll(const Node& node, const Loop& loop, const ValueIds& inputs);
  ValueIds stack(const Node& node, ValueIds rows);
  ValueIds inline_graph(const Node& owner, const Graph& graph, const ValueIds& inputs);

  Scope top_;
  Folder& folder_;
  Graph result_;
  /// Views of constants, and dequantised weights. They stay nodes, so that plans share the constant, yet what reads
  /// only them still folds.
  std::unordered_map<ValueId, Constant> views_;
  /// What nodes compute from constants and SizeValues alone.
  std::unordered_set<ValueId> free_of_data_;
  /// The values of all the subgraphs copied so far.
  std::size_t inlined_ = 0;
  /// Whether a node that owns the subgraph being copied is pinned.
  bool within_pinned_ = false;
};

}  // namespace ferrule
