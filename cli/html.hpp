#pragma once

#include <string>
#include <vector>

#include "ferrule/engine.hpp"

namespace ferrule::cli {

/// One page that needs no other file and runs no script: the fused graph, the time of each step, and the arena.
std::string plan_page(const std::string& title, const EngineInfo& info, const PlanInfo& plan,
                      const std::vector<StepTime>& times);

}  // namespace ferrule::cli
