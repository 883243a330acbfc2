// The three kernels for implicit GEMMs, and the rewrites that feed them.
#pragma once

#include "backends/cuda/gemm/problem.hpp"

namespace ferrule::cuda {

/// Whether the card has an mma.sync for operands of this type. FP32 stands for TF32.
bool has_mma_sync(DType operands, const Properties& device);
bool uses_tensor_cores(const Problem& problem, const Properties& device);
KBlocking warp_blocking(const Problem& problem, const Properties& device);
std::vector<Candidate> warp_candidates(const ProblemHandle& problem, const Toolkit& toolkit);

inline constexpr std::int64_t hopper_k_block_bytes = 128;
bool suits_hopper(const Problem& problem, const Properties& device);
/// Whether the Hopper kernel can read this window from a patch, which is also what lets it pool.
bool suits_patches(const WindowAxis& y, const WindowAxis& x);
std::vector<Candidate> hopper_candidates(const ProblemHandle& problem, const Toolkit& toolkit);

bool suits_stem(const Shape& weights, std::span<const WindowAxis> axes, DType operands, const Properties& device);
std::vector<Candidate> stem_candidates(const ProblemHandle& problem, const Toolkit& toolkit);

void rewrite_for_gemms(Graph& graph, const Rewriting& rewriting);
/// The real result of one GEMM of integers that only waits to be added and quantised by another stays in FP32, so that
/// the codes are the CPU's.
void keep_addends_exact(Graph& graph);
/// A 1x1 convolution runs in the kernel of the one before it, whose result it so need not read from memory.
bool chain_convolutions(Graph& graph, NodeId id, const Properties& device, Precision precision);
/// A layer norm in 16 bits goes into the product that it reads and the products that read it.
bool fold_norm(Graph& graph, NodeId id, Precision precision);
/// A nearest-neighbour upsampling and the convolution that reads it become one transposed convolution.
bool absorb_upsampling(Graph& graph, NodeId id);
/// A stem runs the program that normalises or quantises its input, and so reads the caller's pixels.
bool normalise_in_stem(Graph& graph, NodeId id, const Properties& device, Precision precision);

/// Drivers up to 13.1 set a bit that is wrong for tensors under 128 KiB.
inline void mend_tensor_map(TensorMap& map, std::uint64_t tensor_bytes) {
  if (driver().cuda_version <= 13010 && tensor_bytes < 128 << 10) map.words[1] &= ~(std::uint64_t{1} << 21);
}

/// Layers walk their tensors in alternate directions, so that each starts on what is still in L2.
inline std::uint32_t runs_backwards(const Addresses& addresses) {
  return static_cast<std::uint32_t>(addresses.status.step % 2);
}

}  // namespace ferrule::cuda
