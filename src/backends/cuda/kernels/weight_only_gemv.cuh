// A WeightOnlyMatMul of at most ROWS rows, which reads its weights as codes. A block takes BLOCK_N columns, and its
// THREADS take turns at their pieces. A thread asks for its first before the previous kernel has finished.
#include "gemm/weight_codes.cuh"
#include "result.cuh"

constexpr int piece_length = 8 * octets_per_piece;
constexpr int scales_per_piece = BLOCK % piece_length == 0 || BLOCK >= DEPTH ? 1 : octets_per_piece;

struct Piece {
  Vector<u32, 4> codes;
  BlockScale blocks[scales_per_piece];

  DEVICE void load(const WeightCodes& weights, int column, int piece) {
    codes = bit_cast<Vector<u32, 4>>(__ldg((const uint4*)weights.codes + (i64)column * pieces_per_column + piece));
#pragma unroll
    for (int i = 0; i < scales_per_piece; ++i) blocks[i].load(weights, column, piece * piece_length + 8 * i);
  }

  DEVICE float dot(int octet, const INPUT::Lanes& x) const {
    const BlockScale& block = blocks[octet % scales_per_piece];
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(x[i], block.centred(codes.at + octet * words_per_octet, i), sum);
    return sum * block.scale;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    run(SPACE rows, const void* codes, const float* scales, const u8* zero_points, const float* bias, INPUT input,
        Result result) {
  let_next_start();
  __shared__ float parts[ROWS * BLOCK_N][THREADS / 32];
  Piece pieces[BLOCK_N];
  const auto load = [&](int piece) {
#pragma unroll
    for (int i = 0; i < BLOCK_N; ++i)
      pieces[i].load({codes, scales, zero_points}, min((int)blockIdx.x * BLOCK_N + i, WIDTH - 1), piece);
  };
  load(min((int)threadIdx.x, pieces_per_column - 1));
  wait_for_previous();

  float sums[ROWS * BLOCK_N] = {};
#pragma unroll 1
  for (int piece = threadIdx.x; piece < pieces_per_column; piece += THREADS) {
    if (piece >= THREADS) load(piece);
#pragma unroll
    for (int i = 0; i < octets_per_piece * ROWS; ++i) {
      const int octet = i / ROWS, row = i % ROWS, place = piece * octets_per_piece + octet;
      if (DEPTH % piece_length != 0 && place >= DEPTH / 8) break;
      const INPUT::Lanes x = input.load(Position<2>{{min(row, (int)rows.count - 1), place}});
#pragma unroll
      for (int n = 0; n < BLOCK_N; ++n) sums[row * BLOCK_N + n] += pieces[n].dot(octet, x);
    }
  }
#pragma unroll
  for (int i = 0; i < ROWS * BLOCK_N; ++i) {
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) sums[i] += __shfl_xor_sync(~0u, sums[i], mask);
    if (threadIdx.x % 32 == 0) parts[i][threadIdx.x / 32] = sums[i];
  }
  __syncthreads();

  const u32 row = threadIdx.x / BLOCK_N, column = blockIdx.x * BLOCK_N + threadIdx.x % BLOCK_N;
  if (row >= rows.count || column >= WIDTH) return;
  float total[1] = {bias[column]};
#pragma unroll
  for (int warp = 0; warp < THREADS / 32; ++warp) total[0] += parts[threadIdx.x][warp];
  Result::At at = {};
  rows.locate(row, at);
  at[Result::Output::rank - 1] = column;
  result.store(at, total);
}
