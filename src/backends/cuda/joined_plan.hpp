#pragma once

#include "base/gpu.hpp"
#include "plan/backend.hpp"

namespace ferrule::cuda {

/// A copy of `plan` that has `before` as its first step and `after` as its last, so that one CUDA graph holds all
/// three. It shares the plan's kernels and weights.
PlanHandle join_fragments(const Gpu::Fragment& before, const Plan& plan, const Gpu::Fragment& after);

}  // namespace ferrule::cuda
