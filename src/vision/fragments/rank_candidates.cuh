// The second of the kernels that choose boxes: a sample sort in one launch. One key in each stratum of the list is a
// splitter. A block takes the keys from its splitter down to the next, and ranks them by counting the better ones.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

/// Each thread has `loads` keys in flight. A bucket of n keys has a chance below exp(-n / stratum).
constexpr int threads = 256, loads = 12, stratum = 32, largest_bucket = 2048;

/// Its place in the stratum is scrambled, since a place in the list follows a cell's column.
DEVICE u64 splitter(const u64* keys, int count, int index) {
  return keys[min(index * stratum + (int)((index + 1) * 0x9E3779B9u >> 16) % stratum, count - 1)];
}

/// It lives in shared memory, and the whole block calls each function.
struct Bucket {
  /// It holds the keys above `floor`, up to and with `ceiling`.
  u64 floor, ceiling;
  int size, better;
  u64 keys[largest_bucket];
  int slots[largest_bucket];

  DEVICE void delimit(const u64* all, int count, int index, int thread) {
    const u64 own = splitter(all, count, index);
    u64 below = 0;
    bool is_outdone = false;
    for (int i = thread; i * stratum < count; i += threads) {
      const u64 other = splitter(all, count, i);
      is_outdone |= other > own;
      if (other < own) below = max(below, other);
    }
    for (int gap = 1; gap < 32; gap *= 2) below = max(below, __shfl_xor_sync(~0u, below, gap));
    if (thread == 0) floor = size = better = 0;
    is_outdone = __syncthreads_or(is_outdone);
    if (threadIdx.x == 0) atomicMax(&floor, below);
    if (thread == 0) ceiling = is_outdone ? own : ~0ull;
    __syncthreads();
  }

  DEVICE void fill(const u64* all, int count, int thread) {
    const u64 low = floor, high = ceiling;
    int above = 0;
    for (int start = thread; start < count; start += threads * loads) {
      u64 some[loads];
#pragma unroll
      for (int k = 0; k < loads; ++k) some[k] = start + threads * k < count ? all[start + threads * k] : 0;
#pragma unroll
      for (int k = 0; k < loads; ++k) {
        above += some[k] > high;
        if (some[k] <= low || some[k] > high) continue;
        const int place = min(atomicAdd(&size, 1), largest_bucket - 1);
        keys[place] = some[k];
        slots[place] = start + threads * k;
      }
    }
    for (int gap = 1; gap < 32; gap *= 2) above += __shfl_xor_sync(~0u, above, gap);
    if (threadIdx.x == 0) atomicAdd(&better, above);
    __syncthreads();
  }

  DEVICE void write(const SelectionJob& job, int base, int thread) const {
    for (int place = thread; place < size; place += threads) {
      const Entry entry = job.listed[base + slots[place]];
      const u64 own = keys[place];
      int rank = better;
#pragma unroll 8
      for (int i = 0; i < size; ++i) rank += keys[i] > own;
      job.ranked[base + rank] = entry;
      job.is_hidden[base + rank] = 0;
    }
  }
};

extern "C" __global__ void __launch_bounds__(threads, 4) run(const SelectionJob job) {
  __shared__ Bucket bucket;
  let_next_start();
  wait_for_previous();
  const int thread = threadIdx.y * 32 + threadIdx.x;
  const int base = blockIdx.y * job.capacity, count = job.tallies[blockIdx.y].count;
  if (count > job.capacity) return;
  for (int index = blockIdx.x; index * stratum < count; index += gridDim.x) {
    bucket.delimit(job.keys + base, count, index, thread);
    bucket.fill(job.keys + base, count, thread);
    if (bucket.size <= largest_bucket) {
      bucket.write(job, base, thread);
    } else if (thread == 0) {
      atomicOr(&job.tallies[blockIdx.y].flags, (int)Tally::is_unusual);
    }
    __syncthreads();
  }
}
