// The walk that ops/detection.hpp describes, after a launch that found the peaks of ranking.cuh. A block takes its
// pairs 32 at a time: all its warps measure their overlaps, and then the first decides them in order.
//
// A `Pairs` gives `score(index, label)`, `box(index, label)` and, when called, a pair's key. An `Outputs` has
// `write(row, index, box, score, label)`, where an index of -1 is padding.
#pragma once

#include "ranking.cuh"

enum Clip { clip_never, clip_output, clip_before, clip_after };
typedef Packet<float, 4> Box;

/// A limit that is absent is the largest int.
struct Settings {
  int boxes, rows, candidates, candidates_per_class, kept_per_class, background_class, padding_class, most_rivals;
  float score_threshold, iou_threshold, eta, window[4];
};

struct Tally {
  int seen, kept;
  float threshold;
};
struct Rival {
  Box box;
  int label;
};

DEVICE bool exceeds(float value, float threshold) { return INCLUSIVE ? value >= threshold : value > threshold; }
DEVICE bool has_area(const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]) > 0; }
// With NaN, these do as the host's std::min and std::max.
DEVICE float lesser(float a, float b) { return b < a ? b : a; }
DEVICE float greater(float a, float b) { return a < b ? b : a; }

DEVICE Box clipped(Box box, const Settings& settings) {
#pragma unroll
  for (int i = 0; i < 4; ++i) box.at[i] = lesser(greater(box[i], settings.window[i % 2]), settings.window[2 + i % 2]);
  return box;
}
DEVICE Box ordered(const Box& box) {
  if (!ORDERS_CORNERS) return box;
  return Box{{lesser(box[0], box[2]), lesser(box[1], box[3]), greater(box[2], box[0]), greater(box[3], box[1])}};
}
/// The products are rounded before they are added, as on the host.
DEVICE float iou(const Box& a, const Box& b) {
  const float width = lesser(a[2], b[2]) - greater(a[0], b[0]) + (PIXELS == 2);
  const float height = lesser(a[3], b[3]) - greater(a[1], b[1]) + (PIXELS == 2);
  if (!(width > 0 && height > 0)) return 0;
  const auto area = [](const Box& box) {
    return __fmul_rn(box[2] - box[0] + (PIXELS > 0), box[3] - box[1] + (PIXELS > 0));
  };
  const float shared = __fmul_rn(width, height);
  return shared / (area(a) + area(b) - shared);
}
/// Stands for the overlap with no box at all: it exceeds nothing, and fmaxf drops it.
DEVICE float no_overlap() { return __uint_as_float(0x7FFFFFFFu); }
DEVICE float overlap(const Rival& a, const Rival& b) {
  return AGNOSTIC || a.label == b.label ? iou(a.box, b.box) : no_overlap();
}

/// It lives in shared memory.
struct Walk {
  static constexpr int warps = ranking_threads / 32;
  /// For each pair of the 32: its worst overlap with each warp's share of the rivals, and with each of the 32.
  float with_rivals[warps][32], with_each[32][32];
  int rivals, written;

  DEVICE void measure(const Rival& own, const Rival* kept) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    float worst = no_overlap();
    for (int i = warp; i < rivals; i += warps) worst = fmaxf(worst, overlap(own, kept[i]));
    with_rivals[warp][lane] = worst;
#pragma unroll
    for (int i = warp; i < 32; i += warps) {
      Rival other;
#pragma unroll
      for (int k = 0; k < 4; ++k) other.box.at[k] = __shfl_sync(~0u, own.box[k], i);
      other.label = __shfl_sync(~0u, own.label, i);
      with_each[i][lane] = overlap(own, other);
    }
  }

  /// Gives a bit for each of the first `count` pairs that is kept. All lanes of a class keep the same tally.
  DEVICE u32 decide(int count, int label, Tally& tally, const Settings& settings) const {
    float worst = no_overlap();
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) worst = fmaxf(worst, with_rivals[warp][threadIdx.x]);
    u32 kept = 0;
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const bool is_same = __shfl_sync(~0u, label, i) == label;
      const float with_this = with_each[i][threadIdx.x];
      const bool is_free = tally.seen < settings.candidates_per_class && tally.kept < settings.kept_per_class &&
                           !exceeds(worst, tally.threshold);
      tally.seen += is_same;
      if ((__ballot_sync(~0u, is_free) >> i & 1) == 0) continue;
      kept |= 1u << i, worst = fmaxf(worst, with_this), tally.kept += is_same;
      if (is_same && tally.threshold > 0.5f) tally.threshold *= settings.eta;
    }
    return kept;
  }

  template <class Pairs, class Outputs>
  DEVICE void take(const u64* keys, int count, const Pairs& pairs, Tally* tallies, Rival* kept,
                   const Outputs& outputs) {
    const Settings& settings = pairs.settings;
    const int lane = threadIdx.x % 32, place = place_of(keys[min(lane, count - 1)]);
    const int label = place / settings.boxes, index = place % settings.boxes;
    const Box box = pairs.box(index, label);
    const float score = pairs.score(index, label);
    const Rival own = {ordered(box), label};
    Tally tally = tallies[label];
    measure(own, kept);
    __syncthreads();
    if (threadIdx.x < 32) {
      const u32 keeps = decide(count, label, tally, settings), earlier = (1u << lane) - 1;
      const Box shown = CLIP == clip_never ? box : clipped(box, settings);
      const bool is_kept = keeps >> lane & 1, is_shown = is_kept && (CLIP != clip_after || has_area(shown));
      const u32 shows = __ballot_sync(~0u, is_shown);
      const int row = written + __popc(shows & earlier);
      tallies[label] = tally;
      if (is_kept) kept[rivals + __popc(keeps & earlier)] = own;
      if (is_shown && row < settings.rows) outputs.write(row, index, shown, score, label);
      __syncwarp();
      if (lane == 0) rivals += __popc(keeps), written = min(written + __popc(shows), settings.rows);
    }
    __syncthreads();
  }
};

/// The whole block calls it. It gives the number of rows that are not padding.
template <class Pairs, class Outputs>
DEVICE int suppress(const Pairs& pairs, u32 groups, u64* peaks, Tally* tallies, Rival* kept, const Outputs& outputs) {
  __shared__ Ranking ranking;
  __shared__ Walk walk;
  const Settings& settings = pairs.settings;
  peaks += (u64)blockIdx.x * groups, tallies += (u64)blockIdx.x * CLASSES,
      kept += (u64)blockIdx.x * settings.most_rivals;
  for (int label = threadIdx.x; label < CLASSES; label += ranking_threads)
    tallies[label] = {0, 0, settings.iou_threshold};
  if (threadIdx.x == 0) walk.rivals = walk.written = 0;
  __syncthreads();

  u64 bound = ~0ull;
  for (int left = settings.candidates, count = 1; left > 0 && count > 0 && walk.written < settings.rows;
       left -= count) {
    count = min(ranking.next(pairs, peaks, groups, bound), left);
    for (int first = 0; first < count && walk.written < settings.rows; first += 32) {
      walk.take(ranking.sorted + first, min(count - first, 32), pairs, tallies, kept, outputs);
    }
  }
  for (int row = walk.written + threadIdx.x; row < settings.rows; row += ranking_threads) {
    outputs.write(row, -1, Box(), 0, settings.padding_class);
  }
  return walk.written;
}
