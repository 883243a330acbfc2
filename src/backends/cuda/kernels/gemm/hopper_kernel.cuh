// The GEMM on Hopper: persistent and warp-specialised. Two producer warps fill the pipelines of A and B, and the
// consumer warpgroups multiply with wgmma and run the epilogue. config.cuh explains the Settings.
#include "gemm/tma_loader.cuh"
#include "gemm/warpgroup_epilogue.cuh"
#include "gemm/warpgroup_mma.cuh"

template <class Config>
DEVICE void consume(const GemmParams& params, const SharedStorage<Config>& storage,
                    const TileScheduler<Config>& scheduler, int warp, int lane) {
  const int warpgroup = warp / 4, first_mma = Config::ping_pong ? 0 : warpgroup * Config::mmas_m;
  WarpgroupMma<Config> mma(storage, scheduler, first_mma, lane);
  WarpgroupEpilogue<Config> epilogue(params, {storage, scheduler.rank, warp, lane}, first_mma);
  for (u32 turn = Config::ping_pong ? warpgroup : 0;; turn += Config::ping_pong ? Config::consumers : 1) {
    const u32 index = scheduler.index_of(turn);
    if (index >= scheduler.tiles) break;
    const Tile tile = scheduler.tile(index);
    epilogue.begin(tile, mma.accumulators);
    if constexpr (Epilogue<Config>::has_extras) mma.accumulators.await_start();
    if constexpr (Config::resident_b) storage.b.consumer_wait();
    wait_for_previous();
    epilogue.prefetch(tile, mma.accumulators);

    // The warpgroups must reach the pipelines in order, as a barrier's parity tells only one round from the next.
    if (Config::ping_pong && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
    __syncwarp();
    mma.issue(turn);
    if (Config::ping_pong && index + scheduler.stride < scheduler.tiles)
      asm volatile("bar.arrive %0, 256;" ::"r"(1 + (warpgroup + 1) % Config::consumers) : "memory");
    epilogue.ask_for_constants(tile);
    mma.finish();
    const u32 next = scheduler.index_of(turn + (Config::ping_pong ? Config::consumers : 1));
    if constexpr (Config::looks_ahead && Epilogue<Config>::has_extras) {
      if (next < scheduler.tiles) epilogue.ask_for_extras_of(scheduler.tile(next));
    }
    const u32 spoilt = epilogue.store(mma.accumulators, mma.shortcut);
    if constexpr (Config::spreads_nans) {
      if (__any_sync(~0u, spoilt != 0)) epilogue.store_non_finite(spoilt, scheduler.tile(index));
    }
  }
  // The other block still signals this one's barriers.
  if constexpr (Config::multicast > 1) cluster_sync();
}

template <class Config>
DEVICE void gemm(const TensorMap& input, const TensorMap& shortcut, const GemmParams& params,
                 const Span& next_weights) {
  extern __shared__ __align__(1024) char shared[];
  let_next_start();
  // The shuffle shows ptxas that a warp's role is uniform; otherwise it serialises wgmma.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  // This shuffle keeps the address in a register, where it would be read from a slow special one at every use.
  const SharedStorage<Config> storage(__shfl_sync(~0u, (u32)__cvta_generic_to_shared(shared), 0));
  const TileScheduler<Config> scheduler(params.scheduler);

  if (warp == 0) storage.init_barriers(lane);
  if constexpr (Config::has_prologue) {
    Prologue<Config>::load_table(shared + (storage.prologue_table - storage.a.memory), params.weights.channel_table,
                                 scheduler.first_step, scheduler.last_step);
  }
  __syncthreads();
  if (Config::split_k > 1 && threadIdx.x == 0) SplitK<Config>::expect_partial_sums(storage, scheduler.rank);
  if constexpr (Config::cluster > 1) cluster_sync();

  if (warp >= Config::consumers * 4) {
    if constexpr (Config::consumer_registers != 0)
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Config::consumers == 3 ? 32 : 40));
    const TmaLoader<Config> loader = {params, storage, scheduler};
    if (warp == Config::consumers * 4 && lane == 0) loader.load_a(input, shortcut);
    if (warp == Config::consumers * 4 + 1) loader.load_b(next_weights, lane);
  } else {
    if constexpr (Config::consumer_registers != 0)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Config::consumer_registers));
    consume(params, storage, scheduler, warp, lane);
  }
}

using Chosen = HopperConfig<Settings>;

// The host defines CLUSTER_DIMS, as the attribute has to be absent where there is no cluster.
extern "C" __global__ void __launch_bounds__(Chosen::threads, Chosen::blocks_per_sm) CLUSTER_DIMS
    run(const __grid_constant__ TensorMap input, const __grid_constant__ TensorMap shortcut,
        const __grid_constant__ GemmParams params, const Span next_weights) {
  gemm<Chosen>(input, shortcut, params, next_weights);
}
