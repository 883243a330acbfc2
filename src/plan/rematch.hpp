// The last part of tuning. Where steps overlap, a kernel's worth depends on its neighbours, and those were untuned
// while it was timed. So the best few of the steps that repeat most are timed again, in the whole tuned plan.
#pragma once

#include <map>

#include "plan/planner.hpp"

namespace ferrule {

/// By a step's `tuning_key`, the names of its fastest kernels, in order.
using Finalists = std::map<std::uint64_t, std::vector<std::string>>;

/// Not if the plan is so long that the drift of the clock hides what one kernel gains.
bool is_worth_a_rematch(const PlanHandle& plan, Executor& executor);

/// Gives the results that change. `plan` has the first of each step's finalists. `report` gets the steps that are done,
/// and their total.
Tuning rematch(PlanHandle plan, const Finalists& finalists, Backend& backend, Executor& executor, int effort,
               const std::function<void(std::size_t, std::size_t)>& report);

}  // namespace ferrule
