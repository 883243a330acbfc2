// What both attention kernels do to their scores.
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
