// The GEMM for every GPU: a block for each tile, whose warps all load a multistage pipeline and all multiply.
// config.cuh explains the Settings.
#include "gemm/copy_loader.cuh"
#include "gemm/non_finite.cuh"
#include "gemm/warp_config.cuh"
#include "gemm/warp_mma.cuh"

/// `multiply` is given each step and its stage in turn.
template <class Config, class Multiply>
DEVICE void main_loop(CopyLoader<Config>& loader, const ActivationParams& input, char* shared, Multiply multiply) {
  constexpr int steps = Config::steps, stages = Config::pipeline_stages;
  const auto load = [&](int step) {
    loader.load_b(step);
    loader.load_a(input, step);
  };
#if __CUDA_ARCH__ >= 800
  if (Config::waits_for_b) wait_for_previous();
  for (int step = 0; step < stages - 1 && step < steps; ++step) loader.load_b(step);
  wait_for_previous();
  for (int step = 0; step < stages - 1; ++step) {
    if (step < steps) loader.load_a(input, step);
    commit_copies();
  }
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    if (step + stages - 1 < steps) load(step + stages - 1);
    commit_copies();
    multiply(step, shared + step % stages * Config::stage_bytes);
  }
#else
  load(0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    loader.store_held(step);
    __syncthreads();
    if (step + 1 < steps) load(step + 1);
    multiply(step, shared + step % stages * Config::stage_bytes);
  }
#endif
}

/// Adds the partial sums of the warps along K into the first's, in a fixed order.
template <class Config>
DEVICE void reduce_along_k(WarpAccumulators<Config>& accumulators, char* shared, int k_warp) {
  constexpr int sharers = Config::threads / Config::warps_k, per_mma = Config::warp_n / 2;
  constexpr int count = Config::mmas_m * per_mma;
  auto* own = (typename Config::Accumulator*)shared + threadIdx.x % sharers;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if (k_warp > 0) own[((k_warp - 1) * count + i) * sharers] = accumulators.at[i / per_mma][i % per_mma];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < (Config::warps_k - 1) * count; ++i) {
    if (k_warp == 0) accumulators.at[i % count / per_mma][i % per_mma] += own[i * sharers];
  }
}

/// `row` and `column` are this thread's first.
template <class Config, class Results>
DEVICE void store_tile(const Results& accumulators, const GemmParams& params, u32 row, int column) {
  constexpr int fragments = Results::fragments_per_mma;
  static_assert(Results::fragments <= 32, "a word has a bit for each fragment");
  Epilogue<Config> epilogue = {params.epilogue};
  epilogue.load_uniforms();
  u32 spoilt = 0;
#pragma unroll
  for (int mma = 0; mma < Config::mmas_m; ++mma) {
    const Pixel pixels[2] = {epilogue.pixel_of_row(row + mma * 16), epilogue.pixel_of_row(row + mma * 16 + 8)};
    typename Epilogue<Config>::Extras extras[fragments];
#pragma unroll
    for (int i = 0; i < fragments; ++i)
      extras[i] = epilogue.load_extras(epilogue.locate(pixels[i % 2], column + Results::fragment_offset(i)));
#pragma unroll
    for (int i = 0; i < fragments; ++i) {
      float values[Config::fragment_width];
      accumulators.take(mma * fragments + i, values);
      Coordinates at = epilogue.locate(pixels[i % 2], column + Results::fragment_offset(i));
      if (NonFinite<Config>::spoils(values[0])) {
        spoilt |= 1u << (mma * fragments + i);
        at.count = 0;
      }
      epilogue.finish(at, values, extras[i]);
    }
  }
#pragma unroll 1
  for (; spoilt != 0; spoilt &= spoilt - 1) {
    const int i = __ffs(spoilt) - 1;
    NonFinite<Config>::finish(params, epilogue, epilogue.pixel_of_row(row + i / fragments * 16 + i % 2 * 8),
                              column + Results::fragment_offset(i));
  }
}

template <class Config>
DEVICE void gemm(const GemmParams& params) {
  extern __shared__ __align__(128) char shared[];
  let_next_start();
  const u32 tile = params.scheduler.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const u32 tile_row = tile / Config::n_tiles * Config::tile_m, tile_column = tile % Config::n_tiles * Config::tile_n;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, k_warp = warp / (Config::warps_m * Config::warps_n);
  const int warp_row = warp / Config::warps_n % Config::warps_m * Config::mmas_m * 16;
  const int warp_column = warp % Config::warps_n * Config::warp_n;
  const int column = WarpAccumulators<Config>::first_column(tile_column + warp_column, lane);

  CopyLoader<Config> loader(shared, params, tile_row, tile_column);
  WarpAccumulators<Config> accumulators;
  const u32 row = tile_row + warp_row + lane / 4;
  accumulators.start(params.weights, column, k_warp == 0, [&](int mma, int half) {
    const Pixel pixel = split_row(params.epilogue, row + mma * 16 + half * 8);
    return border_class<Config>(params.a, pixel.y, pixel.x);
  });
  const auto* scales = (const ColumnScales*)params.weights.scales + (tile_column + warp_column) / 2;
  if (Config::is_quantised && lane < Config::warp_n / 4)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(scales + 2 * lane));
  WarpAccumulators<Config> shortcut;
  shortcut.clear();
  main_loop(loader, params.a, shared, [&](int step, const char* stage) {
    if (Config::splits_terms && step >= Config::main_steps) {
      WarpMma<Config>::run(shortcut, stage, warp_row, warp_column, k_warp, lane);
    } else {
      WarpMma<Config>::run(accumulators, stage, warp_row, warp_column, k_warp, lane);
    }
  });
  if (Config::warps_k > 1) reduce_along_k<Config>(accumulators, shared, k_warp);
  if (k_warp > 0) return;
  store_tile<Config>(accumulators.dequantised(ScaleReader<Config>(scales, params.weights, lane), shortcut), params, row,
                     column);
}

typedef WarpConfig<Settings> Chosen;

extern "C" __global__ void __launch_bounds__(Chosen::threads, Chosen::blocks_per_sm) run(const GemmParams params) {
  gemm<Chosen>(params);
}
