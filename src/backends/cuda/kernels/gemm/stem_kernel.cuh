// The GEMM for a network's first convolution: up to four channels, in any layout and type, on the tensor cores. Its
// persistent blocks keep all of B in shared memory. config.cuh explains the Settings.
#include "gemm/stem_parts.cuh"

template <class Config>
struct StemEpilogue {
  typedef Packet<typename Config::Pooled, 8> Staged;
  typedef PacketMaximum<typename Config::Pooled, 8> Most;
  typedef Vector<u32, sizeof(Staged) / 4> Words;
  /// This pitch, in fragments, keeps two neighbouring pixels on different banks.
  static constexpr int pitch = Config::n / 8 + (Config::n % 64 == 0 ? 4 : 0);
  static constexpr int staged_fragments = Config::pool_y ? Config::results * pitch : 0;

  const StemParams& params;
  Epilogue<Config> epilogue;
  Words* staged;

  /// Stores one fragment of the thread's row number `row`, or leaves it for pooling.
  DEVICE void finish(float (&values)[8], int row, int column, const StemTile& tile) const {
    const StemRows<Config> rows;
    const u32 y = tile.top + rows.y(row), x = tile.left + rows.x(row);
    const bool exists = rows.exists(row) && y < params.epilogue.height.value && x < params.epilogue.width.value;
    const Coordinates at = epilogue.locate({tile.image, y, x, exists, (u32)tile.z}, column);
    if (!Config::pool_y) return epilogue.finish(at, values, epilogue.load_extras(at));
    epilogue.apply(values, epilogue.load_extras(at));
    const Words lowest = bit_cast<Words>(filled<typename Config::Pooled, 8>(-maths::infinity()));
    Words words = bit_cast<Words>(Staged::nearest(values));
#pragma unroll
    for (int i = 0; i < sizeof(Words) / 4; ++i) words.at[i] = exists ? words.at[i] : lowest.at[i];
    if (rows.exists(row)) staged[rows.number(row) * pitch + column / 8] = words;
  }

  DEVICE void store_maxima(const StemTile& tile) const {
    constexpr u32 fragments = Config::n / 8, across = Config::outputs_x, pool_x = Config::pool_x;
    for (u32 index = threadIdx.x; index < Config::outputs_y * across * fragments; index += Config::threads) {
      const u32 fragment = index % fragments, x = index / fragments % across, y = index / fragments / across;
      const Words* window = staged + (y * Config::tile_x + x) * Config::pool_stride * pitch + fragment;
      Most most = read(window);
#pragma unroll
      for (int i = 1; i < Config::pool_y * pool_x; ++i)
        most.add(read(window + (i / pool_x * Config::tile_x + i % pool_x) * pitch));
      const Pixel pixel = {tile.image, tile.y + y, tile.x + x,
                           tile.y + y < params.pooled_height && tile.x + x < params.pooled_width};
      Epilogue<Config>::OutputIo::store(params.epilogue.outputs[0], epilogue.locate(pixel, fragment * 8),
                                        most.result());
    }
  }

 private:
  static DEVICE Most read(const Words* source) {
    const Words words = *source;
    return Most::of(bit_cast<Staged>(words));
  }
};

/// All the columns of this thread's rows.
template <class Config>
DEVICE void multiply_tile(const StemEpilogue<Config>& epilogue, const StemTile& tile,
                          const typename Config::Cell* patch, const int* windows, const uint4* b) {
  typedef StemMma<Config> Mma;
  typedef typename Mma::Results Results;
  const WeightParams& weights = epilogue.params.weights;
#pragma unroll 1
  for (int first = 0; first < Config::n; first += Config::tile_n) {
    const int column = Results::first_column(first, threadIdx.x % 32);
    const ScaleReader<Config> scales((const ColumnScales*)weights.scales + first / 2, weights, threadIdx.x % 32);
#pragma unroll
    for (int first_mma = 0; first_mma < Config::mmas_m; first_mma += Mma::mmas) {
      Results accumulators;
      accumulators.start(weights, column, true, [](int, int) { return 0; });
      Mma::run(accumulators, patch, windows + 2 * first_mma, b + first * 2);
      const auto reals = accumulators.dequantised(scales, accumulators);
#pragma unroll
      for (int i = 0; i < Results::fragments; ++i) {
        const int line = i % (Mma::mmas * 2),
                  fragment = line / 2 * Results::fragments_per_mma + i / (Mma::mmas * 2) * 2 + line % 2;
        float values[8];
        reals.take(fragment, values);
        epilogue.finish(values, first_mma * 2 + line, column + Results::fragment_offset(fragment), tile);
      }
    }
  }
}

template <class Config>
DEVICE void gemm(const StemParams& params) {
  extern __shared__ __align__(128) uint4 b[];
  typedef StemEpilogue<Config> Ending;
  Ending epilogue = {params, {params.epilogue}, (typename Ending::Words*)(b + Config::b_vectors)};
  auto* patch = (typename Config::Cell*)(epilogue.staged + Ending::staged_fragments);
  let_next_start();
  int windows[Config::mmas_m * 2];
#pragma unroll
  for (int i = 0; i < Config::mmas_m * 2; ++i) windows[i] = StemRows<Config>().window(i);
  // This is a network's first kernel, with nothing to wait for, so A is asked for before B.
  wait_for_previous();
  epilogue.epilogue.load_uniforms();
  PatchLoader<Config> loader(params.weights);
  loader.load(params.input, stem_tile<Config>(blockIdx.x, params));
#pragma unroll 8
  for (int i = threadIdx.x; i < Config::b_vectors; i += Config::threads)
    b[i] = __ldg((const uint4*)params.weights.b + i);
  StemMma<Config>::publish_b();

  const u32 tiles = params.scheduler.m_tiles;
  for (u32 index = blockIdx.x; index < tiles; index += gridDim.x) {
    const StemTile tile = stem_tile<Config>(index, params);
    loader.store(patch);
    __syncthreads();
    if (index + gridDim.x < tiles) loader.load(params.input, stem_tile<Config>(index + gridDim.x, params));
    multiply_tile(epilogue, tile, patch, windows, b);
    __syncthreads();
    if (Config::pool_y) epilogue.store_maxima(tile);
  }
}

typedef StemConfig<Settings> Chosen;

extern "C" __global__ void __launch_bounds__(Chosen::threads, Chosen::blocks_per_sm) run(const StemParams params) {
  gemm<Chosen>(params);
}
