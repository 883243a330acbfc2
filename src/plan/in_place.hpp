// Outputs that take the very memory of an input, as a decoder's cache does.
#pragma once

#include "plan/plan.hpp"

namespace ferrule {

/// Whether the step changes part of its first input. Its kernels must then accept an output that is that very input,
/// and touch only what they change.
bool updates_in_place(const Step& step);

/// Whether a plan gives the same results if this output starts where this input does.
bool may_share_memory(const Plan& plan, std::size_t input, std::size_t output);

}  // namespace ferrule
