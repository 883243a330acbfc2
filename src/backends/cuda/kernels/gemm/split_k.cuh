// Adds up the partial sums of a cluster's blocks through distributed shared memory. Each fragment has an owner, which
// receives every block's part in its reduction buffer and adds them in the order of their ranks.
#pragma once

#include "gemm/hopper_config.cuh"

template <class Config>
struct SplitK {
  using Element = typename Config::Accumulator;
  static constexpr int blocks = Config::split_k, fragments = Config::mmas_m * Config::tile_n / 16;

  const SharedStorage<Config>& storage;
  u32 rank;
  int warp, lane;

  /// For one thread of each block, before the cluster first meets.
  static DEVICE void expect_partial_sums(const SharedStorage<Config>& storage, u32 rank) {
    barrier_expect(storage.reduction_barrier, (Config::partial_sums - rank + blocks - 1) / blocks * blocks * 1024);
  }

  DEVICE bool owns(int fragment) const { return blocks == 1 || number(fragment) % blocks == rank; }

  template <class Accumulators>
  DEVICE void exchange(const Accumulators& accumulators) const {
    static_assert(Accumulators::width == 8, "a warp's fragments make a kilobyte");
#pragma unroll
    for (int i = 0; i < fragments; ++i) {
      Element values[8];
      accumulators.take(i, values);
      const u32 owner = number(i) % blocks;
      const u32 target = in_block(slot(rank, i), owner), barrier = in_block(storage.reduction_barrier, owner);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Element* own = values + 4 * half;
        store_async(target + 512 * half, bit_cast<uint4>(Vector<Element, 4>{{own[0], own[1], own[2], own[3]}}),
                    barrier);
      }
    }
    barrier_wait(storage.reduction_barrier, 0);
  }

  DEVICE void reduce(int fragment, Element (&values)[8]) const {
#pragma unroll
    for (int i = 0; i < 2 * blocks; ++i) {
      const Vector<Element, 4> part = load_shared<Element>(slot(i / 2, fragment) + i % 2 * 512);
      Element* own = values + i % 2 * 4;
#pragma unroll
      for (int j = 0; j < 4; ++j) own[j] = i < 2 ? part.at[j] : own[j] + part.at[j];
    }
  }

 private:
  DEVICE u32 number(int fragment) const { return warp * fragments + fragment; }
  DEVICE u32 slot(u32 sender, int fragment) const {
    return storage.reduction_buffer + (sender * Config::partial_sums_per_block + number(fragment) / blocks) * 1024 +
           lane * 16;
  }
};
