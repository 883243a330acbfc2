// The second of the kernels that choose boxes. It sorts the entries by counting, for each, those that are better. That
// takes one launch, and is less work than comparing their boxes.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

/// A block ranks `at_once` entries at a time, and each of its threads has `loads` in flight.
constexpr int warps = 8, at_once = 8, loads = 6;

/// Adds to `totals` how many of this warp's share of the keys are better than each from `first` on.
DEVICE void count_better(const u64* keys, int count, int first, int* totals) {
  u64 own[at_once];
  int better[at_once] = {};
#pragma unroll
  for (int i = 0; i < at_once; ++i) own[i] = keys[min(first + i, count - 1)];
  for (int start = threadIdx.y * 32 + threadIdx.x; start < count; start += 32 * warps * loads) {
    u64 others[loads];
#pragma unroll
    for (int k = 0; k < loads; ++k) others[k] = start + 32 * warps * k < count ? keys[start + 32 * warps * k] : 0;
#pragma unroll
    for (int k = 0; k < loads * at_once; ++k) better[k % at_once] += others[k / at_once] > own[k % at_once];
  }
  int total = 0;
#pragma unroll
  for (int i = 0; i < at_once; ++i) {
    for (int gap = 1; gap < 32; gap *= 2) better[i] += __shfl_xor_sync(~0u, better[i], gap);
    if (threadIdx.x == i) total = better[i];
  }
  if (threadIdx.x < at_once) atomicAdd(&totals[threadIdx.x], total);
}

extern "C" __global__ void __launch_bounds__(32 * warps, 4) run(const SelectionJob job) {
  __shared__ int ranks[at_once];
  let_next_start();
  wait_for_previous();
  const int lane = threadIdx.x, base = blockIdx.y * job.capacity, count = job.tallies[blockIdx.y].count;
  if (count > job.capacity) return;
  for (int first = blockIdx.x * at_once; first < count; first += gridDim.x * at_once) {
    const bool has_entry = threadIdx.y == 0 && lane < at_once && first + lane < count;
    const Entry entry = has_entry ? job.listed[base + first + lane] : Entry{};
    if (threadIdx.y == 0 && lane < at_once) ranks[lane] = 0;
    __syncthreads();
    count_better(job.keys + base, count, first, ranks);
    __syncthreads();
    if (!has_entry) continue;
    job.ranked[base + ranks[lane]] = entry;
    job.is_hidden[base + ranks[lane]] = 0;
  }
}
