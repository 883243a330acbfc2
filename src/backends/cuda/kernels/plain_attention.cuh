// Attention of any size and strides, in FP32. A block makes a tile of queries by output columns, and takes the keys
// a tile at a time with a running softmax.
#include "attention_scores.cuh"
#include "panel.cuh"
#include "result.cuh"

extern "C" __global__ void __launch_bounds__(256)
    run(SPACE tiles, Sequences lengths, MASK mask, VISIBLE visible, REACH reach, QUERIES queries, KEYS keys,
        VALUES values, Result result) {
  let_next_start();
  struct alignas(16) Shared {
    float left[tile_side][tile_side + 4], right[16][tile_side + 4];
  };
  __shared__ Shared shared;
  Result::At at;
  tiles.locate(blockIdx.x, at);
  const int top = at[2] * tile_side, start = at[3] * tile_side;
  const Result::At head = {{at[0], at[1]}};
  float sums[4][4] = {}, totals[4] = {}, largest[4] = {lowest_score, lowest_score, lowest_score, lowest_score};
  wait_for_previous();

  const int end = keys_in_reach(reach, {{at[0], at[1], top}}, tile_side, lengths);
  for (int first_key = 0; first_key < end; first_key += tile_side) {
    float scores[4][4] = {};
#pragma unroll 1
    for (int term = 0; term < DEPTH; term += 16) {
      Panel<QUERIES, true, 256, 16> a;
      Panel<KEYS, true, 256, 16> b;
      a.fetch(queries, queries.offset(head), top, lengths.queries, term, DEPTH);
      b.fetch(keys, keys.offset(head), first_key, lengths.keys, term, DEPTH);
      __syncthreads();
      a.put(shared.left), b.put(shared.right);
      __syncthreads();
      accumulate(scores, shared.left, shared.right);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float peak = largest[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Result::At cell = {
            {at[0], at[1], min(top + first_row() + i, lengths.queries - 1), first_key + first_column() + j}};
        scores[i][j] = cell[3] < lengths.keys ? masked(scores[i][j], lengths.scale, MASKED ? mask.load(cell)[0] : 0,
                                                       !SELECTS || visible.load(cell)[0])
                                              : -maths::infinity();
        peak = fmaxf(peak, scores[i][j]);
      }
      peak = largest_among<16>(peak);
      const float correction = maths::quick_exp(largest[i] - peak);
      largest[i] = peak, totals[i] *= correction;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        totals[i] += shared.left[first_column() + j][first_row() + i] = maths::quick_exp(scores[i][j] - peak);
        sums[i][j] *= correction;
      }
    }
#pragma unroll 1
    for (int term = 0; term < tile_side && first_key + term < lengths.keys; term += 16) {
      Panel<VALUES, false, 256, 16> b;
      b.fetch(values, values.offset(head), start, WIDTH, first_key + term, lengths.keys);
      __syncthreads();
      b.put(shared.right);
      __syncthreads();
      accumulate(sums, shared.left + term, shared.right);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Normaliser normalised(sum_among<16>(totals[i]));
#pragma unroll
    for (int first = 0; first < 4; first += Result::lanes) {
      at[2] = top + first_row() + i, at[3] = (start + first_column() + first) / Result::lanes;
      float row[Result::lanes];
#pragma unroll
      for (int lane = 0; lane < Result::lanes; ++lane) row[lane] = normalised(sums[i][first + lane]);
      if (at[2] < lengths.queries && at[3] < WIDTH / Result::lanes) result.store(at, row);
    }
  }
}
