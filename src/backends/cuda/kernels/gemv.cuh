// A matrix product with at most ROWS rows, at the speed at which the weights come from memory. It reads them as the
// GEMM kernels have packed them: K blocks of BLOCK_BYTES for each of COLUMNS permuted columns, swizzled.
//
// A block takes BLOCK_N of those columns. Its threads divide each K block into pieces of 16 bytes, and take turns at
// the K blocks. A thread asks for its first BATCH pieces before the previous kernel has finished.
#include "result.cuh"

typedef INPUT::Element Element;
typedef INPUT::Lanes Piece;
constexpr int threads = 256, lanes = INPUT::lanes, pieces = BLOCK_BYTES / 16, turns = threads / (pieces * BLOCK_N);

extern "C" __global__ void __launch_bounds__(threads)
    run(SPACE rows, const Element* weights, const float* bias, INPUT input, Result result) {
  let_next_start();
  __shared__ float parts[ROWS][BLOCK_N][turns];
  const int piece = threadIdx.x % pieces, own = threadIdx.x / pieces % BLOCK_N, turn = threadIdx.x / (pieces * BLOCK_N);
  const int line = blockIdx.x * BLOCK_N + own;
  const Element* const first = weights + ((i64)line * pieces + (piece ^ line * pieces / 8 % pieces)) * lanes;
  const auto is_summed = [&](int block) { return (block * pieces + piece) * lanes < DEPTH; };
  Piece batch[BATCH];
  const auto fetch = [&](int start) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const int block = start + i * turns + turn;
      if (is_summed(block)) batch[i].read<lanes>(first + (i64)block * COLUMNS * pieces * lanes);
    }
  };
  fetch(0);
  wait_for_previous();

  float sums[ROWS] = {};
#pragma unroll 1
  for (int start = 0; start * pieces * lanes < DEPTH; start += BATCH * turns) {
    if (start > 0) fetch(start);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const int block = start + i * turns + turn;
      if (!is_summed(block)) continue;
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const Piece x = input.load(Position<2>{{min(row, (int)rows.count - 1), block * pieces + piece}});
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) sums[row] = fmaf(x[lane], batch[i][lane], sums[row]);
      }
    }
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
#pragma unroll
    for (int mask = 1; mask < pieces; mask *= 2) sums[row] += __shfl_xor_sync(~0u, sums[row], mask);
    if (piece == 0) parts[row][own][turn] = sums[row];
  }
  __syncthreads();

  const u32 row = threadIdx.x / BLOCK_N, packed = blockIdx.x * BLOCK_N + threadIdx.x % BLOCK_N;
  // The exchange that `row_of_column` makes on the host, which is its own inverse.
  const int column = (packed & ~30) | (packed >> 2 & 6) | (packed << 2 & 24);
  if (row >= rows.count || column >= WIDTH) return;
  float total[1] = {};
#pragma unroll
  for (int i = 0; i < turns; ++i) total[0] += parts[row][threadIdx.x % BLOCK_N][i];
  total[0] += bias[column];
  Result::At at = {};
  rows.locate(row, at);
  at[Result::Output::rank - 1] = column;
  result.store(at, total);
}
