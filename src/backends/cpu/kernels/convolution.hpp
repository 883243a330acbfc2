// The ways to run a convolution. Each reads input 0 and writes channels-last pixels.
#pragma once

#include "backends/cpu/kernels/packing.hpp"
#include "ops/convolution.hpp"

namespace ferrule::cpu {

inline constexpr int bias_input = 2;

using StepHandle = std::shared_ptr<const Step>;

inline std::vector<WindowAxis> axes_of(const Step& step) {
  return step.op.as<Conv>()->axes(step.inputs[0].shape(), step.inputs[1].shape());
}

/// Where the filters of a Conv lie among its weights.
MatrixSource filters_of(const Step& step);

/// Any Conv or ConvTranspose, as matrix products whose left-hand side is read in place through tables of offsets.
Candidate direct_candidate(const StepHandle& step, const Device& device);
/// These add what applies to a Conv whose input is pixels.
void add_depthwise_candidate(const StepHandle& step, const Device& device, std::vector<Candidate>& candidates);
void add_winograd_candidates(const StepHandle& step, const Device& device, std::vector<Candidate>& candidates);

/// The row of a depthwise convolution that gives output row `y`, but for its target and its finish. `image` holds
/// the input's rows from `first_row` on, and `weights` are [taps, weight_pitch].
DepthwiseRow depthwise_row(const WindowAxis& down, const WindowAxis& across, Index y, Grid<const float> image,
                           Index first_row, const float* weights, Index weight_pitch);

}  // namespace ferrule::cpu
