#pragma once

#include "ferrule/engine.hpp"
#include "plan/plan.hpp"

namespace ferrule {

/// Adds to `info`, which already lists the plan's steps, what each of them reads and where the arena's tensors lie.
void map_plan(const Plan& plan, PlanInfo& info);

}  // namespace ferrule
