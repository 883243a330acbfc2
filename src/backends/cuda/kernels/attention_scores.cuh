// What the attention kernels do to their scores.
//
// If MASKED, the MASK is added to them. If it also SELECTS, a score that is not VISIBLE is the mask alone. So is
// one whose mask is minus infinity, if INFINITY_HIDES.
// A query whose softmax is NaN gives zeros if UNDEFINED_GIVES_ZEROS, or if HIDDEN_GIVES_ZEROS and no key has a weight.
#pragma once

#include "view.cuh"

/// Where running maxima start. It is finite, so that keys that are all masked get weights of 0.
constexpr float lowest_score = -3.402823466e38f;

struct Sequences {
  int queries, keys;
  float scale;
};

struct Masks {
  MASK added;
  VISIBLE visible;
};

/// How many keys the `count` queries from `at` on need read. A whole warp calls it.
DEVICE int keys_in_reach(const REACH& reach, Position<4> at, int count, const Sequences& lengths) {
  if (!HAS_REACH) return lengths.keys;
  const int end = min(at[2] + count, lengths.queries);
  int most = 1;
  at[3] = 0;
  for (at[2] += threadIdx.x % 32; at[2] < end; at[2] += 32) most = max(most, (int)reach.load(at)[0]);
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) most = max(most, __shfl_xor_sync(~0u, most, mask));
  return min(most, lengths.keys);
}

/// A model's most negative number becomes infinite if its mask IS_NARROWED to FP16, and is restored here.
DEVICE float masked(float score, float scale, float mask, bool is_visible) {
  const bool is_kept = is_visible && !(INFINITY_HIDES && mask == -maths::infinity());
  return fmaf(is_kept ? score : 0, scale, IS_NARROWED ? maths::at_least(mask, lowest_score) : mask);
}

/// Turns a query's weighted sums into its results, given the total of its weights.
struct Normaliser {
  float share;
  bool is_cleared;

  DEVICE explicit Normaliser(float total)
      : share(HIDDEN_GIVES_ZEROS && total == 0 ? 0 : maths::quick_reciprocal(total)),
        is_cleared(UNDEFINED_GIVES_ZEROS && !(total > 0)) {}
  DEVICE float operator()(float sum) const { return is_cleared ? 0 : sum * share; }
};

/// Over `count` neighbouring lanes.
template <int count>
DEVICE float largest_among(float value) {
#pragma unroll
  for (int mask = 1; mask < count; mask *= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, mask));
  return value;
}
template <int count>
DEVICE float sum_among(float value) {
#pragma unroll
  for (int mask = 1; mask < count; mask *= 2) value += __shfl_xor_sync(~0u, value, mask);
  return value;
}

/// The softmax of 16 queries over the keys so far, in the layout of the tensor cores: a lane has part of two rows.
struct RunningSoftmax {
  float largest[2], totals[2];
  Offset mask_rows[2], visible_rows[2];

  /// What turns a score into a power of two. The scale is positive.
  static DEVICE float rate(float scale) { return (MASKED ? 1 : scale) * maths::log2_e; }

  /// `at` has the image, the head and the warp's first query.
  DEVICE void start(const Masks& masks, Position<4> at, int queries) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      largest[row] = lowest_score, totals[row] = 0;
      const Position<4> line = {{at[0], at[1], min(at[2] + 8 * row + (int)threadIdx.x % 32 / 4, queries - 1), 0}};
      mask_rows[row] = masks.added.offset(line), visible_rows[row] = masks.visible.offset(line);
    }
  }

  /// What `mask` has for the key `start + key`, where `start` is even. Those below `sure` or `left` exist.
  template <int sure, class Mask>
  static DEVICE Value<typename Mask::Element> element(const Mask& mask, Offset row, u32 start, int key, int left) {
    const int packet = start / Mask::lanes + key / Mask::lanes, lane = key % Mask::lanes;
    return mask.load_if(key < sure || key - lane < left, row + packet * mask.stride(3))[lane];
  }

  /// Masks the scores of the `count` keys from `first` on, of which at least `sure` exist, and finds the new maxima.
  template <int count, int sure>
  DEVICE void find_peaks(float* scores, const Masks& masks, int first, const Sequences& lengths,
                         float (&found)[2]) const {
    const int column = threadIdx.x % 4 * 2, left = lengths.keys - first - column;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // Two chains, so that the instructions overlap.
      float peaks[2] = {largest[row], largest[row]};
#pragma unroll
      for (int i = 0; i < count / 4; ++i) {
        float& score = scores[i / 2 * 4 + 2 * row + i % 2];
        const int key = i / 2 * 8 + i % 2;
        if (MASKED) {
          score = masked(score, lengths.scale,
                         element<sure>(masks.added, mask_rows[MASK_HAS_ROWS ? row : 0], first + column, key, left),
                         !SELECTS || element<sure>(masks.visible, visible_rows[row], first + column, key, left));
        }
        if (key >= sure && key >= left) score = -maths::infinity();
        peaks[i % 2] = fmaxf(peaks[i % 2], score);
      }
      found[row] = largest_among<4>(fmaxf(peaks[0], peaks[1]));
    }
  }

  /// Turns those scores into weights, and shrinks the `columns` sums that earlier weights made.
  template <int count, int columns>
  DEVICE void weigh(float* scores, float* sums, const float (&peaks)[2], const Sequences& lengths) {
    const float factor = rate(lengths.scale);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float peak = peaks[row];
      float parts[2] = {};
      const float correction = maths::quick_exp2((largest[row] - peak) * factor);
#pragma unroll
      for (int i = 0; i < columns / 4; ++i) sums[i / 2 * 4 + 2 * row + i % 2] *= correction;
#pragma unroll
      for (int i = 0; i < count / 4; ++i) {
        float& score = scores[i / 2 * 4 + 2 * row + i % 2];
        score = maths::quick_exp2(MASKED ? (score - peak) * factor : fmaf(score, factor, -peak * factor));
        parts[i % 2] += score;
      }
      largest[row] = peak, totals[row] = totals[row] * correction + (parts[0] + parts[1]);
    }
  }
};
