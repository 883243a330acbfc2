// Dequantises the weights of a WeightOnlyMatMul into scratch memory, as the B of a GEMM with many rows: K blocks of
// BLOCK_BYTES for each of COLUMNS permuted columns, swizzled. A thread makes 8 elements of type B.
#include "gemm/weight_codes.cuh"

constexpr u32 per_vector = 16 / sizeof(B), vectors = BLOCK_BYTES / 16, octets = vectors * per_vector / 8;

extern "C" __global__ void __launch_bounds__(256) run(const WeightCodes weights, B* b) {
  let_next_start();
  const u32 index = blockIdx.x * 256 + threadIdx.x, octet = index % octets, line = index / octets;
  const u32 row = line % COLUMNS, k = (line / COLUMNS * octets + octet) * 8;
  // The exchange that `row_of_column` makes on the host, which is its own inverse.
  const int column = (row & ~30) | (row >> 2 & 6) | (row << 2 & 24);
  float values[8 / per_vector][per_vector] = {};
  if (column < WIDTH && k < DEPTH) {
    const auto codes = ((const Vector<u32, words_per_octet>*)
                            weights.codes)[(i64)column * pieces_per_column * octets_per_piece + k / 8];
    BlockScale block;
    block.load(weights, column, k);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float weight = block.centred(codes.at, i) * block.scale;
      // The tensor cores cut a float short; half a unit added first makes that a rounding.
      values[i / per_vector][i % per_vector] = IS_TF32 ? __uint_as_float(__float_as_uint(weight) + 0x1000) : weight;
    }
  }
  wait_for_previous();
  if (line >= K_BLOCKS * COLUMNS) return;
#pragma unroll
  for (u32 i = 0; i < 8 / per_vector; ++i) {
    const u32 vector = (octet * 8 / per_vector + i) ^ row * vectors / 8 % vectors;
    Packet<B, per_vector>::of(values[i]).write<per_vector>(b + ((i64)line * vectors + vector) * per_vector);
  }
}
