// The three products of inverted_residual.cuh in INT8. A slice is one plane of 16 channels. The sums are exact, and
// are scaled and rounded just as the separate kernels would.
//
// The depthwise step reads codes of type EXPANDED_CODE, and the projection FILTERED_CODE. INPUT_ZERO and EXPANDED_ZERO
// are the zero points of the first two products' inputs.
#pragma once

#include "inverted_residual_share.cuh"

/// A word has two taps of a column of both MMAs.
constexpr int tap_words = (TAPS + 7) / 8;
/// What fills the cells outside the image.
constexpr u32 padding = (u8)EXPANDED_ZERO * 0x01010101u;

/// A sum of so many terms that starts here is the bits of a float, if it must stay below 2^22. A subtraction then
/// converts it, at twice the rate of the conversion instruction.
DEVICE constexpr i32 origin_for(int terms) { return terms < (1 << 22) / (255 * 128) ? 0x4B400000 : 0; }

/// What makes real numbers of the sums of four channels.
struct Scaling {
  Four scales, bias;

  /// The projection's follow its `starts`.
  static DEVICE Scaling of(const Sums* starts, int packet) {
    return ((const Scaling*)(starts + FILTERS / 4))[min(packet, FILTERS / 4 - 1)];
  }
  /// For sums that started from `origin`.
  DEVICE Four operator()(const Sums& sums, i32 origin = 0) const {
    Four reals;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = origin != 0 ? __int_as_float(sums.at[i]) - rounding_shift : sums.at[i];
      reals.at[i] = fmaf(sum, scales.at[i], bias.at[i]);
    }
    return reals;
  }
};

/// One product's constants for a slice, by a lane's place in its row.
struct Channels {
  Scaling scaling[4];
  /// The correction for the input's zero point, as the sums of both MMAs start.
  Sums starts[2][4];
};

/// The weights of one slice.
struct Record {
#if EXPANDS
  Words expand[terms][32];
  Channels expanded;
#endif
#if PROJECTS
  Vector<u32, 2> project[filter_pairs][32];
#endif
  Words taps[8][tap_words];
  Channels filtered;
};

template <class T, class Activation>
DEVICE u32 codes_of(const Four& reals, Activation activation) {
  return Code<T>::pack(unrounded(activation(reals.at[0])), unrounded(activation(reals.at[1])),
                       unrounded(activation(reals.at[2])), unrounded(activation(reals.at[3])));
}

struct Products : Share {
  template <bool has_zero_point, int tiles>
  DEVICE void start_sums(Sum (&totals)[tiles][2][4], const Channels& channels, i32 origin) const {
#pragma unroll
    for (int mma = 0; mma < 2; ++mma) {
      const Sums first = has_zero_point ? channels.starts[mma][lane % 4] : Sums();
#pragma unroll
      for (int i = 0; i < 4 * tiles; ++i) totals[i / 4][mma][i % 4] = first.at[i % 4] + origin;
    }
  }

#if EXPANDS
  DEVICE void expand(const Record& record, char* plane) const {
    Sum totals[INPUT_TILES][2][4];
    start_sums<INPUT_ZERO != 0>(totals, record.expanded, origin_for(CHANNELS));
#pragma unroll
    for (int term = 0; term < terms; ++term) {
      const Words b = record.expand[term][lane];
#pragma unroll
      for (int i = 0; i < 2 * INPUT_TILES; ++i)
        MmaSync<Input::Element, i8>::run(totals[i / 2][i % 2], inputs[i / 2][term], b.at[i % 2 * 2],
                                         b.at[i % 2 * 2 + 1]);
    }
    const Scaling scaling = record.expanded.scaling[lane % 4];
#pragma unroll
    for (int i = 0; i < 2 * INPUT_TILES; ++i) {
      const int tile = i / 2, lower = i % 2;
      const u32 codes = codes_of<EXPANDED_CODE>(scaling(neighbours(totals[tile], lower), origin_for(CHANNELS)),
                                                [](float x) { return after_expand(x); });
      if (targets[tile][lower] >= 0) *(u32*)(plane + targets[tile][lower]) = codes;
    }
  }
#endif

  DEVICE void filter(const Record& record, u32 plane, float (&values)[OUTPUT_TILES][2][4]) const {
    Sum totals[OUTPUT_TILES][2][4];
    start_sums<EXPANDED_ZERO != 0>(totals, record.filtered, origin_for(TAPS));
    Words words[tap_words];
#pragma unroll
    for (int i = 0; i < tap_words; ++i) words[i] = record.taps[lane / 4][i];
    // Byte 2 * (tap % 2) + mma of a word goes to its channel's place in the lane that has the diagonal, among zeros.
    const u32 place = only_if(lane / 8 == lane % 4, 1 << lane / 4 % 2 * 4);
    const auto diagonal = [&](int tap, int mma) {
      return __byte_perm(words[tap / 8].at[tap / 2 % 4], 0, 0x4444 ^ place * ((4 ^ (tap % 2 * 2 + mma)) << 8 * mma));
    };
#pragma unroll
    for (int pair = 0; pair < TAPS / 2; ++pair) {
      const u32 b[2][2] = {{diagonal(2 * pair, 0), diagonal(2 * pair + 1, 0)},
                           {diagonal(2 * pair, 1), diagonal(2 * pair + 1, 1)}};
      const u32 source = plane + (lane < 16 ? tap_bytes(2 * pair) : tap_bytes(2 * pair + 1));
#pragma unroll
      for (int tile = 0; tile < OUTPUT_TILES; ++tile) {
        u32 a[4];
        load_matrices(a, source + windows[tile]);
        MmaSync<EXPANDED_CODE, i8>::run(totals[tile][0], a, b[0][0], b[0][1]);
        MmaSync<EXPANDED_CODE, i8>::run(totals[tile][1], a, b[1][0], b[1][1]);
      }
    }
#pragma unroll
    for (int tile = 0; TAPS % 2 != 0 && tile < OUTPUT_TILES; ++tile) {
      u32 upper, lower;
      load_two_matrices(upper, lower, plane + windows[tile] + tap_bytes(TAPS - 1));
#pragma unroll
      for (int mma = 0; mma < 2; ++mma)
        multiply_short<EXPANDED_CODE>(totals[tile][mma], upper, lower, diagonal(TAPS - 1, mma));
    }
    const Scaling scaling = record.filtered.scaling[lane % 4];
#pragma unroll
    for (int i = 0; i < 2 * OUTPUT_TILES; ++i) {
      const Four reals = scaling(neighbours(totals[i / 2], i % 2), origin_for(TAPS));
#pragma unroll
      for (int j = 0; j < 4; ++j) values[i / 2][j / 2][i % 2 * 2 + j % 2] = reals.at[j];
    }
  }

#if PROJECTS
  DEVICE void project(const Record& record, const float (&values)[OUTPUT_TILES][2][4]) {
    u32 a[OUTPUT_TILES][2];
#pragma unroll
    for (int i = 0; i < 2 * OUTPUT_TILES; ++i)
      a[i / 2][i % 2] =
          codes_of<FILTERED_CODE>(neighbours(values[i / 2], i % 2), [](float x) { return after_depthwise(x); });
#pragma unroll
    for (int n = 0; n < filter_pairs; ++n) {
      const Vector<u32, 2> b = record.project[n][lane];
#pragma unroll
      for (int i = 0; i < 2 * OUTPUT_TILES; ++i)
        multiply_short<FILTERED_CODE>(sums[i / 2][n][i % 2], a[i / 2][0], a[i / 2][1], b.at[i % 2]);
    }
  }
#endif
};
