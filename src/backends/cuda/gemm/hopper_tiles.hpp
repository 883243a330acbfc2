// The shapes that kernels/gemm/hopper_kernel.cuh can take, and what each is expected to cost.
#pragma once

#include "backends/cuda/gemm/problem.hpp"

namespace ferrule::cuda {

/// `HopperSettings` in kernels/gemm/config.cuh explains the fields.
struct HopperTile {
  std::int64_t consumers = 1;
  std::int64_t mmas_m = 1;
  std::int64_t columns = 64;
  bool ping_pong = false;
  bool resident_b = false;
  std::int64_t patch_squares_x = 0;
  std::int64_t split_k = 1;
  std::int64_t multicast = 1;
  /// If there are few tiles, the room goes to the next kernel's blocks.
  std::int64_t blocks_per_sm = 1;

  // These follow from the above.
  std::int64_t a_stages = 0;
  std::int64_t b_stages = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t consumer_registers = 0;
  std::int64_t fragment_width = 8;
  std::int64_t prefetched_fragments = 1;
  /// With multicast, pairs of them.
  std::int64_t m_tiles = 0;
  std::int64_t clusters = 0;
  /// Whether its stages are so few that a block takes just one tile.
  bool takes_one_turn = false;
  double cost = 0;
  bool needs_timing = true;

  bool is_patch() const { return patch_squares_x != 0; }
  Tiling tiling() const { return is_patch() ? Tiling::patches : Tiling::rows; }
  std::int64_t rows() const { return 64 * mmas_m * (ping_pong ? 1 : consumers); }
  std::int64_t cluster() const { return split_k * multicast; }
  std::int64_t threads() const { return consumers * 128 + (consumer_registers != 0 ? 128 : 64); }
  /// A patch's outputs, and the inputs that they read.
  std::int64_t patch_width() const { return 8 * patch_squares_x; }
  std::int64_t patch_height() const { return rows() / patch_width(); }
  std::int64_t box_width(const Term& term) const { return patch_width() + (term.x.kernel - 1) * term.x.dilation; }
  std::int64_t box_height(const Term& term) const { return patch_height() + (term.y.kernel - 1) * term.y.dilation; }
  /// Engines store it with their tuning results, so its words cannot change.
  std::string name() const;
};

/// The elements along K that one MMA takes.
inline std::int64_t slice_elements(const Problem& problem) {
  return problem.splits_operands ? 16 : 32 / problem.element_bytes();
}

/// `tile` with the `m_tiles` and `clusters` for a problem.
HopperTile scheduled(HopperTile tile, const Problem& problem, const Properties& device);

/// The likeliest first.
std::vector<HopperTile> hopper_tiles(const Problem& problem, const KBlocking& blocking, const Properties& device);

}  // namespace ferrule::cuda
