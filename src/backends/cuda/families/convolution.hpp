// What the direct kernels for convolutions have in common.
#pragma once

#include "backends/cuda/families/operands.hpp"
#include "ops/convolution.hpp"

namespace ferrule::cuda {

/// A Conv or a ConvTranspose, or a QuantisedProduct of a depthwise Conv.
struct Convolution {
  std::vector<WindowAxis> axes;
  bool transposed = false;
  /// The input's, if it is codes.
  std::optional<std::int64_t> zero_point;
  std::int64_t groups = 1;
  /// Both are those of one group.
  std::int64_t channels = 1;
  std::int64_t filters = 1;
  std::int64_t taps = 1;
  /// See kernels/window.cuh.
  std::int64_t phases = 1;
  /// The output's shape, counting steps along the spatial axes.
  Shape steps;

  /// Nothing for another operator, for FP64, and where 32 bits cannot count the work.
  static std::optional<Convolution> of(const Step& step);

  /// The model's weights under the axes group, filter, channel and tap.
  Layout weight_layout(DType dtype) const;
  double multiplications() const;
};

/// Any input and output, the latter best as pixels; weights and bias packed if they are constants.
Needs convolution_needs(const Step& step);

}  // namespace ferrule::cuda
