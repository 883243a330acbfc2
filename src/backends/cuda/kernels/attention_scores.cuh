// What the attention kernels do to their scores.
#pragma once

#include "view.cuh"

/// Where running maxima start. It is finite, so that keys that are all masked get weights of 0.
constexpr float lowest_score = -3.402823466e38f;

struct Sequences {
  int queries, keys;
  float scale;
};

/// A model's most negative number becomes infinite if its mask IS_NARROWED to FP16, and is restored here.
DEVICE float masked(float score, float scale, float mask) {
  return fmaf(score, scale, IS_NARROWED ? maths::at_least(mask, lowest_score) : mask);
}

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
  typedef MASK Mask;
  float largest[2], totals[2];
  Offset mask_rows[2];

  /// What turns a score into a power of two. The scale is positive.
  static DEVICE float rate(float scale) { return (MASKED ? 1 : scale) * maths::log2_e; }

  /// `at` has the image, the head and the warp's first query.
  DEVICE void start(const Mask& mask, Position<4> at, int queries) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      largest[row] = lowest_score, totals[row] = 0;
      mask_rows[row] = mask.offset({{at[0], at[1], min(at[2] + 8 * row + (int)threadIdx.x % 32 / 4, queries - 1), 0}});
    }
  }

  /// Turns the scores of the `count` keys from `first` on into weights, and shrinks the `columns` sums that earlier
  /// weights made. At least `sure` of those keys exist.
  template <int count, int sure, int columns>
  DEVICE void weigh(float* scores, float* sums, const Mask& mask, int first, const Sequences& lengths) {
    const int column = threadIdx.x % 4 * 2, left = lengths.keys - first - column;
    const float factor = rate(lengths.scale);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // Two chains of each, so that the instructions overlap.
      float peaks[2] = {largest[row], largest[row]}, parts[2] = {};
#pragma unroll
      for (int i = 0; i < count / 4; ++i) {
        float& score = scores[i / 2 * 4 + 2 * row + i % 2];
        const int key = i / 2 * 8 + i % 2;
        if (MASKED) {
          const int packet = (u32)(first + column) / Mask::lanes + key / Mask::lanes;
          const Offset offset = mask_rows[MASK_HAS_ROWS ? row : 0] + packet * mask.stride(3);
          score = masked(score, lengths.scale,
                         mask.load_if(key < sure || key - i % Mask::lanes < left, offset)[i % Mask::lanes]);
        }
        if (key >= sure && key >= left) score = -maths::infinity();
        peaks[i % 2] = fmaxf(peaks[i % 2], score);
      }
      const float peak = largest_among<4>(fmaxf(peaks[0], peaks[1]));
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
