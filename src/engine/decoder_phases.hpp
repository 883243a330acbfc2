#pragma once

#include "graph/graph.hpp"

namespace ferrule {

/// For a network that takes any number of new tokens beside a cache that grows: its sizes for one more token, and for a
/// prompt with an empty cache. They keep the batch of `usual`, and its lengths where those suit. None for any other
/// network. Only the inputs and outputs are looked at, so the network may yet refuse them.
std::vector<Types> decoder_phases(const Graph& graph, const Types& usual);

}  // namespace ferrule
