// Split-K without clusters: the blocks of one column of the grid share a tile. Each leaves its partial sums in scratch
// memory and counts itself in. The last to arrive adds them all, in the order of the blocks, and finishes the tile. No
// block waits for another, so it does not matter how many of them can run at once.
#pragma once

#include "gemm/warp_mma.cuh"

/// Scratch memory starts undefined, and clearing it would take a launch. So a counter counts only while its upper bits
/// are this mark, which is no finite float or plausible integer. The last block to arrive takes the mark away again.
constexpr u64 counter_mark = 0xFFF7A5C3'7FE9D200;

template <class Config>
class GridSplitK {
 public:
  /// For each tile, scratch memory has 128 bytes for the counter, and then each block's sums.
  DEVICE explicit GridSplitK(char* scratch)
      : counter_((u64*)(scratch + blockIdx.x * (u64)(128 + gridDim.y * vectors * sharers * 16))) {}

  /// The first step of block `part`, or the end of the one before. A stage of A is not divided.
  static DEVICE u32 first_step(u32 part) {
    return (u64)part * (Config::steps / Config::steps_per_a) / gridDim.y * Config::steps_per_a;
  }

  /// Call it after `wait_for_previous`. The main loop hides this load.
  DEVICE void look_at_counter() {
    if (threadIdx.x == 0 && gridDim.y > 1) seen_ = *(const volatile u64*)counter_;
  }

  /// For the whole block. Says whether it now has the tile's whole sums, in the first of its warps along K.
  DEVICE bool gather(WarpAccumulators<Config>& accumulators) const {
    if (gridDim.y == 1) return true;
    // Only the first to get here changes anything.
    if (threadIdx.x == 0 && seen_ >> 8 != counter_mark >> 8) atomicCAS(counter_, seen_, counter_mark);
    uint4* const sums = (uint4*)(counter_ + 16) + threadIdx.x;
    const bool has_sums = threadIdx.x < sharers;
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
      const Element* own = &accumulators.at[i / per_mma][i % per_mma * 4];
      if (has_sums)
        sums[(blockIdx.y * vectors + i) * sharers] = bit_cast<uint4>(Four{{own[0], own[1], own[2], own[3]}});
    }
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && arrives_last())) return false;
    accumulators.clear();
#pragma unroll(vectors <= 8 ? 4 : 1)
    for (u32 part = 0; part < (has_sums ? gridDim.y : 0); ++part) {
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
        const Four four = bit_cast<Four>(load_from_l2(sums + (part * vectors + i) * sharers));
#pragma unroll
        for (int j = 0; j < 4; ++j) accumulators.at[i / per_mma][i % per_mma * 4 + j] += four.at[j];
      }
    }
    return true;
  }

 private:
  typedef typename Config::Accumulator Element;
  typedef Vector<Element, 4> Four;
  static constexpr int sharers = Config::threads / Config::warps_k;
  static constexpr int per_mma = Config::warp_n / 8, vectors = Config::mmas_m * per_mma;

  /// With the barriers on either side, this orders the whole block's stores before it and its loads after it.
  DEVICE bool arrives_last() const {
    u64 earlier;
#if __CUDA_ARCH__ >= 700
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(earlier) : "l"(counter_) : "memory");
#else
    __threadfence();
    earlier = atomicAdd(counter_, 1ull);
    __threadfence();
#endif
    const bool is_last = earlier == counter_mark + gridDim.y - 1;
    if (is_last) *counter_ = 0;
    return is_last;
  }

  static DEVICE uint4 load_from_l2(const uint4* source) {
    uint4 words;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(source)
                 : "memory");
    return words;
  }

  u64* counter_;
  u64 seen_ = 0;
};
