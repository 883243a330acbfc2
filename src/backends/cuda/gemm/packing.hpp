// Weights in the order that the implicit GEMMs read them.
#pragma once

#include "backends/cuda/gemm/problem.hpp"
#include "backends/cuda/kernels/gemm/params.cuh"

namespace ferrule::cuda {

/// [K block][tap][column] rows, swizzled as shared memory wants them, so that any tile of a step is one run of bytes.
std::shared_ptr<const void> packed_b(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit);
/// A float for each column.
std::shared_ptr<const void> packed_bias(const Problem& problem, const Toolkit& toolkit);
/// The constants of `WeightParams` in kernels/gemm/params.cuh, in its order, and then those of any next problem.
Packings packed_weights(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit);
/// The same for kernels/gemm/stem_kernel.cuh, whose B has the four channels of one tap after another.
Packings packed_stem_weights(const Problem& problem, const Toolkit& toolkit);

}  // namespace ferrule::cuda
