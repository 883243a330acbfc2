// The layers that the user, or the user's sample data, keeps in FP32.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

/// The nodes that have a layer whose name or type matches. If there are none, the error names `flag`.
std::vector<NodeId> nodes_named(const Graph& graph, const std::string& pattern, std::string_view flag);
/// Pins those of each pattern.
void pin_by_name(Graph& graph, std::span<const std::string> patterns);

/// Runs `sample` in FP32 on the CPU, and pins the nodes that write or read a value near the end of FP16's range.
void pin_overflows(Blueprint& blueprint, const Tensors& sample, int threads);

}  // namespace ferrule
