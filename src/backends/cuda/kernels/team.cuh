// Threads of a block that share a reduction.
#pragma once

#include "common.cuh"

template <class T>
DEVICE T shuffled(T value, int mask) {
  constexpr int count = (sizeof(T) + 3) / 4;
  u32 words[count] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < count; ++i) words[i] = __shfl_xor_sync(~0u, words[i], mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// A block of `threads` is divided into teams of `size`; both are powers of two. A team's members are neighbours,
/// unless the teams are `interleaved`.
template <int threads, int size, bool interleaved>
struct Team {
  static constexpr int per_block = threads / size;

  static DEVICE int member() { return interleaved ? threadIdx.x / per_block : threadIdx.x % size; }
  static DEVICE int slot() { return interleaved ? threadIdx.x % per_block : threadIdx.x / size; }
  static DEVICE u32 number() { return blockIdx.x * per_block + slot(); }

  /// Leaves the team's result with member 0, and with the others if `everyone`. `merge` must be commutative.
  /// The whole block calls it.
  template <bool everyone, class T, int count, class Merge>
  static DEVICE void combine(T (&values)[count], Merge merge) {
    constexpr int spacing = interleaved ? per_block : 1, reach = spacing * size;
#pragma unroll
    for (int mask = spacing; mask < 32 && mask < reach; mask *= 2) {
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] = merge(values[i], shuffled(values[i], mask));
    }
    constexpr int parts = reach <= 32 ? 1 : reach / (spacing > 32 ? spacing : 32);
    if (parts == 1) return;

    struct alignas(sizeof(T) * count % 16 == 0 ? 16 : alignof(T)) Cell {
      T at[count];
    };
    __shared__ Cell cells[parts][parts > 1 ? per_block : 1];
    Cell cell;
#pragma unroll
    for (int i = 0; i < count; ++i) cell.at[i] = values[i];
    if (everyone) __syncthreads();  // an earlier call may still be reading
    if (member() % (size / parts) == 0) cells[member() / (size / parts)][slot()] = cell;
    __syncthreads();
    if (!everyone && member() != 0) return;
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      cell = cells[part][slot()];
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] = part == 0 ? cell.at[i] : merge(values[i], cell.at[i]);
    }
  }
};
