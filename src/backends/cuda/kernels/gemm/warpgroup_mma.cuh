// A consumer warpgroup's main loop. A stage is released once the MMAs after its own have been issued.
#pragma once

#include "gemm/accumulators.cuh"
#include "gemm/hopper_config.cuh"
#include "gemm/prologue.cuh"
#include "gemm/split_operands.cuh"
#include "gemm/tile_scheduler.cuh"

template <class Config>
class WarpgroupMma {
 public:
  using Results = Accumulators<Config, Config::mmas_m, Config::tile_n>;
  /// The second is used only if the terms are split.
  Results accumulators, shortcut;

  /// `first_mma` is the first of the tile's MMAs along M that are this warpgroup's.
  DEVICE WarpgroupMma(const SharedStorage<Config>& storage, const TileScheduler<Config>& scheduler, int first_mma,
                      int lane)
      : storage_(storage),
        scheduler_(scheduler),
        first_mma_(first_mma),
        lane_(lane),
        a_(storage.a),
        b_(storage.b),
        a_descriptor_(descriptor_address(storage.a.memory + first_row(first_mma) * row_bytes)),
        b_descriptor_(descriptor_address(storage.b.memory)) {}

  /// Issues all the MMAs of the block's tile number `turn`.
  DEVICE void issue(u32 turn) {
    constexpr int whole = Config::k_slices, last_k_block = Config::main_steps - Config::steps_per_k_block;
    const u32 earlier_steps = turn * (scheduler_.last_step - scheduler_.first_step);
    a_.seek(earlier_steps);
    b_.seek(Config::resident_b ? 0 : earlier_steps * Config::taps_per_step);
    held_a_ = held_b_ = 0;
    if constexpr (Config::splits_terms) shortcut.clear();
    if constexpr (!Config::splits_operands) fence();
    if constexpr (Config::last_k_slices == whole) {
      run_steps<whole>(accumulators, 0, Config::splits_terms ? Config::main_steps : Config::steps);
    } else {
      if constexpr (Config::k_blocks > 1) run_steps<whole>(accumulators, 0, last_k_block);
      run_steps<Config::last_k_slices>(accumulators, last_k_block, Config::main_steps);
    }
    if (Config::splits_terms || (Config::shortcut_k_blocks && Config::last_k_slices != whole))
      run_steps<whole>(Config::splits_terms ? shortcut : accumulators, Config::main_steps, Config::steps);
  }

  DEVICE void finish() {
    if constexpr (Config::splits_operands) return;
    wgmma_drain();
    fence();
    release();
  }

 private:
  static constexpr int row_bytes = Config::k_block_bytes;

  /// Within a stage of A.
  static DEVICE int first_row(int mma) {
    return Config::is_patch ? (mma / Config::squares_x * Config::patch_width + mma % Config::squares_x) * 8 : mma * 64;
  }

  DEVICE void fence() {
    fence_registers(accumulators.at);
    if constexpr (Config::splits_terms) fence_registers(shortcut.at);
  }

  DEVICE void release() {
    if (!Config::shares_barriers && held_a_ != 0 && lane_ == 0) barrier_arrive(held_a_);
    if (!Config::resident_b && held_b_ != 0 && lane_ < Config::multicast)
      Config::multicast > 1 ? barrier_arrive_in(held_b_, lane_) : barrier_arrive(held_b_);
    held_a_ = 0;
  }

  DEVICE void commit_and_release_previous() {
    wgmma_commit();
    wgmma_wait<1>();
    release();
  }

  using Sums = typename Config::Accumulator[Config::tile_n / 2];

  static DEVICE void multiply(Sums& d, u32 a, u32 b, int mma, int slice, bool accumulates) {
    Config::Wgmma::issue(d, a + first_row(mma) * (row_bytes / 16) + 2 * slice,
                         descriptor_layout(row_bytes, Config::is_patch ? Config::patch_width : 8), b + 2 * slice,
                         descriptor_layout(row_bytes), accumulates);
  }

  /// While one warpgroup adds, the others have the tensor cores.
  template <int slices>
  static DEVICE void run_promoting(Results& d, u32 a, u32 b) {
    constexpr int run = Config::promoted_slices, runs = (slices + run - 1) / run;
    Sums partial[1];
#pragma unroll
    for (int i = 0; i < runs * Config::mmas_m; ++i) {
      const int first = i / Config::mmas_m * run, mma = i % Config::mmas_m;
      fence_registers(partial);
      wgmma_fence();
#pragma unroll
      for (int slice = first; slice < first + run && slice < slices; ++slice)
        multiply(partial[0], a, b, mma, slice, slice > first);
      wgmma_commit();
      wgmma_wait<0>();
      fence_registers(partial);
#pragma unroll
      for (int j = 0; j < Config::tile_n / 2; ++j) d.at[mma][j] += partial[0][j];
    }
  }

