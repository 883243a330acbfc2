// The K loop of warp_kernel.cuh, over the steps [first, last).
#pragma once

#include "gemm/copy_loader.cuh"
#include "gemm/warp_mma.cuh"

template <class Config>
struct MainLoop {
  typedef WarpAccumulators<Config> Results;
  static constexpr int stages = Config::pipeline_stages;

  const GemmParams& params;
  CopyLoader<Config> loader;
  u32 first, last;

#if __CUDA_ARCH__ >= 800
  /// Fills the pipeline. B seldom depends on the previous kernel, so it is asked for while that one still runs.
  DEVICE void start() {
    constexpr int ahead = Config::uses_tensor_cores && !Config::splits_operands ? stages : stages - 1;
    if (Config::waits_for_b) wait_for_previous();
    loader.load_b(first);
    wait_for_previous();
#pragma unroll 1
    for (u32 step = first; step < first + ahead; ++step) {
      if (step > first && step < last) loader.load_b(step);
      if (step < last) loader.load_a(params, step);
      commit_copies();
    }
  }

  template <class Mma>
  DEVICE void run(const Mma& mma, Results& accumulators, Results& shortcut) {
#pragma unroll 1
    for (u32 step = first; step < last; ++step) {
      next_stage(step + stages - 1);
      is_shortcut(step) ? mma.run(shortcut, step) : mma.run(accumulators, step);
    }
  }

  /// Each slice's fragments are read while the slice before is multiplied. So the barrier comes before a step's last
  /// MMAs, which hide it, and the step's own stage can be filled again at once.
  DEVICE void run(const WarpMma<Config, Arithmetic::mma_sync>& mma, Results& accumulators, Results& shortcut) {
    typedef WarpMma<Config, Arithmetic::mma_sync> Mma;
    typename Mma::Fragments current, next;
    wait_for_copies<stages - 1>();
    __syncthreads();
    mma.load(next, first, 0);
#pragma unroll 1
    for (u32 step = first; step < last; ++step) {
#pragma unroll
      for (int slice = 0; slice < Mma::slices; ++slice) {
        current = next;
        if (slice + 1 < Mma::slices) {
          mma.load(next, step, slice + 1);
        } else if (Config::steps > 1) {
          wait_for_copies<stages - 2>();
          __syncthreads();
          // After the last step this reads a stale stage, and nothing uses it.
          mma.load(next, step + 1, 0);
          if (Config::steps > stages) refill(step + stages);
          commit_copies();
        }
        is_shortcut(step) ? Mma::multiply(shortcut, current) : Mma::multiply(accumulators, current);
      }
    }
  }

 private:
  DEVICE void refill(u32 step) {
    loader.load_b(step, step < last);
    loader.load_a(params, step, step < last);
  }

  DEVICE void next_stage(u32 step_to_load) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    refill(step_to_load);
    commit_copies();
  }
#else
  DEVICE void start() {
    loader.load_b(first);
    loader.load_a(params, first);
  }

  DEVICE void run(const WarpMma<Config>& mma, Results& accumulators, Results& shortcut) {
#pragma unroll 1
    for (u32 step = first; step < last; ++step) {
      loader.store_held(step);
      __syncthreads();
      if (step + 1 < last) {
        loader.load_b(step + 1);
        loader.load_a(params, step + 1);
      }
      is_shortcut(step) ? mma.run(shortcut, step) : mma.run(accumulators, step);
    }
  }

 private:
#endif

  static DEVICE bool is_shortcut(u32 step) { return Config::splits_terms && step >= Config::main_steps; }
};
