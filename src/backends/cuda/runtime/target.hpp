// Which of a card's features its kernels use.
#pragma once

#include "backends/cuda/runtime/compiler.hpp"

namespace ferrule::cuda {

/// Kernels are planned by the host and compiled by NVRTC, so both must count on the same instructions. Lowers the
/// target to what `compiler` knows, and says so in `handicap`.
void fit_to_compiler(Properties& target, const Compiler& compiler);

/// Sets the tier of a card that has reported itself, and lowers it for the environment's settings and for NVRTC.
void choose_target(Properties& target);

}  // namespace ferrule::cuda
