#pragma once

#include "passes/folder.hpp"

namespace ferrule {

/// Builds a graph anew for given inputs, one node at a time, folding whatever their shapes and constants decide.
class Copier {
 public:
  Copier(const Graph& source, std::span<const Fact> inputs, Folder& folder);

  Graph& result() { return result_; }
  const Graph& result() const { return result_; }
  /// The counterpart of a value of the source, whose producer has been copied.
  ValueId operator[](ValueId value);
  ValueIds inputs_of(const Node& node);
  /// Adds `op` on behalf of a node of the source, or else the constants that it comes to.
  ValueIds add(const Node& node, const Op& op, ValueIds inputs);
  /// Makes these the counterparts of the node's outputs.
  void define(const Node& node, const ValueIds& values);
  void copy(const Node& node) { define(node, add(node, node.op, inputs_of(node))); }
  Graph finish();

 private:
  const Constant& known(ValueId value) const;
  std::vector<Constant> fold(const Op& op, const ValueIds& inputs);
  bool stays_a_view(const Op& op, const ValueIds& inputs, const Constant& result) const;
  ValueId constant_if_decided(ValueId value);

  const Graph& source_;
  Folder& folder_;
  Graph result_;
  ValueIds counterparts_;
  /// Views of constants. They stay nodes, so that plans share the constant, yet what reads only them still folds.
  std::unordered_map<ValueId, Constant> views_;
};

}  // namespace ferrule
