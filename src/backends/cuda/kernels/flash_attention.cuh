// Attention on the tensor cores, with a running softmax so that the scores never leave the registers.
//
// A block has GROUPS x SPLITS warps. A group has 16 queries, and its warps share the keys, STEP at a time each, which
// shortens the wait when there are few queries. Keys and values go through two stages of shared memory.
#include "attention_scores.cuh"
#include "result.cuh"
#include "warp.cuh"

typedef QUERIES::Element Half;
constexpr int threads = 32 * GROUPS * SPLITS, staged_keys = SPLITS * STEP;
constexpr int depth = (DEPTH + 15) / 16 * 16, width = (WIDTH + 15) / 16 * 16;
// In bytes. The extra 16 spread the rows over the banks.
constexpr int key_pitch = 2 * depth + 16, value_pitch = 2 * width + 16,
              stage_size = staged_keys * (key_pitch + value_pitch);

template <int length, class Source>
DEVICE void start_rows(u32 target, const Source& source, Offset head, int first, int count) {
  constexpr int packets = (length + 15) / 16 * 2;
#pragma unroll
  for (int done = 0; done < staged_keys * packets; done += threads) {
    const u32 item = done + threadIdx.x, row = item / packets, packet = item % packets;
    if (done + threads > staged_keys * packets && row >= staged_keys) break;
    const bool wanted = first + (int)row < count && packet < length / 8;
    const Offset offset = head + (wanted ? (first + (int)row) * source.stride(2) + (int)packet * 8 : 0);
    stage_bytes(target + (row * (packets + 1) + packet) * 16, source.data + offset, wanted);
  }
}

/// One warp's 16 queries. A lane has part of two rows.
struct Rows {
  u32 queries[depth / 16][4];
  float sums[width / 8][4];
  RunningSoftmax softmax;

  /// Takes the keys from `first` on, of which there are at least STEP if `whole`.
  template <bool whole>
  DEVICE void attend(u32 keys, u32 values, const Masks& masks, int first, const Sequences& lengths) {
    const int lane = threadIdx.x % 32, left = lengths.keys - first;
    float scores[STEP / 8][4] = {};
#pragma unroll
    for (int term = 0; term < depth / 16; ++term) {
#pragma unroll
      for (int j = 0; j < STEP / 8; j += 2) {
        if (!whole && 8 * j >= left) continue;
        u32 b[4];
        load_matrices(b, keys + (8 * j + lane % 16) * key_pitch + term * 32 + lane / 16 * 16);
        MmaSync<Half, Half>::run(scores[j], queries[term], b[0], b[2]);
        MmaSync<Half, Half>::run(scores[j + 1], queries[term], b[1], b[3]);
      }
    }
    float peaks[2];
    softmax.find_peaks<STEP, whole ? STEP : 0>(scores[0], masks, first, lengths, peaks);
    softmax.weigh<STEP, width>(scores[0], sums[0], peaks, lengths);
#pragma unroll
    for (int j = 0; j < STEP / 8; j += 2) {
      if (!whole && 8 * j >= left) continue;
      u32 weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        weights[i] = pack_pair(Half(), scores[j + i / 2][i % 2 * 2], scores[j + i / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int n = 0; n < width / 8; n += 2) {
        u32 b[4];
        load_transposed(b, values + (8 * j + lane % 16) * value_pitch + n * 16 + lane / 16 * 16);
        MmaSync<Half, Half>::run(sums[n], weights, b[0], b[1]);
        MmaSync<Half, Half>::run(sums[n + 1], weights, b[2], b[3]);
      }
    }
  }
};

/// What one warp found for one query.
struct alignas(16) Partial {
  float sums[width], largest, total, unused[6];
};

DEVICE void merge(const Partial* partials, float rate, int queries, Result::At at, const Result& result) {
  const int top = at[2];
#pragma unroll
  for (int done = 0; done < GROUPS * 16 * (WIDTH / 8); done += threads) {
    const u32 item = done + threadIdx.x, row = item / (WIDTH / 8);
    at[2] = top + row, at[3] = item % (WIDTH / 8);
    if (row >= GROUPS * 16 || at[2] >= queries) break;
    float peak = lowest_score, total = 0, values[8] = {};
#pragma unroll
    for (int split = 0; split < SPLITS; ++split) peak = fmaxf(peak, partials[split * GROUPS * 16 + row].largest);
#pragma unroll
    for (int split = 0; split < SPLITS; ++split) {
      const Partial& partial = partials[split * GROUPS * 16 + row];
      const float weight = SPLITS == 1 ? 1 : maths::quick_exp2((partial.largest - peak) * rate);
      const auto part = *(const Vector<float, 8>*)&partial.sums[8 * at[3]];
      total += weight * partial.total;
#pragma unroll
      for (int lane = 0; lane < 8; ++lane) values[lane] += weight * part.at[lane];
    }
    const Normaliser normalised(total);
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) values[lane] = normalised(values[lane]);
    result.store(at, values);
  }
}

