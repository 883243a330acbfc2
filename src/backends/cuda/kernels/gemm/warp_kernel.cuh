// The GEMM for every GPU: a block for each tile, whose warps all load a multistage pipeline and all multiply.
// config.cuh explains the Settings.
#include "gemm/grid_split_k.cuh"
#include "gemm/non_finite.cuh"
#include "gemm/row_norms.cuh"
#include "gemm/warp_config.cuh"
#include "gemm/warp_main_loop.cuh"

/// The whole grid brings `span` into L2.
template <class Config>
DEVICE void prefetch_with_grid(const Span& span) {
  constexpr u32 piece = 64;
  const u32 thread = (blockIdx.y * gridDim.x + blockIdx.x) * Config::threads + threadIdx.x;
  const u64 stride = (u64)gridDim.x * gridDim.y * Config::threads * piece;
  // A small grid would take longer over it than the next kernel saves.
  constexpr int most_turns = 8;
#pragma unroll 1
  for (u64 first = (u64)thread * piece; first < min((u64)span.bytes, most_turns * stride); first += stride)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(span.data + first));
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
template <class Config, class Results, class Norms>
DEVICE void store_tile(const Results& accumulators, const Norms& norms, const GemmParams& params, u32 row, int column) {
  constexpr int fragments = Results::fragments_per_mma, count = Results::fragments;
  static_assert(count <= 32, "a word has a bit for each fragment");
  Epilogue<Config> epilogue = {params.epilogue};
  epilogue.load_uniforms();
  u32 spoilt = 0;
  Pixel pixels[Config::mmas_m * 2];
#pragma unroll
  for (int i = 0; i < Config::mmas_m * 2; ++i) pixels[i] = epilogue.pixel_of_row(row + i * 8);
  const auto locate = [&](int i) {
    return epilogue.locate(pixels[i / fragments * 2 + i % 2], column + Results::fragment_offset(i));
  };
  // A load cannot pass a store, which may be to the same tensor. So the extras are asked for as far ahead as the
  // registers that the main loop has left allow.
  typedef typename Epilogue<Config>::Extras Extras;
  constexpr int fitting = 256 / sizeof(Extras), ahead = fitting < 1 ? 1 : fitting < count ? fitting : count;
  Extras extras[ahead];
#pragma unroll
  for (int i = 0; i < ahead; ++i) extras[i] = epilogue.load_extras(locate(i));
#pragma unroll
  for (int i = 0; i < count; ++i) {
    float values[Config::fragment_width];
    accumulators.take(i, values);
    Coordinates at = locate(i);
    if (NonFinite<Config>::spoils(values)) {
      spoilt |= 1u << i;
      at.count = 0;
    }
    norms.finish(params, epilogue, i / fragments * 2 + i % 2, at, values, extras[i % ahead]);
    if (i + ahead < count) extras[i % ahead] = epilogue.load_extras(locate(i + ahead));
  }
#pragma unroll 1
  for (; spoilt != 0; spoilt &= spoilt - 1) {
    const int i = __ffs(spoilt) - 1;
    NonFinite<Config>::finish(params, epilogue, epilogue.pixel_of_row(row + i / fragments * 16 + i % 2 * 8),
                              column + Results::fragment_offset(i));
  }
}

template <class Config>
DEVICE void gemm(const GemmParams& params, char* scratch, const Span& next_weights) {
  extern __shared__ __align__(128) char shared[];
  let_next_start();
  const u32 tile = params.scheduler.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const u32 tile_row = tile / Config::n_tiles * Config::tile_m, tile_column = tile % Config::n_tiles * Config::tile_n;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const WarpShare share = {shared, warp / Config::warps_n % Config::warps_m * Config::mmas_m * 16,
                           warp % Config::warps_n * Config::warp_n,
                           Config::warps_k > 1 ? warp / (Config::warps_m * Config::warps_n) : 0, lane};
  const int column = WarpAccumulators<Config>::first_column(tile_column + share.column, lane);
  const u32 row = tile_row + share.row + lane / 4;
  const auto* scales = (const ColumnScales*)params.weights.scales + (tile_column + share.column) / 2;

  GridSplitK<Config> split(scratch);
  MainLoop<Config> loop = {params,
                           {shared, params, tile_row, tile_column},
                           Config::splits_k ? split.first_step(blockIdx.y) : 0,
                           Config::splits_k ? split.first_step(blockIdx.y + 1) : Config::steps};
  loop.start();
  if (Config::splits_k) split.look_at_counter();
  if (Config::has_halo && warp == 0) ((u32*)(shared + Config::zeros_start))[lane] = 0;
  WarpAccumulators<Config> accumulators, shortcut;
  accumulators.start(params.weights, column, share.k_warp == 0 && loop.first == 0, [&](int mma, int half) {
    const Pixel pixel = split_row<Config>(params.epilogue, row + mma * 16 + half * 8);
    return border_class<Config>(params.a, pixel.y, pixel.x);
  });
  shortcut.clear();
  RowNorms<Config, Config::mmas_m, 16> norms;
  norms.start(params, row, accumulators);
  if (Config::is_quantised && lane < Config::warp_n / 4)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(scales + 2 * lane));
  prefetch_with_grid<Config>(next_weights);

  loop.run(WarpMma<Config>(share, params, tile_row), accumulators, shortcut);
  if (Config::warps_k > 1) reduce_along_k<Config>(accumulators, shared, share.k_warp);
  if ((Config::splits_k && !split.gather(accumulators)) || share.k_warp > 0) return;
  store_tile<Config>(accumulators.dequantised(ScaleReader<Config>(scales, params.weights, lane), shortcut), norms,
                     params, row, column);
}

typedef WarpConfig<Settings> Chosen;

extern "C" __global__ void __launch_bounds__(Chosen::threads, Chosen::blocks_per_sm)
    run(const GemmParams params, char* scratch, const Span next_weights) {
  gemm<Chosen>(params, scratch, next_weights);
}
