// A rewrite that reorders arithmetic changes a value's last digits. This tells where that would show.
#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// For the result of a product, which is a rounded sum already: whether its last digits reach a rounding, a comparison
/// or a function with a pole or an edge to its domain, before another sum.
bool feeds_decision(const Graph& graph, ValueId value);

/// For the result of elementwise arithmetic, which a model may rely on to the bit: whether it reaches only products,
/// softmaxes and norms, whose own rounding is larger.
bool is_absorbed(const Graph& graph, ValueId value);

}  // namespace ferrule
