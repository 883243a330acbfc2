// Taking values, which may be sequences, into a node's subgraph and out again.
#pragma once

#include "import/onnx/scope.hpp"

namespace ferrule::onnx {

/// Values as tensors alone: each sequence has become the two parts of its packed form.
struct Flat {
  ValueIds tensors;
  /// For each value that is a sequence, its `rank`.
  std::vector<std::optional<int>> ranks;

  /// Makes `ranks` hold for the first values of `other` too, which must be sequences at the same places.
  void admit(const Flat& other);
  friend bool operator==(const Flat&, const Flat&) = default;
};

Flat flatten(const Scope& scope, Builder& builder, const ValueIds& values);
/// The reverse. Tensors beyond those that `ranks` accounts for are values as they stand.
ValueIds unflatten(Scope& scope, const Origin& origin, const Flat& flat);

/// The tensors that `values` consist of, with sequences left in whatever form they have.
ValueIds parts_of(const Scope& scope, const ValueIds& values);
/// The values of `inner` that stand for `values` of `outer`. `parts` stand for `parts_of(outer, values)`.
ValueIds counterparts(const Layer& outer, const ValueIds& values, Scope& inner, const ValueIds& parts);

/// A scope for one of the node's subgraphs, which is lowered into `target`'s graph. `captures` stand there for the
/// parts of the node's captures.
Scope enter_subgraph(Layer& node, const Builder& target, const ValueIds& captures);
ValueIds run_subgraph(Scope& scope, const GraphProto& graph, const ValueIds& inputs);

}  // namespace ferrule::onnx
