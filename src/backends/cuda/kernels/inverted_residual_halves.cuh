// The three products of inverted_residual.cuh in FP16. A slice has two planes of 8 channels.
#pragma once

#include "inverted_residual_share.cuh"

constexpr int tap_words = (TAPS + 3) / 4;
/// What fills the cells outside the image.
constexpr u32 padding = 0;

/// The weights of one slice.
struct Record {
#if EXPANDS
  Words expand[terms][32];
  Four expand_bias[2][4];
#endif
#if PROJECTS
  Words project[filter_pairs][32];
#endif
  /// For each column: the pairs of taps, with the two planes side by side.
  Words taps[8][tap_words];
  Four depthwise_bias[2][4];
};

/// Clamping commutes with rounding, and costs less after it. The bounds are the bits of halves.
template <u32 low, u32 high>
DEVICE u32 clamped(float a, float b) {
#if __CUDA_ARCH__ >= 800
  const u32 pair = low == 0 ? maths::rectified_pair(a, b) : maths::max_of_pairs(pack_halves(a, b), low * 0x10001);
  return high == 0x7C00 ? pair : maths::min_of_pairs(pair, high * 0x10001);
#else
  const auto clamp = [](float x) { return maths::at_most(maths::at_least(x, low_half(low)), low_half(high)); };
  return pack_halves(clamp(a), clamp(b));
#endif
}

/// The projection's sums started from its bias, and are its results.
struct Scaling {
  static DEVICE Scaling of(const Sums* /*starts*/, int /*packet*/) { return {}; }
  DEVICE Four operator()(const Sums& sums) const { return sums; }
};

struct Products : Share {
#if EXPANDS
  DEVICE void expand(const Record& record, char* planes) const {
    float values[INPUT_TILES][2][4];
    const Four bias[2] = {record.expand_bias[0][lane % 4], record.expand_bias[1][lane % 4]};
#pragma unroll
    for (int term = 0; term < terms; ++term) {
      const Words b = record.expand[term][lane];
#pragma unroll
      for (int i = 0; i < 2 * INPUT_TILES; ++i) {
        const int tile = i / 2, plane = i % 2;
        if (term == 0)
          multiply_onto(values[tile][plane], inputs[tile][0], b.at[2 * plane], b.at[2 * plane + 1], bias[plane]);
        if (term > 0) multiply_halves(values[tile][plane], inputs[tile][term], b.at[2 * plane], b.at[2 * plane + 1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * INPUT_TILES; ++i) {
      const int tile = i / 4, plane = i / 2 % 2, lower = i % 2;
      const u32 pair = AFTER_EXPAND(values[tile][plane][2 * lower], values[tile][plane][2 * lower + 1]);
      if (targets[tile][lower] >= 0) *(u32*)(planes + plane * plane_bytes + targets[tile][lower]) = pair;
    }
  }
#endif

  DEVICE void filter(const Record& record, u32 planes, float (&values)[OUTPUT_TILES][2][4]) const {
    // These pick a word's first or second half for the lane that has the diagonal, and zeros for the others.
    const u32 place = only_if(lane / 8 == lane % 4, lane & 4 ? 0x100 : 1);
    const u32 first = 0x4444 ^ place * (0x44 ^ 0x10), second = 0x4444 ^ place * (0x44 ^ 0x32);
    const Four bias[2] = {record.depthwise_bias[0][lane % 4], record.depthwise_bias[1][lane % 4]};
    Words words[tap_words];
#pragma unroll
    for (int i = 0; i < tap_words; ++i) words[i] = record.taps[lane / 4][i];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap += 2) {
      // A last, odd tap takes both planes in one load.
      const bool is_odd = tap + 1 == TAPS;
      const u32 source = planes + (lane < 16 ? tap_bytes(tap)
                                   : is_odd  ? tap_bytes(tap) + plane_bytes
                                             : tap_bytes(tap + 1));
#pragma unroll
      for (int tile = 0; tile < OUTPUT_TILES; ++tile) {
        u32 a[4];
#pragma unroll
        for (int plane = 0; plane < 2; ++plane) {
          const u32 word = words[tap / 4].at[tap % 4 + plane];
          const u32 b0 = __byte_perm(word, 0, first), b1 = is_odd ? 0 : __byte_perm(word, 0, second);
          if (plane == 0 || !is_odd) load_matrices(a, source + windows[tile] + plane * plane_bytes);
          const u32 upper = is_odd && plane ? 0 : b0, lower = is_odd && plane ? b0 : b1;
          if (tap == 0) multiply_onto(values[tile][plane], a, upper, lower, bias[plane]);
          if (tap > 0) multiply_halves(values[tile][plane], a, upper, lower);
        }
      }
    }
    if (!NEEDS_PROBE) return;
    // The zeros off the diagonal turn one channel's infinity into a NaN in every column of its row.
    float probe = 0;
#pragma unroll
    for (int i = 0; i < 4 * OUTPUT_TILES; ++i) probe += values[i / 4][i / 2 % 2][i % 2 * 2];
    if (__any_sync(~0u, !(fabsf(probe) < 3e38f))) filter_singly(record, planes, values);
  }

  /// The same, with each channel's own taps alone.
  DEVICE void filter_singly(const Record& record, u32 planes, float (&values)[OUTPUT_TILES][2][4]) const {
#pragma unroll
    for (int i = 0; i < 8 * OUTPUT_TILES; ++i) {
      const int tile = i / 8, plane = i / 4 % 2, column = lane % 4 * 2 + i % 2;
      const u32 window = planes + plane * plane_bytes + __shfl_sync(~0u, windows[tile], lane / 4 + i / 2 % 2 * 8);
      float sum = record.depthwise_bias[plane][lane % 4].at[i % 4];
#pragma unroll 1
      for (int tap = 0; tap < TAPS; ++tap) {
        const u32 weights = record.taps[column][tap / 4].at[(tap & 2) + plane];
        u32 pair;
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(pair) : "r"(window + tap_bytes(tap) + lane % 4 * 4));
        sum += (i % 2 ? high_half(pair) : low_half(pair)) * (tap % 2 ? high_half(weights) : low_half(weights));
      }
      values[tile][plane][i % 4] = sum;
    }
  }

#if PROJECTS
  DEVICE void project(const Record& record, const float (&values)[OUTPUT_TILES][2][4]) {
    u32 a[OUTPUT_TILES][4];
#pragma unroll
    for (int i = 0; i < 4 * OUTPUT_TILES; ++i) {
      a[i / 4][i % 4] = AFTER_DEPTHWISE(values[i / 4][i / 2 % 2][i % 2 * 2], values[i / 4][i / 2 % 2][i % 2 * 2 + 1]);
    }
#pragma unroll
    for (int n = 0; n < filter_pairs; ++n) {
      const Words b = record.project[n][lane];
#pragma unroll
      for (int i = 0; i < 2 * OUTPUT_TILES; ++i)
        multiply_halves(sums[i / 2][n][i % 2], a[i / 2], b.at[i % 2 * 2], b.at[i % 2 * 2 + 1]);
    }
  }
#endif
};