  /// One tap's MMAs, on the first `slices` x 32 bytes of each row.
  template <int slices>
  DEVICE void run_tap(Results& d, u32 a) {
    if constexpr (!Config::resident_b) {
      b_.consumer_wait();
      wgmma_fence();
    }
    const u32 b = b_descriptor_ + b_.slot * (Config::b_bytes / 16);
    if constexpr (Config::promoted_slices > 0) {
      run_promoting<slices>(d, a, b);
    } else {
#pragma unroll
      for (int i = 0; i < slices * Config::mmas_m; ++i)
        multiply(d.at[i % Config::mmas_m], a, b, i % Config::mmas_m, i / Config::mmas_m, true);
    }
    if constexpr (Config::resident_b) {
      ++b_.slot;
    } else {
      commit_and_release_previous();
      held_b_ = b_.empty();
      b_.advance();
    }
  }

  /// A step with split operands, on the first `slices` x 16 floats of the rows at `a`. It waits for its own MMAs, so
  /// other warpgroups must keep the tensor cores busy.
  template <int slices>
  DEVICE void run_split_step(Results& d, u32 a) {
    // Unswizzled, the halves of a slice are neighbouring core matrices.
    const u32 b = b_descriptor_ + b_.slot * (Config::b_bytes / 16) + ((core_matrix_bytes / 16 - 1) << 16);
    a += (threadIdx.x % 128 / 32 * 16 + lane_ % 16) * row_bytes + (lane_ / 16 ^ lane_ % 8) * 16;
    if constexpr (!Config::resident_b) b_.consumer_wait();
#pragma unroll
    for (int mma = 0; mma < Config::mmas_m; ++mma) {
      SplitFragment fragments[slices];
      float sums[1][Config::tile_n / 2];
      const auto multiply = [&](int slice, int a_part, int b_part, bool accumulates) {
        Config::Wgmma::issue(sums[0], fragments[slice].parts[a_part],
                             b + (b_part * part_bytes + 2 * slice * core_matrix_bytes) / 16, split_group_bytes / 16,
                             accumulates);
      };
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        fragments[slice].load((a + first_row(mma) * row_bytes) ^ slice * 64);
        fence_registers(fragments[slice].parts);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < small_products; ++i) multiply(slice, a_part_of(i), b_part_of(i), slice + i > 0);
      }
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) multiply(slice, high_part, high_part, true);
      wgmma_commit();
      wgmma_wait<0>();
      fence_registers(sums);
      if (mma == Config::mmas_m - 1) {
        held_a_ = a_.empty();
        held_b_ = b_.empty();
        release();
      }
#pragma unroll
      for (int i = 0; i < Config::tile_n / 2; ++i) d.at[mma][i] = fmaf(sums[0][i], split_unscale, d.at[mma][i]);
    }
    Config::resident_b ? (void)++b_.slot : b_.advance();
  }

  /// Runs those of the steps [first, last) that are this block's.
  template <int slices>
  DEVICE void run_steps(Results& d, u32 first, u32 last) {
#pragma unroll 1
    for (u32 step = max(first, scheduler_.first_step); step < min(last, scheduler_.last_step); ++step) {
      if constexpr (!Config::shares_barriers) a_.consumer_wait();
      const u32 slot = Config::shares_barriers ? b_.slot : a_.slot;
      if constexpr (Config::has_prologue) {
        if constexpr (Config::shares_barriers) b_.consumer_wait();
        Prologue<Config>::apply(a_.memory + slot * Config::a_stage_bytes + first_row(first_mma_) * row_bytes,
                                storage_.prologue_table, step);
      }
      if constexpr (Config::splits_operands) {
        run_split_step<slices>(d, a_.memory + slot * Config::a_stage_bytes + first_row(first_mma_) * row_bytes);
      } else {
        run_taps<slices>(d, a_descriptor_ + slot * (Config::a_stage_bytes / 16));
      }
      a_.advance();
    }
  }

  template <int slices>
  DEVICE void run_taps(Results& d, u32 a) {
    constexpr int taps_y = Config::is_patch ? Config::taps_y : 1, taps_x = Config::is_patch ? Config::taps_x : 1;
    // Unrolled, this loop has its descriptors worked out ahead, and they overflow the registers.
#pragma unroll 1
    for (int y = 0; y < taps_y; ++y, a += Config::dilation_y * Config::patch_width * row_bytes / 16) {
      if constexpr (Config::resident_b) wgmma_fence();
#pragma unroll
      for (int x = 0; x < taps_x; ++x) run_tap<slices>(d, a + x * Config::dilation_x * row_bytes / 16);
    }
    if constexpr (Config::resident_b) commit_and_release_previous();
    held_a_ = a_.empty();
  }

  const SharedStorage<Config>& storage_;
  const TileScheduler<Config>& scheduler_;
  int first_mma_, lane_;
  typename Config::APipeline a_;
  typename Config::BPipeline b_;
  u32 a_descriptor_, b_descriptor_;
  /// The "empty" barriers of the stages that are still being read, or 0.
  u32 held_a_ = 0, held_b_ = 0;
};
