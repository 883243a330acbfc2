// The shapes that kernels/gemm_hopper.cuh can take, and what each is expected to cost.
#pragma once

#include "backends/cuda/gemm/problem.hpp"

namespace ferrule::cuda {

/// The kernel's header explains the fields.
struct HopperTile {
  std::int64_t groups = 1;
  std::int64_t blocks = 1;
  std::int64_t columns = 64;
  bool alternate = false;
  bool resident = false;
  std::int64_t patch_x = 0;
  std::int64_t split = 1;
  std::int64_t pair = 1;
  /// Blocks that share a multiprocessor. If there are few tiles, the room goes to the next kernel's.
  std::int64_t sharing = 1;

  // These follow from the above.
  std::int64_t pixel_stages = 0;
  std::int64_t weight_stages = 0;
  std::int64_t shared_bytes = 0;
  /// The registers that a multiplying thread takes over from the fetching ones, or 0.
  std::int64_t wide_registers = 0;
  /// How many items' extras are fetched ahead.
  std::int64_t early_items = 1;
  /// Counted in pairs, with `pair`.
  std::int64_t row_tiles = 0;
  std::int64_t clusters = 0;
  /// Whether its stages are so few that a block takes just one tile.
  bool takes_one_turn = false;
  double cost = 0;
  bool needs_timing = true;

  std::int64_t rows() const { return 64 * blocks * (alternate ? 1 : groups); }
  std::int64_t threads() const { return groups * 128 + (wide_registers != 0 ? 128 : 64); }
  /// A patch's outputs, and the inputs that they read.
  std::int64_t patch_width() const { return 8 * patch_x; }
  std::int64_t patch_height() const { return rows() / patch_width(); }
  std::int64_t box_width(const Term& term) const { return patch_width() + (term.x.kernel - 1) * term.x.dilation; }
  std::int64_t box_height(const Term& term) const { return patch_height() + (term.y.kernel - 1) * term.y.dilation; }
  std::string name() const;
};

/// `tile` with the `row_tiles` and `clusters` for a problem.
HopperTile scheduled(HopperTile tile, const Problem& problem, const Properties& device);

/// The likeliest first.
std::vector<HopperTile> hopper_tiles(const Problem& problem, const Chunking& chunking, const Properties& device);

}  // namespace ferrule::cuda
