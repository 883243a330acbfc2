// Visits a long list of keys from the largest down, without sorting more of it than is asked for.
//
// One launch finds the peak of every group of 32 keys. In the next, a block picks a bound that a few hundred peaks
// reach, and sorts the keys of those groups that reach it too. A `Keys` maps an index to its key.
#pragma once

#include "team.cuh"
#include "view.cuh"

constexpr int ranking_threads = 512;

/// A number that orders as `value` does, with NaN above all.
DEVICE u32 ordered_bits(float value) {
  const u32 bits = value == 0 ? 0 : __float_as_uint(value);
  return value != value ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}
/// Keys are distinct, and among equal values the lower place comes first. A key of 0 takes no part.
DEVICE u64 make_key(u32 ordered, u32 place) { return (u64)ordered << 32 | (0x7FFFFFFFu - place); }
DEVICE u32 place_of(u64 key) { return 0x7FFFFFFFu - (u32)key; }

/// A whole warp calls it.
DEVICE void store_peak(u64 key, u64* peak) {
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) key = max(key, shuffled(key, mask));
  if (threadIdx.x % 32 == 0) *peak = key;
}

/// It lives in shared memory, and the whole block calls each function.
struct Ranking {
  static constexpr int capacity = 4096, most_groups = 512;
  /// The batch, largest first.
  u64 sorted[capacity];
  u32 chosen[most_groups];
  int groups_chosen, found;

  static DEVICE int count_peaks(const u64* peaks, u32 groups, u64 bound) {
    int count[1] = {};
#pragma unroll 4
    for (u32 group = threadIdx.x; group < groups; group += ranking_threads) count[0] += peaks[group] >= bound;
    Team<ranking_threads, ranking_threads, false>::combine<true>(count, [](int a, int b) { return a + b; });
    return count[0];
  }

  /// A bound that at most `most` peaks reach, and at least half as many, or all. None reaches `high`.
  static DEVICE u64 find_bound(const u64* peaks, u32 groups, int most, u64 high) {
    u64 low = 1, bound = 1;
#pragma unroll 1
    for (int step = 0; step <= 65; ++step) {
      const int count = count_peaks(peaks, groups, bound);
      if (count <= most && (step == 0 || 2 * count >= most)) break;
      (count > most ? low : high) = bound;
      bound = low + (high - low) / 2;
    }
    return bound;
  }

  template <class Keys>
  DEVICE void collect(const Keys& keys, const u64* peaks, u32 groups, u64 bound, u64 high) {
    if (threadIdx.x == 0) groups_chosen = found = 0;
    __syncthreads();
    for (u32 group = threadIdx.x; group < groups; group += ranking_threads) {
      if (peaks[group] >= bound) chosen[atomicAdd(&groups_chosen, 1)] = group;
    }
    __syncthreads();
    constexpr int warps = ranking_threads / 32, batch = 4;
    for (int first = threadIdx.x / 32; first < groups_chosen; first += batch * warps) {
      u64 held[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i)
        held[i] = keys(chosen[min(first + i * warps, groups_chosen - 1)] * 32 + threadIdx.x % 32);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * warps >= groups_chosen || held[i] < bound || held[i] >= high) continue;
        const int slot = atomicAdd(&found, 1);
        if (slot < capacity) sorted[slot] = held[i];
      }
    }
    __syncthreads();
  }

  /// A bitonic sort.
  DEVICE void sort(int count) {
    const int size = count < 2 ? 1 : 1 << (32 - __clz(count - 1));
    for (int i = count + threadIdx.x; i < size; i += ranking_threads) sorted[i] = 0;
    __syncthreads();
    for (int run = 2; run <= size; run *= 2) {
      for (int gap = run / 2; gap > 0; gap /= 2) {
        for (int i = threadIdx.x; i < size / 2; i += ranking_threads) {
          const int low = 2 * i - (i & (gap - 1));
          const u64 a = sorted[low], b = sorted[low + gap];
          if ((a < b) == ((low & run) == 0)) sorted[low] = b, sorted[low + gap] = a;
        }
        __syncthreads();
      }
    }
  }

  /// Sorts the next batch, and gives its size, which is 0 at the end. `bound` starts as all ones.
  template <class Keys>
  DEVICE int next(const Keys& keys, u64* peaks, u32 groups, u64& bound) {
    const u64 high = bound;
    if (high == 1) return 0;
    for (int i = threadIdx.x / 32; high != ~0ull && i < groups_chosen; i += ranking_threads / 32) {
      const u64 key = keys(chosen[i] * 32 + threadIdx.x % 32);
      store_peak(key < high ? key : 0, peaks + chosen[i]);
    }
    __syncthreads();
    // The second try takes so few groups that all their keys fit.
#pragma unroll 1
    for (int most = most_groups; most >= capacity / 32; most /= 4) {
      bound = find_bound(peaks, groups, most, high);
      collect(keys, peaks, groups, bound, high);
      if (found <= capacity) break;
    }
    const int count = found;
    sort(count);
    return count;
  }
};
