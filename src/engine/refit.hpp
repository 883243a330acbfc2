// New weights for a graph, by the model's names for them.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

/// Those of its subgraphs too. Int64 constants are left out: they hold shapes and axes.
std::map<std::string, Constant, std::less<>> named_weights(const Graph& graph);

/// A refittable blueprint with these weights, simplified again. Throws for any other, or for a weight that it lacks.
Blueprint with_weights(Blueprint blueprint, const Tensors& weights);

}  // namespace ferrule
