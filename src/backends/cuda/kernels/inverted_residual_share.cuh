// One warp's share of inverted_residual.cuh: its three products, and the layout of their operands.
//
// A slice has two planes of 8 channels. Both 1 x 1 products give their results in pairs of such planes, permuted to
// leave each lane with four neighbours: column c of plane p is channel c / 2 * 4 + 2 * p + c % 2.
#pragma once

#include "result.cuh"
#include "warp.cuh"
#include "window.cuh"

typedef INPUT Input;
typedef Vector<u32, 4> Words;
typedef Vector<float, 4> Four;
constexpr int threads = 32 * TEAMS * TEAM_WARPS, slices = (EXPANDED + 15) / 16, terms = (CHANNELS + 15) / 16;
constexpr int kernel_x = KERNEL::at(1), stride_y = STRIDE::at(0), stride_x = STRIDE::at(1);
constexpr int halo_y = (TILE_Y - 1) * stride_y + KERNEL::at(0), halo_x = (TILE_X - 1) * stride_x + kernel_x;
constexpr int tap_pairs = (TAPS + 1) / 2, tap_words = (tap_pairs + 1) / 2, filter_pairs = (FILTERS + 15) / 16;
/// A plane has 16 bytes for each pixel under the tile's windows.
constexpr int plane_bytes = halo_y * PITCH * 16, buffers = ROUNDS > 1 ? 2 : 1, stages = ROUNDS < 3 ? ROUNDS : 3;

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

struct Shared {
  Record records[stages][TEAMS];
  Words planes[buffers][TEAMS][2 * plane_bytes / 16];
};

/// Columns are grouped by their remainder under the stride, so that one tap of neighbouring outputs reads neighbours.
DEVICE constexpr int cell_bytes(u32 y, u32 x) {
  return (y * PITCH + x % stride_x * ((halo_x + stride_x - 1) / stride_x) + x / stride_x) * 16;
}
DEVICE constexpr int tap_bytes(int tap) { return cell_bytes(tap / kernel_x, tap % kernel_x); }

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

/// A lane's four neighbours in row g, or if `lower` in row g + 8, of two planes.
DEVICE Four neighbours(const float (&planes)[2][4], int lower) {
  return Four{{planes[0][2 * lower], planes[0][2 * lower + 1], planes[1][2 * lower], planes[1][2 * lower + 1]}};
}

/// One warp's share: INPUT_TILES and OUTPUT_TILES of 16 pixels each.
struct Share {
  int lane, first_pixel;
  /// Both are offsets in a plane. A pixel that is not wanted has the target -1.
  int targets[INPUT_TILES][2], windows[OUTPUT_TILES];
  Offset sources[INPUT_TILES][2];
  float sums[OUTPUT_TILES][PROJECTS ? filter_pairs : 1][2][4];

  DEVICE int pixel(int tile, int row) const { return first_pixel + tile * (16 * TEAM_WARPS) + row; }

  /// Finds the windows. The sums, which were zero, start from the bias in the one team that `has_bias`.
  DEVICE void start(const Four* bias, bool has_bias) {
#pragma unroll
    for (int tile = 0; tile < OUTPUT_TILES; ++tile) {
      const u32 own = min(pixel(tile, lane % 16), TILE_Y * TILE_X - 1);
      windows[tile] = cell_bytes(own / TILE_X * stride_y, 0) + own % TILE_X * 16;
#pragma unroll
      for (int n = 0; n < filter_pairs; ++n) {
        if (!has_bias || 4 * n + lane % 4 >= FILTERS / 4) continue;
        const Four four = bias[4 * n + lane % 4];
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[tile][n][i / 4][i % 4] = four.at[i / 4 * 2 + i % 2];
      }
    }
  }

  /// The block reads SPAN_Y x SPAN_X pixels of the image, which cover all that its windows have inside it. The rest
  /// of each plane stays zero, which is the padding. The image may be smaller than that.
  DEVICE void locate(const Input& input, const Window& window, const Result::At& corner) {
    const int top = corner[2] * stride_y - window.pad_begin[0], left = corner[3] * stride_x - window.pad_begin[1];
    const int first_y = max(min(top, window.input[0] - SPAN_Y), 0),
              first_x = max(min(left, window.input[1] - SPAN_X), 0);
    const Offset first = input.offset(Result::At{{corner[0], 0, first_y, first_x}});
#pragma unroll
    for (int i = 0; i < 2 * INPUT_TILES; ++i) {
      const u32 index = min(pixel(i / 2, EXPANDS ? i % 2 * 8 + lane / 4 : lane / 2), SPAN_Y * SPAN_X - 1);
      const int row = index / SPAN_X, column = index % SPAN_X, y = first_y - top + row, x = first_x - left + column;
      const bool exists = row < window.input[0] && column < window.input[1];
      const bool is_own = exists && pixel(i / 2, EXPANDS ? i % 2 * 8 + lane / 4 : lane / 2) < SPAN_Y * SPAN_X;
      sources[i / 2][i % 2] = first + (exists ? row * input.stride(2) + column * input.stride(3) : 0);
      targets[i / 2][i % 2] = is_own && within(y, halo_y) && within(x, halo_x) ? cell_bytes(y, x) : -1;
    }
  }

#if EXPANDS
  u32 inputs[INPUT_TILES][terms][4];

  DEVICE void load(const Input& input) {
#pragma unroll
    for (int i = 0; i < 2 * INPUT_TILES * terms; ++i) {
      const int term = i % terms, tile = i / terms / 2, lower = i / terms % 2;
      const Input::Lanes four =
          input.load_if(16 * term + 8 < CHANNELS || lane % 4 < 2, sources[tile][lower] + 16 * term + lane % 4 * 4);
      inputs[tile][term][lower] = four.words[0], inputs[tile][term][lower + 2] = four.words[1];
    }
  }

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
      if (targets[tile][lower] >= 0) *(u32*)(planes + lane % 4 * 4 + plane * plane_bytes + targets[tile][lower]) = pair;
    }
  }
#else
  DEVICE void stage(const Input& input, int slice, char* planes) const {
    const int channel = 16 * slice + lane % 2 * 8;
#pragma unroll
    for (int tile = 0; tile < INPUT_TILES; ++tile) {
      if (targets[tile][0] < 0 || channel >= CHANNELS) continue;
      stage_bytes(shared_address(planes) + lane % 2 * plane_bytes + targets[tile][0],
                  input.data + sources[tile][0] + channel);
    }
  }
#endif

  DEVICE void filter(const Record& record, u32 planes, float (&values)[OUTPUT_TILES][2][4]) const {
    // These pick a word's first or second half for the lane that has the diagonal, and zeros for the others.
    const u32 first = lane / 8 != lane % 4 ? 0x4444 : lane & 4 ? 0x1044 : 0x4410;
    const u32 second = lane / 8 != lane % 4 ? 0x4444 : lane & 4 ? 0x3244 : 0x4432;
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
