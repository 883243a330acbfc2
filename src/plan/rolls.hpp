#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// Where a specialised graph cuts up a tensor's rows and joins them in another order, as round the shifted windows of
/// a Swin transformer, one Gather takes the place of all the copies.
void gather_rolls(Graph& graph);

}  // namespace ferrule