extern "C" __global__ void __launch_bounds__(threads, depth + width <= 128 ? 512 / threads : 1)
    run(SPACE tiles, Sequences lengths, MASK mask, VISIBLE visible, REACH reach, QUERIES queries, KEYS keys,
        VALUES values, Result result) {
  let_next_start();
  extern __shared__ Partial partials[];
  const u32 stages = shared_address(partials);
  const int lane = threadIdx.x % 32, group = threadIdx.x / 32 % GROUPS,
            split = SPLITS == 1 ? 0 : threadIdx.x / 32 / GROUPS;
  Result::At at;
  tiles.locate(blockIdx.x, at);
  at[2] *= GROUPS * 16;
  const Result::At head = {{at[0], at[1]}};
  const auto start_stage = [&](int first) {
    const u32 stage = stages + first / staged_keys % 2 * stage_size;
    start_rows<DEPTH>(stage, keys, keys.offset(head), first, lengths.keys);
    start_rows<WIDTH>(stage + staged_keys * key_pitch, values, values.offset(head), first, lengths.keys);
  };
  wait_for_previous();

  start_stage(0);
  const Masks masks = {mask, visible};
  Rows rows = {};
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const Result::At line = {{at[0], at[1], min(at[2] + 16 * group + 8 * row + lane / 4, lengths.queries - 1)}};
    const u32* const pairs = (const u32*)(queries.data + queries.offset(line)) + lane % 4;
#pragma unroll
    for (int i = 0; i < DEPTH / 8; ++i) rows.queries[i / 2][i % 2 * 2 + row] = pairs[4 * i];
  }
  rows.softmax.start(masks, {{at[0], at[1], at[2] + 16 * group}}, lengths.queries);
  const int end = keys_in_reach(reach, at, GROUPS * 16, lengths);
#pragma unroll 1
  for (int first = 0; first < end; first += staged_keys) {
    finish_staging();
    __syncthreads();
    if (first + staged_keys < end) start_stage(first + staged_keys);
    const u32 stage = stages + first / staged_keys % 2 * stage_size;
    const u32 own_keys = stage + split * STEP * key_pitch,
              own_values = stage + staged_keys * key_pitch + split * STEP * value_pitch;
    const int own = first + split * STEP, left = lengths.keys - own;
    if (own >= end || at[2] + 16 * group >= lengths.queries) continue;
    if (left >= STEP) {
      rows.attend<true>(own_keys, own_values, masks, own, lengths);
    } else {
      rows.attend<false>(own_keys, own_values, masks, own, lengths);
    }
  }

  __syncthreads();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    Partial& partial = partials[threadIdx.x / 32 * 16 + 8 * row + lane / 4];
#pragma unroll
    for (int n = 0; n < width / 8; ++n) {
      *(Vector<float, 2>*)&partial.sums[8 * n + lane % 4 * 2] = {{rows.sums[n][2 * row], rows.sums[n][2 * row + 1]}};
    }
    const float total = sum_among<4>(rows.softmax.totals[row]);
    if (lane % 4 == 0) partial.largest = rows.softmax.largest[row], partial.total = total;
  }
  __syncthreads();
  merge(partials, RunningSoftmax::rate(lengths.scale), lengths.queries, at, result);
}
