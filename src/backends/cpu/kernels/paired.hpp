#pragma once

#include "backends/cpu/kernels/convolution.hpp"

namespace ferrule::cpu {

/// For a MatMul or a 1x1 Conv with constant weights: a product with three quarters of the multiplications, by
/// Winograd's inner product. `plain` is the step's direct candidate, whose kernel it gives if the weights do not suit.
void add_paired_candidate(const StepHandle& step, const Device& device, Candidate plain,
                          std::vector<Candidate>& candidates);

}  // namespace ferrule::cpu
