// What follows from WarpSettings.
#pragma once

#include "gemm/config.cuh"

template <class S>
struct WarpConfig : GemmConfig<S> {
  static constexpr int tile_m = S::warps_m * S::mmas_m * 16, tile_n = S::warps_n * S::warp_n;
  static constexpr int n_tiles = (S::n + tile_n - 1) / tile_n, threads = S::warps_m * S::warps_n * S::warps_k * 32;
  /// A step of the K loop takes one stage, which holds a K block of A and then one of B.
  static constexpr int main_steps = S::folds_taps ? S::k_blocks : S::k_blocks * GemmConfig<S>::taps;
  static constexpr int steps = main_steps + S::shortcut_k_blocks;
  static constexpr int a_bytes = tile_m * S::k_block_bytes, stage_bytes = a_bytes + tile_n * S::k_block_bytes;
  /// Rows move in vectors of 16 bytes.
  static constexpr int vectors = S::k_block_bytes / 16;

  static_assert(!GemmConfig<S>::splits_terms || S::warps_k == 1, "only one set of accumulators is reduced");
  static_assert(S::pipeline_stages >= 2, "one stage is filled while another is read");
  static_assert(!S::uses_tensor_cores || vectors / 2 % S::warps_k == 0, "the warps along K have whole MMAs");

  /// Spreads the same vector of 8 rows over all banks. B is packed this way too.
  static DEVICE u32 swizzled(u32 row, u32 vector) {
    return row * S::k_block_bytes + (vector ^ row * S::k_block_bytes / 128 % vectors) * 16;
  }
};
