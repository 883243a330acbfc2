// One warp's share of inverted_residual.cuh: its pixels, and the layout of the products' operands.
//
// A product's 16 channels are two MMAs of 8 columns, permuted to leave each lane with four neighbours: column c of MMA
// m is channel c / 2 * 4 + 2 * m + c % 2.
#pragma once

#include "result.cuh"
#include "warp.cuh"
#include "window.cuh"

typedef INPUT Input;
typedef SUM Sum;
typedef Vector<u32, 4> Words;
typedef Vector<float, 4> Four;
typedef Vector<Sum, 4> Sums;
constexpr int threads = 32 * TEAMS * TEAM_WARPS, slices = (EXPANDED + 15) / 16, filter_pairs = (FILTERS + 15) / 16;
/// A term is 32 bytes of the input's channels, of which a lane loads 8.
constexpr int term_channels = 4 * Input::lanes, terms = (CHANNELS + term_channels - 1) / term_channels;
constexpr int kernel_x = KERNEL::at(1), stride_y = STRIDE::at(0), stride_x = STRIDE::at(1);
constexpr int halo_y = (TILE_Y - 1) * stride_y + KERNEL::at(0), halo_x = (TILE_X - 1) * stride_x + kernel_x;
/// A plane has 16 bytes for each pixel under the tile's windows.
constexpr int plane_bytes = halo_y * PITCH * 16, slice_planes = sizeof(Input::Element);

/// Columns are grouped by their remainder under the stride, so that one tap of neighbouring outputs reads neighbours.
DEVICE constexpr int cell_bytes(u32 y, u32 x) {
  return (y * PITCH + x % stride_x * ((halo_x + stride_x - 1) / stride_x) + x / stride_x) * 16;
}
DEVICE constexpr int tap_bytes(int tap) { return cell_bytes(tap / kernel_x, tap % kernel_x); }

/// `value` or 0, in a way that hides the choice. The compiler has copied MMAs into both sides of a choice between their
/// operands, and a warp that is divided there never meets again.
DEVICE u32 only_if(bool condition, u32 value) {
  value = condition ? value : 0;
  asm volatile("" : "+r"(value));
  return value;
}

/// A lane's four neighbours in row g, or if `lower` in row g + 8, of two MMAs.
template <class T>
DEVICE Vector<T, 4> neighbours(const T (&mmas)[2][4], int lower) {
  return {{mmas[0][2 * lower], mmas[0][2 * lower + 1], mmas[1][2 * lower], mmas[1][2 * lower + 1]}};
}

/// One warp's share: INPUT_TILES and OUTPUT_TILES of 16 pixels each.
struct Share {
  int lane, first_pixel;
  /// Both are offsets in a slice's planes. A pixel that is not wanted has the target -1.
  int targets[INPUT_TILES][2], windows[OUTPUT_TILES];
  Offset sources[INPUT_TILES][2];
  Sum sums[OUTPUT_TILES][PROJECTS ? filter_pairs : 1][2][4];

  DEVICE int pixel(int tile, int row) const { return first_pixel + tile * (16 * TEAM_WARPS) + row; }

  /// Finds the windows. The projection's sums start from `starts` in the team that `is_first`, and else from zero.
  DEVICE void start(const Sums* starts, bool is_first) {
    lane = threadIdx.x % 32, first_pixel = threadIdx.x / 32 % TEAM_WARPS * 16;
#pragma unroll
    for (int tile = 0; tile < OUTPUT_TILES; ++tile) {
      const u32 own = min(pixel(tile, lane % 16), TILE_Y * TILE_X - 1);
      windows[tile] = cell_bytes(own / TILE_X * stride_y, 0) + own % TILE_X * 16;
#pragma unroll
      for (int n = 0; n < filter_pairs; ++n) {
        Sums four = {};
        if (HAS_STARTS && is_first && 4 * n + lane % 4 < FILTERS / 4) four = starts[4 * n + lane % 4];
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[tile][n][i / 4][i % 4] = four.at[i / 4 * 2 + i % 2];
      }
    }
  }

  /// The block reads SPAN_Y x SPAN_X pixels of the image, which cover all that its windows have inside it. The rest
  /// of each plane keeps its padding. The image may be smaller than that.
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
      const int own_bytes = EXPANDS ? lane % 4 * 4 : lane % 2 * plane_bytes;
      targets[i / 2][i % 2] = is_own && within(y, halo_y) && within(x, halo_x) ? cell_bytes(y, x) + own_bytes : -1;
    }
  }

#if EXPANDS
  u32 inputs[INPUT_TILES][terms][4];

  DEVICE void load(const Input& input) {
#pragma unroll
    for (int i = 0; i < 2 * INPUT_TILES * terms; ++i) {
      const int term = i % terms, tile = i / terms / 2, lower = i / terms % 2;
      const int channel = term * term_channels + lane % 4 * Input::lanes;
      const Input::Lanes own =
          input.load_if((term + 1) * term_channels <= CHANNELS || channel < CHANNELS, sources[tile][lower] + channel);
      inputs[tile][term][lower] = own.words[0], inputs[tile][term][lower + 2] = own.words[1];
    }
  }
#else
  /// A slice of codes is half a sector of L2, so its loads go through L1, which has the other half for the next slice.
  DEVICE void stage(const Input& input, int slice, char* planes) const {
    const int channel = 16 * slice + lane % 2 * 8;
#pragma unroll
    for (int tile = 0; tile < INPUT_TILES; ++tile) {
      if (targets[tile][0] < 0 || channel >= CHANNELS || lane % 2 >= slice_planes) continue;
      stage_bytes<slice_planes == 1>(shared_address(planes) + targets[tile][0],
                                     input.data + sources[tile][0] + channel);
    }
  }
#endif
};
