// The Fourier transform as matrix products, for which every back end has fast kernels.
#pragma once

#include "import/builder.hpp"
#include "ops/numeric.hpp"

namespace ferrule::onnx {

/// What `op` gives for these inputs, of which `length` may be absent. It adds `op` itself, which has no GPU kernel,
/// only where the products would not serve: for float64, or a length that is open, tiny or huge.
ValueId fourier_transform(Builder& node, const Fourier& op, ValueId x, ValueId axis, ValueId length);

}  // namespace ferrule::onnx
