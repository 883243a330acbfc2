// Attention of a few queries over a long cache, in FP32, which reads the cache as it lies. A block takes one query,
// and each TEAM of its lanes takes one key at a time, with a running softmax of its own.
//
// A long cache is divided among the rows of the grid and takes two launches: the first leaves PARTS, the second MERGES.
#include "attention_scores.cuh"
#include "result.cuh"

constexpr int threads = 256, teams = threads / TEAM, lanes = KEYS::lanes, batch = 4;

/// The softmax over some keys, before it is normalised.
struct Part {
  float largest, total, sums[WIDTH];
};

/// One column of a Part.
struct Column {
  float largest, total, sum;
};

DEVICE Column merged(const Part* parts, int count, int column) {
  Column all = {lowest_score, 0, 0};
#pragma unroll 8
  for (int i = 0; i < count; ++i) all.largest = fmaxf(all.largest, parts[i].largest);
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float correction = maths::quick_exp(parts[i].largest - all.largest);
    all.total = fmaf(parts[i].total, correction, all.total);
    all.sum = fmaf(parts[i].sums[column], correction, all.sum);
  }
  return all;
}

struct Operands {
  const Sequences& lengths;
  const MASK& mask;
  const VISIBLE& visible;
  const QUERIES& queries;
  const KEYS& keys;
  const VALUES& values;

  /// Leaves the softmax over this team's share of the keys from `begin` to `end` in `part`.
  DEVICE void attend(const Position<4>& query, int begin, int end, Part& part) const {
    const int member = threadIdx.x % TEAM;
    const bool scores_any = member < DEPTH / lanes, sums_any = member < WIDTH / lanes;
    const Position<4> first = {{query[0], query[1], 0, member}}, own = {{query[0], query[1], query[2], member}};
    const QUERIES::Lanes asking = queries.load_if(scores_any, queries.offset(own));
    float largest = lowest_score, total = 0, sums[lanes] = {};
    for (int start = begin; start < end; start += batch * teams) {
      KEYS::Lanes key[batch];
      VALUES::Lanes value[batch];
      float scores[batch], peak = largest;
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int index = start + i * teams + threadIdx.x / TEAM;
        key[i] = keys.load_if(scores_any && index < end, keys.offset(first) + index * keys.stride(2));
        value[i] = values.load_if(sums_any && index < end, values.offset(first) + index * values.stride(2));
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int index = start + i * teams + threadIdx.x / TEAM;
        const Position<4> cell = {{query[0], query[1], query[2], min(index, end - 1)}};
        float score = 0;
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) score = fmaf(asking[lane], key[i][lane], score);
        score = masked(sum_among<TEAM>(score), lengths.scale, MASKED ? mask.load(cell)[0] : 0,
                       !SELECTS || visible.load(cell)[0]);
        scores[i] = index < end ? score : -maths::infinity();
        peak = fmaxf(peak, scores[i]);
      }
      const float correction = maths::quick_exp(largest - peak);
      largest = peak, total *= correction;
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) sums[lane] *= correction;
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const float weight = maths::quick_exp(scores[i] - peak);
        total += weight;
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) sums[lane] = fmaf(weight, value[i][lane], sums[lane]);
      }
    }
    if (member == 0) part.largest = largest, part.total = total;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if (sums_any) part.sums[member * lanes + lane] = sums[lane];
    }
  }
};

extern "C" __global__ void __launch_bounds__(threads, 2)
    run(SPACE rows, int share, Part* scratch, Sequences lengths, MASK mask, VISIBLE visible, REACH reach,
        QUERIES queries, KEYS keys, VALUES values, Result result) {
  let_next_start();
  __shared__ Part shared[MERGES ? 1 : teams];
  Position<4> at = {};
  rows.locate(blockIdx.x, at);
  const int count = (lengths.keys + share - 1) / share, begin = blockIdx.y * share;
  Part* const parts = scratch + (PARTS || MERGES ? (i64)blockIdx.x * count : 0);
  wait_for_previous();

  if (!MERGES) {
    const Operands operands = {lengths, mask, visible, queries, keys, values};
    // In a short cache there is less to skip than it takes to learn where the keys end.
    const int end = lengths.keys > 2 * batch * teams ? keys_in_reach(reach, at, 1, lengths) : lengths.keys;
    operands.attend(at, begin, min(begin + share, end), shared[threadIdx.x / TEAM]);
    __syncthreads();
  }
  at[3] = threadIdx.x;
  if (at[3] >= WIDTH) return;
  const Column column = MERGES ? merged(parts, count, at[3]) : merged(shared, teams, at[3]);
  if (PARTS) {
    Part& part = parts[blockIdx.y];
    part.sums[at[3]] = column.sum;
    if (at[3] == 0) part.largest = column.largest, part.total = column.total;
  } else {
    const float normalised[1] = {Normaliser(column.total)(column.sum)};
    result.store(at, normalised);
  }
}
