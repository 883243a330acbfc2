// What follows from HopperSettings: the tile, the steps of the K loop, and the layout of shared memory.
#pragma once

#include "gemm/config.cuh"
#include "hopper.cuh"

template <class S>
struct HopperConfig : GemmConfig<S> {
  using Base = GemmConfig<S>;
  static constexpr bool ping_pong = S::schedule == Schedule::ping_pong, is_patch = S::patch_squares_x != 0;
  static constexpr int consumers_per_tile = ping_pong ? 1 : S::consumers;
  static constexpr int tile_m = 64 * S::mmas_m * consumers_per_tile, n_tiles = (S::n + S::tile_n - 1) / S::tile_n;
  static constexpr int cluster = S::split_k * S::multicast;
  /// Two producer warps follow the consumers. setmaxnreg needs them to be in a whole warpgroup.
  static constexpr int threads = S::consumers * 128 + (S::consumer_registers != 0 ? 128 : 64);

  /// A patch, in squares of 8x8 outputs and in input pixels.
  static constexpr int squares_x = is_patch ? S::patch_squares_x : 1, squares_y = tile_m / 64 / squares_x;
  static constexpr int patch_width = 8 * squares_x + (S::taps_x - 1) * S::dilation_x;
  static constexpr int patch_height = 8 * squares_y + (S::taps_y - 1) * S::dilation_y;

  /// A step of the K loop takes one stage of A, and a stage of B for each of its taps.
  static constexpr int taps_per_step = is_patch ? Base::plane_taps : 1, steps_per_k_block = Base::taps / taps_per_step;
  static constexpr int main_steps = S::k_blocks * steps_per_k_block, steps = main_steps + S::shortcut_k_blocks;
  /// An MMA takes 32 bytes of K, which as parts of floats come from 64.
  static constexpr int k_slices = S::k_block_bytes / (S::splits_operands ? 64 : 32);

  static constexpr int a_bytes = (is_patch ? patch_width * patch_height : tile_m) * S::k_block_bytes;
  static constexpr int a_stage_bytes = (a_bytes + 1023) / 1024 * 1024, b_bytes = S::tile_n * Base::b_row_bytes;
  using APipeline = Pipeline<S::a_stages, a_stage_bytes>;
  using BPipeline = Pipeline<S::resident_b ? 1 : S::b_stages, S::resident_b ? S::b_stages * b_bytes : b_bytes>;
  /// Where each step takes one stage of both, the pipelines share their barriers.
  static constexpr bool shares_barriers = !S::resident_b && !is_patch;

  /// With so short a K loop memory is the limit, and the next tile's extras are asked for early.
  static constexpr bool looks_ahead = steps * taps_per_step <= 8;
  /// Whether a block takes all the tiles of some rows in turn, to sum over them for a chained product.
  static constexpr bool takes_whole_rows = S::next_b_bytes != 0 && n_tiles > 1;

  /// With split-K, each warp's fragments are dealt out to the blocks as partial sums of a kilobyte.
  static constexpr int partial_sums = tile_m * S::tile_n / 256;
  static constexpr int partial_sums_per_block = (partial_sums + S::split_k - 1) / S::split_k;
  static constexpr int reduction_bytes = S::split_k > 1 ? S::split_k* partial_sums_per_block * 1024 : 0;
  /// Each consumer warp has its own copy of a tile's scales, so that it waits for no other.
  static constexpr int scale_bytes_per_warp = Base::splits_terms ? S::tile_n * 16 : S::is_quantised ? S::tile_n * 8 : 0;
  static constexpr int prologue_bytes_per_k_block = S::prologue_constants * Base::k_block * 4;

  static_assert(S::tile_n % 32 == 0 && S::tile_n <= 256, "a wgmma has up to 256 columns");
  static_assert(!ping_pong || S::consumers == 2, "two warpgroups take turns");
  static_assert(S::multicast == 1 || (S::multicast == 2 && S::split_k == 1 && !S::resident_b),
                "a pair of blocks shares a stream of B");
  static_assert(S::split_k == 1 || (!ping_pong && !S::pools && !Base::splits_terms && S::next_b_bytes == 0),
                "the blocks of a split have one tile between them");
  static_assert(!shares_barriers || S::a_stages == S::b_stages, "shared barriers guard a stage of each operand");
  static_assert(!is_patch || (S::stride_y * S::stride_x == 1 && S::shortcut_k_blocks == 0),
                "taps read a patch in place");
  static_assert(squares_x * squares_y * 64 == tile_m, "a patch is whole rows of squares");
  static_assert(!S::pools || is_patch, "a pool's window must lie within one warp");
  static_assert(!S::splits_operands || (!is_patch && !ping_pong), "one warpgroup splits while another multiplies");
  static_assert(!takes_whole_rows || (!ping_pong && !S::resident_b && S::mmas_m == 1), "a thread keeps its rows");
  static_assert(!S::folds_taps, "TMA loads one tap at a time");
};

/// A block's shared memory, by address, in the order that it lies in. `fit_memory` on the host adds up the same.
template <class Config>
struct SharedStorage {
  typename Config::APipeline a;
  typename Config::BPipeline b;
  u32 next_b, reduction_buffer, scales, prologue_table, reduction_barrier, next_barrier;

  DEVICE explicit SharedStorage(u32 start) : a{start}, b{start + Config::APipeline::BYTES} {
    next_b = b.memory + Config::BPipeline::BYTES;
    reduction_buffer = next_b + Config::next_b_bytes;
    scales = reduction_buffer + Config::reduction_bytes;
    prologue_table = scales + Config::consumers * 4 * Config::scale_bytes_per_warp;
    a.barriers = prologue_table + Config::k_blocks * Config::prologue_bytes_per_k_block;
    b.barriers = a.barriers + (Config::shares_barriers ? 0 : Config::APipeline::BARRIER_BYTES);
    reduction_barrier = b.barriers + Config::BPipeline::BARRIER_BYTES;
    next_barrier = reduction_barrier + 8;
  }

  /// For one warp. Each consumer warp of a tile releases a stage once.
  DEVICE void init_barriers(int lane) const {
    constexpr int readers = Config::consumers_per_tile * 4;
    if (!Config::shares_barriers) a.init(lane, 1, readers);
    b.init(lane, Config::shares_barriers ? 2 : 1, readers * Config::multicast);
    if (Config::split_k > 1 && lane == 0) barrier_init(reduction_barrier, 1);
    if (Config::next_b_bytes != 0 && lane == 0) barrier_init(next_barrier, 1);
    publish_barriers();
  }
};
