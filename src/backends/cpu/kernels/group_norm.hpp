#pragma once

#include "backends/cpu/kernels/family.hpp"
#include "graph/graph.hpp"

namespace ferrule::cpu {

/// Makes one step of a group or instance normalisation whose image is channels-last, where a LayerNorm would need it
/// transposed and its result transposed back.
bool join_group_norm(Graph& graph, NodeId id, const Device& device);

}  // namespace ferrule::cpu
