#pragma once

#include <map>

#include "plan/backend.hpp"

namespace ferrule {

/// For one target: the hash of a step's signature, and the name of the candidate that timed best. These are
/// hints; a name that is not on offer is ignored.
using Tuning = std::map<std::uint64_t, std::string>;

/// Fuses a specialised graph, all of whose extents are known, then chooses kernels and places tensors.
/// It times nothing, so the same arguments always give the same plan.
PlanHandle make_plan(Graph graph, Backend& backend, Precision precision, const Tuning& tuning);

/// Times the likeliest candidates of each step that `tuning` has no result for, and adds the winners.
/// If nothing needed timing it gives the plan, which keeps its packed weights alive for the next `make_plan`.
PlanHandle tune(const Graph& graph, Backend& backend, Precision precision, int effort, Tuning& tuning,
                const ProgressCallback& progress);

}  // namespace ferrule
