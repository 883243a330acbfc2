// A matrix product with at most ROWS rows, at the speed at which the weights come from memory. It reads them as the
// GEMM kernels have packed them: K blocks of BLOCK_BYTES for each of COLUMNS permuted columns, swizzled.
//
// A block takes BLOCK_N of those columns. Its threads divide each K block into pieces of 16 bytes, and take turns at
// the K blocks. A thread asks for its first BATCH pieces before the previous kernel has finished.
#include "result.cuh"

typedef INPUT::Element Element;
typedef INPUT::Lanes Piece;
constexpr int threads = 256, lanes = INPUT::lanes, pieces = BLOCK_BYTES / 16, turns = threads / (pieces * BLOCK_N);

template <class T>
DEVICE float add_products(float sum, const Packet<T, lanes>& x, const Packet<T, lanes>& weights) {
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) sum = fmaf(x[lane], weights[lane], sum);
  return sum;
}
/// For codes, of which the weights' are signed.
template <class T>
DEVICE i32 add_products(i32 sum, const Packet<T, lanes>& x, const Packet<T, lanes>& weights) {
  i32 of_weights = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sum = dot4<T>(x.words[i], weights.words[i], sum);
    if (ZERO_POINT != 0) of_weights = dot4<T>(0x01010101, weights.words[i], of_weights);
  }
  return sum - ZERO_POINT * of_weights;
}
constexpr bool is_quantised = sizeof(Element) == 1;
typedef decltype(Value<Element>() * 1) Sum;

extern "C" __global__ void __launch_bounds__(threads)
    run(SPACE rows, const Element* weights, BIAS biases, SCALES scales, INPUT input, Result result) {
  let_next_start();
  __shared__ Sum parts[ROWS][BLOCK_N][turns];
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
  const u32 packed = blockIdx.x * BLOCK_N + threadIdx.x % BLOCK_N;
  // The inverse of `row_of_column` on the host.
  const int column = packed / SPAN * SPAN + packed % 8 / 2 * (SPAN / 4) + packed % SPAN / 8 * 2 + packed % 2;
  const Position<1> parameter = {{min(column, WIDTH - 1)}};
  const float bias = biases.load(parameter)[0], scale = is_quantised ? scales.load(parameter)[0] : 1;
  wait_for_previous();

  Sum sums[ROWS] = {};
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
        sums[row] = add_products(sums[row], x, batch[i]);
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

  const u32 row = threadIdx.x / BLOCK_N;
  if (row >= rows.count || column >= WIDTH) return;
  Sum sum = 0;
#pragma unroll
  for (int i = 0; i < turns; ++i) sum += parts[row][threadIdx.x % BLOCK_N][i];
  const float total[1] = {fmaf(sum, scale, bias)};
  Result::At at = {};
  rows.locate(row, at);
  at[Result::Output::rank - 1] = column;
  result.store(at, total);
}
