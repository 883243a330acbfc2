#pragma once

#include "backends/cpu/kernels/walk.hpp"
#include "plan/plan.hpp"

namespace ferrule::cpu {

/// The axes of a reduction, each kind in the order of the input's memory.
struct ReducedAxes {
  Walk reduced;
  Walk kept_inputs;
  Walk kept_outputs;
};

ReducedAxes split_axes(const Step& step, const std::vector<bool>& reduced);

}  // namespace ferrule::cpu
