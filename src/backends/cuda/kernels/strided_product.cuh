// Matrix products of any strides, with batches. A block makes one tile, on the tensor cores if it takes HALVES.
#include "panel.cuh"
#include "result.cuh"

constexpr int rank = LEFT::rank, threads = HALVES ? 128 : 256, depth = 32;
typedef Panel<LEFT, LEFT_DEPTH_LAST, threads, depth> Left;
typedef Panel<RIGHT, RIGHT_DEPTH_LAST, threads, depth> Right;

#if HALVES
#include "warp.cuh"

/// Each warp has a quarter of the tile.
struct Product {
  static constexpr int runs = 16, run_length = 2;
  struct alignas(16) Shared {
    f16 left[tile_side * (depth + 8)], right[tile_side * (depth + 8)];
  };
  float sums[runs][run_length];

  static DEVICE int first_row_of_warp() { return threadIdx.x / 64 * 32; }
  static DEVICE int row(int run) { return first_row_of_warp() + run / 8 * 16 + run % 2 * 8 + threadIdx.x % 32 / 4; }
  static DEVICE int column(int run) { return threadIdx.x / 32 % 2 * 32 + run / 2 % 4 * 8 + threadIdx.x % 4 * 2; }

  /// 16 sides by 16 terms; the sides change first from matrix to matrix.
  template <bool depth_last>
  static DEVICE void load(u32 (&to)[4], const f16* tile, int side, int term) {
    const int lane = threadIdx.x % 32;
    side += lane & 8, term += lane / 16 * 8;
    if (depth_last) return load_matrices(to, shared_address(tile + (side + lane % 8) * (depth + 8) + term));
    load_transposed(to, shared_address(tile + (term + lane % 8) * (tile_side + 8) + side));
  }

  DEVICE void add(const Shared& shared) {
#pragma unroll
    for (int term = 0; term < depth; term += 16) {
      u32 a[2][4], b[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load<LEFT_DEPTH_LAST>(a[i], shared.left, threadIdx.x / 64 * 32 + 16 * i, term);
        load<RIGHT_DEPTH_LAST>(b[i], shared.right, threadIdx.x / 32 % 2 * 32 + 16 * i, term);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i)
        multiply_halves((float*)sums + 4 * i, a[i / 4], b[i / 2 % 2][i % 2], b[i / 2 % 2][i % 2 + 2]);
    }
  }
};
#else
struct Product {
  static constexpr int runs = 4, run_length = 4;
  struct alignas(16) Shared {
    float left[depth][tile_side + 4], right[depth][tile_side + 4];
  };
  float sums[runs][run_length];

  static DEVICE int first_row_of_warp() { return threadIdx.x / 32 * 8; }
  static DEVICE int row(int run) { return first_row() + run; }
  static DEVICE int column(int) { return first_column(); }

  DEVICE void add(const Shared& shared) {
#pragma unroll
    for (int term = 0; term < depth; term += 16) accumulate(sums, shared.left + term, shared.right + term);
  }
};
#endif

extern "C" __global__ void __launch_bounds__(threads, HALVES ? 4 : 2)
    run(SPACE tiles, int rows, int columns, int terms, LEFT left, RIGHT right, BIAS bias, Result result) {
  let_next_start();
  __shared__ Product::Shared shared;
  Result::At at;
  tiles.locate(blockIdx.x, at);
  const int top = at[rank - 2] * tile_side, start = at[rank - 1] * tile_side;
  at[rank - 2] = at[rank - 1] = 0;
  const Offset left_matrix = left.offset(at), right_matrix = right.offset(at);
  wait_for_previous();

  Product product = {};
  Left a;
  Right b;
#pragma unroll 1
  for (int term = 0; term < terms + depth; term += depth) {
    a.fetch(left, left_matrix, top, rows, term, terms);
    b.fetch(right, right_matrix, start, columns, term, terms);
    if (term > 0 && top + Product::first_row_of_warp() < rows) product.add(shared);
    __syncthreads();
    a.put(shared.left), b.put(shared.right);
    __syncthreads();
  }
  // A load cannot pass a store, so all of the bias comes first.
#pragma unroll
  for (int i = 0; i < Product::runs * Product::run_length; i += Result::lanes) {
    const int run = i / Product::run_length, first = i % Product::run_length;
    const auto added = bias.load(Position<1>{{min(start + Product::column(run) + first, columns - 1) / Result::lanes}});
#pragma unroll
    for (int lane = 0; lane < Result::lanes; ++lane) product.sums[run][first + lane] += added[lane];
  }
#pragma unroll
  for (int i = 0; i < Product::runs * Product::run_length; i += Result::lanes) {
    const int run = i / Product::run_length, first = i % Product::run_length;
    const int column = start + Product::column(run) + first;
    at[rank - 2] = top + Product::row(run), at[rank - 1] = column / Result::lanes;
    if (at[rank - 2] < rows && column < columns) result.store(at, product.sums[run] + first);
  }
}
