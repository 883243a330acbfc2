// The ways to run a convolution. Each reads input 0 and writes channels-last pixels.
#pragma once

#include "backends/cpu/kernels/packing.hpp"
#include "backends/cpu/kernels/walk.hpp"
#include "ops/convolution.hpp"

namespace ferrule::cpu {

inline constexpr int bias_input = 2;

using StepHandle = std::shared_ptr<const Step>;

inline std::vector<WindowAxis> axes_of(const Step& step) {
  return step.op.as<Conv>()->axes(step.inputs[0].shape(), step.inputs[1].shape());
}

/// One phase along one axis. Its i-th output is `first + i * spacing`, and reads input `i * stride + reads[tap]`.
struct AxisPhase {
  Index count = 0;
  Index first = 0;
  Index spacing = 1;
  Index stride = 1;
  Integers reads;
  /// The same taps' places in the filter.
  Integers taps;
};

/// For each spatial axis, its phases.
using Phases = std::vector<std::vector<AxisPhase>>;

/// A Conv has one phase. Those of a ConvTranspose are the outputs that lie a whole number of strides apart.
Phases phases_of(const Step& step);

/// Each way to choose one phase of every axis.
std::vector<std::vector<const AxisPhase*>> combinations_of(const Phases& phases);

/// The weights that such a choice uses, and its outputs: their numbers among the pixels, less `first_output`.
struct PhaseProduct {
  MatrixSource weights;
  Walk outputs;
  Index first_output = 0;
};
PhaseProduct product_of_phase(const Step& step, const std::vector<const AxisPhase*>& chosen);

/// Where the filters of a Conv lie among its weights.
MatrixSource filters_of(const Step& step);

/// Any Conv or ConvTranspose, as matrix products whose left-hand side is read in place through tables of offsets.
Candidate direct_candidate(const StepHandle& step, const Device& device);
/// For a Conv whose input is pixels: of two or three dimensions, and of two.
void add_depthwise_candidate(const StepHandle& step, const Device& widest, std::vector<Candidate>& candidates);
void add_grouped_candidate(const StepHandle& step, const Device& widest, std::vector<Candidate>& candidates);
/// Whether each plane of a Conv has one filter of its own, whose window slides along a line of neighbours.
bool is_planar_depthwise(const Step& step);
/// For such a Conv of two dimensions. Alone among these, it writes planes.
Candidate planar_depthwise_candidate(const StepHandle& step, const Device& device);
/// For a two-dimensional ConvTranspose that `is_depthwise`.
Candidate depthwise_transpose_candidate(const StepHandle& step, const Device& device);
/// For any two-dimensional Conv. Gives what it learnt of the weights, if anything. While that is held, another size
/// does not read them again.
std::shared_ptr<const void> add_winograd_candidates(const StepHandle& step, const Device& device,
                                                    std::vector<Candidate>& candidates);

/// The same for one of several groups, and for a three-dimensional one.
std::shared_ptr<const void> add_winograd_group_candidates(const StepHandle& step, const Device& device,
                                                          std::vector<Candidate>& candidates);
std::shared_ptr<const void> add_winograd_volume_candidates(const StepHandle& step, const Device& device,
                                                           std::vector<Candidate>& candidates);

/// Whether a convolution with these weights gives each channel one filter of its own, and has a vector of channels.
bool is_depthwise(Index groups, const Shape& weights, const Routines& simd);
/// As [taps, channels].
PackedWeights depthwise_weights(const Step& step, const Device& device);
/// What gives output row `y` of a depthwise convolution, but for its target and its finish. `image` holds the input's
/// rows, each at its number modulo `ring_rows`.
DepthwiseRow depthwise_row(const WindowAxis& down, const WindowAxis& across, Index y, Grid<const float> image,
                           Index ring_rows, const float* weights, Index channels);

}  // namespace ferrule::cpu
