// Tiles of a strided matrix product's operands, on their way through registers to shared memory.
#pragma once

#include "view.cuh"

constexpr int tile_side = 64;

/// `tile_side` rows or columns by `depth` terms of the sum. The source's lanes lie along its last axis, which is
/// that of the terms if `depth_last`.
template <class Source, bool depth_last, int threads, int depth>
struct Panel {
  static constexpr int lanes = Source::lanes, length = depth_last ? depth : tile_side, per_line = length / lanes;
  static constexpr int count = tile_side * depth / lanes / threads;
  typename Source::Lanes held[count];

  static DEVICE int line(int i) { return threadIdx.x / per_line + i * (threads / per_line); }
  static DEVICE int along() { return threadIdx.x % per_line * lanes; }

  /// What lies beyond `sides` or `terms` is zero.
  DEVICE void fetch(const Source& source, Offset matrix, int first_side, int sides, int first_term, int terms) {
    const int x = (depth_last ? first_term : first_side) + along();
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int y = (depth_last ? first_side : first_term) + line(i);
      held[i] =
          source.load_if(x < (depth_last ? terms : sides) && y < (depth_last ? sides : terms),
                         matrix + y * source.stride(Source::rank - 2) + x / lanes * source.stride(Source::rank - 1));
    }
  }

  /// With a row for each term.
  DEVICE void put(float (*tile)[tile_side + 4]) const {
#pragma unroll
    for (int i = 0; i < count * lanes; ++i) {
      const int y = line(i / lanes), x = along() + i % lanes;
      (depth_last ? tile[x][y] : tile[y][x]) = held[i / lanes][i % lanes];
    }
  }

  /// As it lies in the source, with 8 more halves in each line.
  DEVICE void put(f16* tile) const {
#pragma unroll
    for (int i = 0; i < count; ++i) held[i].template write<lanes>(tile + line(i) * (length + 8) + along());
  }
};

/// In a block of 256, a thread has 4 x 4 sums, from these places on.
DEVICE int first_row() { return threadIdx.x / 16 * 4; }
DEVICE int first_column() { return threadIdx.x % 16 * 4; }

/// Adds 16 terms.
DEVICE void accumulate(float (&sums)[4][4], const float (*left)[tile_side + 4], const float (*right)[tile_side + 4]) {
#pragma unroll
  for (int term = 0; term < 16; ++term) {
    const auto a = *(const Vector<float, 4>*)&left[term][first_row()];
    const auto b = *(const Vector<float, 4>*)&right[term][first_column()];
#pragma unroll
    for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] += a.at[i / 4] * b.at[i % 4];
  }
}
