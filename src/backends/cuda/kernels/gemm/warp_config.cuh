// What follows from WarpSettings.
#pragma once

#include "gemm/config.cuh"

template <class S>
struct WarpConfig : GemmConfig<S> {
  using Base = GemmConfig<S>;
  static constexpr int tile_m = S::warps_m * S::mmas_m * 16, tile_n = S::warps_n * S::warp_n;
  static constexpr int n_tiles = (S::n + tile_n - 1) / tile_n, threads = S::warps_m * S::warps_n * S::warps_k * 32;
  /// A step of the K loop takes a K block of one tap.
  static constexpr int main_steps = S::folds_taps ? S::k_blocks : S::k_blocks * Base::taps;
  static constexpr int steps = main_steps + S::shortcut_k_blocks;
  /// Rows move in vectors of 16 bytes.
  static constexpr int vectors = S::k_block_bytes / 16;

  /// A stage of B serves one step, and a stage of A so many.
  static constexpr int steps_per_a = S::has_halo ? S::taps_x : 1;
  static constexpr int a_rows = tile_m + (steps_per_a - 1) * S::dilation_x;
  static constexpr int a_stages = 1 + (S::pipeline_stages + steps_per_a - 2) / steps_per_a;
  static constexpr int a_bytes = (a_rows + 7) / 8 * 8 * S::k_block_bytes, b_bytes = tile_n * Base::b_row_bytes;
  /// Shared memory has the stages of A, those of B, and with a halo 128 bytes of zeros. `shared_bytes_of` on the host
  /// adds up the same.
  static constexpr int b_start = a_stages * a_bytes, zeros_start = b_start + S::pipeline_stages * b_bytes;

  static_assert(!Base::splits_terms || (S::warps_k == 1 && !S::splits_k), "only one set of accumulators is reduced");
  static_assert(S::pipeline_stages >= 2, "one stage is filled while another is read");
  static_assert(!S::uses_tensor_cores || vectors / (S::splits_operands ? 4 : 2) % S::warps_k == 0,
                "the warps along K have whole MMAs");
  static_assert(!S::has_halo || (S::uses_tensor_cores && S::stride_x == 1 && !S::folds_taps && !S::shortcut_k_blocks),
                "ldmatrix reads each tap's pixels in place");

  /// Spreads the same vector of 8 rows over all banks. B is packed this way too.
  static DEVICE u32 swizzled(u32 row, u32 vector) {
    return row * S::k_block_bytes + (vector ^ row * S::k_block_bytes / 128 % vectors) * 16;
  }
  /// Where a step's operands lie in shared memory.
  static DEVICE u32 a_stage(u32 step) { return step / steps_per_a % a_stages * a_bytes; }
  static DEVICE u32 b_stage(u32 step) { return b_start + step % S::pipeline_stages * b_bytes; }
};
