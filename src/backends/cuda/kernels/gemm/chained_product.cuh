// A 1x1 convolution of a tile's results, which go into its MMAs from the registers that they were stored from. Its
// settings are `Config::Next`, and its B stays in shared memory.
//
// A thread's upper and lower fragments are its share of A for two slices of K, if B has its channels in that order;
// see `in_order_of_fragments` in gemm/packing.cpp.
#pragma once

#include "gemm/accumulators.cuh"
#include "gemm/epilogue.cuh"
#include "gemm/hopper_config.cuh"

template <class Config, bool = Config::next_b_bytes != 0>
class ChainedProduct {};

template <class Config>
class ChainedProduct<Config, true> {
 public:
  using Next = GemmConfig<typename Config::Next>;
  using Fragment = typename Epilogue<Config>::OutputIo::Fragment;

  /// Takes the fragment with this number among those of one MMA.
  DEVICE void add(int number, const Fragment& fragment) {
    static_assert(sizeof(Fragment) == 16 && Config::n % Config::tile_n == 0, "tiles and fragments are whole");
#pragma unroll
    for (int i = 0; i < 4; ++i) a_[number / 2 * 2 + i / 2][i % 2 * 2 + number % 2] = fragment.words[i];
  }

  /// Once it has them all, of tile number `n_tile` along N. `pixels` are this thread's upper and lower rows.
  DEVICE void multiply(const GemmParams& params, const SharedStorage<Config>& storage, const Pixel (&pixels)[2],
                       u32 n_tile, int lane) {
    if (n_tile == 0) sums_.start(params.next_weights, Results::first_column(0, lane), true, [](int, int) { return 0; });
    barrier_wait(storage.next_barrier, 0);
    const u32 b = descriptor_address(storage.next_b) + place_of(n_tile * slices);
    fence_registers(a_);
    fence_registers(sums_.at);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < slices; ++i)
      Next::Wgmma::issue(sums_.at[0], a_[i], b + place_of(i), descriptor_layout(Next::k_block_bytes));
    wgmma_commit();
    wgmma_wait<0>();
    fence_registers(sums_.at);
    if (n_tile == Config::n_tiles - 1) store(params, pixels, lane);
  }

 private:
  using Results = Accumulators<Next, 1, Next::n>;
  /// Along K: those of a tile, and those of a block of B.
  static constexpr int slices = Config::tile_n * sizeof(typename Next::A) / 32, block_slices = Next::k_block_bytes / 32;

  /// Where a slice of B starts, as a descriptor counts.
  static DEVICE u32 place_of(u32 slice) {
    return slice / block_slices * (Next::n * Next::k_block_bytes / 16) + slice % block_slices * 2;
  }

  DEVICE void store(const GemmParams& params, const Pixel (&pixels)[2], int lane) const {
    const ScaleReader<Next> scales((const ColumnScales*)params.next_weights.scales, params.next_weights, lane);
    const auto reals = sums_.dequantised(scales, sums_);
    const Epilogue<Next> places = {params.epilogue};
#pragma unroll
    for (int i = 0; i < Results::fragments; ++i) {
      float values[Next::fragment_width];
      reals.take(i, values);
#pragma unroll
      for (float& value : values) value = unrounded(Next::activation(value));
      const int column = Results::first_column(0, lane) + Results::fragment_offset(i);
      Epilogue<Next>::OutputIo::store(params.next_output, places.locate(pixels[i % 2], column), values);
    }
  }

  u32 a_[slices][4];
  Results sums_;
};
