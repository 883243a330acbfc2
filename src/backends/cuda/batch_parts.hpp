// Cuts a plan along its batch, so that some rows can run while others are still on their way to the GPU.
#pragma once

#include "plan/backend.hpp"

namespace ferrule::cuda {

/// The plan for `rows` of the batch, which is axis 0 of every input and output. It has the same kernels and weights,
/// though a kernel may have a variant for that size that is yet to be loaded. Null unless every step is known to keep
/// the rows apart, and to give the same bits.
PlanHandle plan_for_rows(const Plan& plan, std::int64_t rows);

}  // namespace ferrule::cuda
