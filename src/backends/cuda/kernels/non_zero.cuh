// Each block takes `span` elements of a dense mask. In stage 1 it counts those that are set. In stage 2 one block adds
// up the `parts` counts. In stage 3 each adds up the counts before its own, and writes its positions after theirs.
#include "team.cuh"
#include "view.cuh"

constexpr int threads = 512;

DEVICE u32 block_sum(u32 value) {
  u32 sum[1] = {value};
  Team<threads, threads, false>::combine<true>(sum, [](u32 a, u32 b) { return a + b; });
  return sum[0];
}

template <class T>
DEVICE u32 sum_of(const T* values, u32 first, u32 last) {
  u32 sum = 0;
#pragma unroll 8
  for (u32 i = first + threadIdx.x; i < last; i += threads) sum += sizeof(T) == 1 ? values[i] != 0 : values[i];
  return block_sum(sum);
}

/// `result` is dense. With no `parts`, stage 1 was left out and a single block has the whole mask.
extern "C" __global__ void __launch_bounds__(threads)
    run(SPACE space, u32 span, u32 parts, u32 wanted, const u8* mask, u32* counts, i64* result) {
  let_next_start();
  const u32 first = blockIdx.x * span, last = min(first + span, space.count);
  wait_for_previous();
#if STAGE == 1
  const u32 count = sum_of(mask, first, last);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
#elif STAGE == 2
  const u32 count = parts == 0 ? sum_of(mask, first, last) : sum_of(counts, 0, parts);
  if (threadIdx.x == 0) *result = count;
#else
  __shared__ u32 in_warp[threads / 32];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  u32 done = sum_of(counts, 0, blockIdx.x);
  for (u32 start = first; start < last; start += threads) {
    const u32 index = start + threadIdx.x, set = __ballot_sync(~0u, index < last && mask[index] != 0);
    __syncthreads();
    if (lane == 0) in_warp[warp] = __popc(set);
    __syncthreads();
    u32 column = done + __popc(set & ((1u << lane) - 1));
#pragma unroll
    for (int other = 0; other < threads / 32; ++other) {
      column += other < warp ? in_warp[other] : 0;
      done += in_warp[other];
    }
    if ((set >> lane & 1) == 0 || column >= wanted) continue;
    Position<SPACE::rank> at;
    space.locate(index, at);
#pragma unroll
    for (int axis = 0; axis < SPACE::rank; ++axis) result[(u64)axis * wanted + column] = at[axis];
  }
  for (u32 column = done + threadIdx.x; last == space.count && column < wanted; column += threads) {
    for (int axis = 0; axis < SPACE::rank; ++axis) result[(u64)axis * wanted + column] = 0;
  }
#endif
}
