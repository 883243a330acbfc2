#pragma once

#include "backends/cpu/kernels/family.hpp"

namespace ferrule::cpu {

/// Rewrites that do less arithmetic or move fewer bytes, for a graph whose epilogues are already fused.
void apply_rewrites(Graph& graph, const Device& device);

}  // namespace ferrule::cpu
