// Weights in the order that the implicit GEMMs read them.
#pragma once

#include "backends/cuda/gemm/problem.hpp"

namespace ferrule::cuda {

/// The widest tile. Weights and biases are followed by this many columns of zeros, so a tile may overhang.
inline constexpr std::int64_t widest_tile = 256;

/// [K block][tap][column] rows, swizzled as shared memory wants them, so that any tile of a step is one run of bytes.
std::shared_ptr<const void> packed_b(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit);
/// For kernels/gemm/stem_kernel.cuh: for four taps of four channels at a time.
std::shared_ptr<const void> packed_stem(const Problem& problem, const Toolkit& toolkit);
/// The prologue's constants as floats, [K block][constant][half of a vector][vector][4], which spreads
/// them over the banks.
std::shared_ptr<const void> packed_prologue_table(const Problem& problem, const KBlocking& blocking,
                                                  const Toolkit& toolkit);
/// A float for each column.
std::shared_ptr<const void> packed_bias(const Problem& problem, const Toolkit& toolkit);

}  // namespace ferrule::cuda
