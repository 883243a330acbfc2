#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// If an imported graph draws random numbers, adds the state as its last input and leads it to every Random node, with
/// the numbers of the loops' trips. After that those nodes are as pure as any, and no other pass need know of them.
void bind_random_state(Graph& graph);

}  // namespace ferrule
