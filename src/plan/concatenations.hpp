#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// Rewrites the concatenations of a specialised graph so that more of their parts can be written in place.
void spare_copies(Graph& graph);

}  // namespace ferrule
