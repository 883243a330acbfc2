#pragma once

#include "plan/backend.hpp"

namespace ferrule {

/// Turns every elementwise node into part of a Pointwise, or of the epilogue of a Fused, and then lets the back
/// end make its own rewrites.
void fuse(Graph& graph, const Backend& backend, Precision precision, FusionChoices& choices);

/// A node seen as an operator and an epilogue, whether or not it is a Fused.
struct Parts {
  Op head;
  ValueIds inputs;
  Program epilogue;
  ValueIds extras;
  bool head_keeps_fp32 = false;

  ValueId input(std::size_t index) const { return index < inputs.size() ? inputs[index] : ValueId::none; }
  /// The operator and the inputs of the node that these parts make.
  Op op() const;
  ValueIds operands() const;
};
Parts parts_of(const Node& node);

}  // namespace ferrule
