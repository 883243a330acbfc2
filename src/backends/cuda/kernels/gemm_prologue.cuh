// A program that kernels/gemm_hopper.cuh applies to the pixels of a 1x1 convolution in FP16, where they lie in shared
// memory. It reads CHANNEL_CONSTANTS numbers for each channel from a table there; see `packed_constants`.
#pragma once

#include "hopper.cuh"

constexpr int CHUNK_TABLE_BYTES = CHANNEL_CONSTANTS * CHUNK_CHANNELS * 4, TABLE_BYTES = CHUNKS * CHUNK_TABLE_BYTES;

/// The whole block copies the part for the chunks [first, last).
DEVICE void fetch_table(char* table, const float4* constants, int first, int last) {
  constexpr int QUADS = CHUNK_TABLE_BYTES / 16;
  for (int i = first * QUADS + threadIdx.x; QUADS > 0 && i < last * QUADS; i += THREADS)
    ((float4*)table)[i] = constants[i];
}

#ifdef PROLOGUE
/// A warpgroup rewrites so many swizzled rows of a chunk. Each thread keeps to one piece of 8 channels.
template <int ROWS>
DEVICE void apply_prologue(u32 rows, u32 table, u32 chunk) {
  constexpr u32 PIECES = ROW_BYTES / 16, PASSES = ROWS * PIECES / 128, BATCH = PASSES < 4 ? PASSES : 4;
  const u32 piece = threadIdx.x % PIECES, row = threadIdx.x % 128 / PIECES;
  rows += row * ROW_BYTES + (piece ^ row * ROW_BYTES / 128 % PIECES) * 16;
  // The zeros after the last channel must stay zeros.
  if (CHANNELS % CHUNK_CHANNELS == 0 || chunk * PIECES + piece < CHANNELS / 8) {
    float constants[CHANNEL_CONSTANTS + 1][8];
#pragma unroll
    for (int i = 0; i < 2 * CHANNEL_CONSTANTS; ++i) {
      const float4 four = read_four(table + chunk * CHUNK_TABLE_BYTES + (i * PIECES + piece) * 16);
      float* at = &constants[i / 2][i % 2 * 4];
      at[0] = four.x, at[1] = four.y, at[2] = four.z, at[3] = four.w;
    }
#pragma unroll
    for (int first = 0; first < PASSES; first += BATCH) {
      float4 cells[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) cells[i] = read_four(rows + (first + i) * 2048);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        u32 pairs[4] = {__float_as_uint(cells[i].x), __float_as_uint(cells[i].y), __float_as_uint(cells[i].z),
                        __float_as_uint(cells[i].w)};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          pairs[j] = pack_halves(PROLOGUE(low_half(pairs[j]), constants, 2 * j),
                                 PROLOGUE(high_half(pairs[j]), constants, 2 * j + 1));
        }
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(rows + (first + i) * 2048), "r"(pairs[0]),
                     "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                     : "memory");
      }
    }
  }
  // Barriers 1 and 2 order the groups that take turns.
  asm volatile("fence.proxy.async.shared::cta; bar.sync %0, 128;" ::"r"(3 + threadIdx.x / 128) : "memory");
}
#endif
