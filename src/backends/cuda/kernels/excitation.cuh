// What the two launches of a squeeze-and-excite block share. A block takes one image, a slice of ACROSS packets of its
// channels, and a part of its pixels. A thread keeps to one packet, and its row of threads takes every `down`th pixel
// and hidden unit.
#pragma once

#include "view.cuh"

constexpr int threads = 256, down = threads / ACROSS, rounds = (HIDDEN + down - 1) / down;
typedef WEIGHTS Weights;
constexpr int lanes = Weights::lanes;

struct Share {
  int image, packet, column, row;
  bool has_channels;
  /// Each of squeeze.cuh's blocks for an image adds one term to each hidden unit's sum.
  int term, terms;
  u32 first_pixel, pixel_step;
  Weights::Lanes weights[rounds];

  /// `blocks` is [image, slice, part], and `matrix` is [hidden unit, channel].
  DEVICE Share(const SPACE& blocks, const Weights& matrix) {
    Position<3> at;
    blocks.locate(blockIdx.x, at);
    const int parts = blocks.extents[2].value;
    column = threadIdx.x % ACROSS, row = threadIdx.x / ACROSS;
    image = at[0], packet = at[1] * ACROSS + column, has_channels = packet < CHANNELS / lanes;
    term = at[1] * parts + at[2], terms = blocks.extents[1].value * (WHOLE_MEANS ? 1 : parts);
    first_pixel = at[2] * down + row, pixel_step = parts * down;
#pragma unroll
    for (int round = 0; round < rounds; ++round)
      weights[round] = matrix.load_if(has_channels && has_unit(round), matrix.offset({{unit(round), packet}}));
  }

  DEVICE int unit(int round) const { return round * down + row; }
  DEVICE bool has_unit(int round) const { return unit(round) < HIDDEN; }
  /// The terms lie as [image, hidden unit, term].
  DEVICE int first_term(int round) const { return (image * HIDDEN + unit(round)) * terms; }
  DEVICE Position<4> place(const PIXELS& pixels, u32 pixel) const {
    Position<4> at = {{image, packet}};
    pixels.locate(pixel, at);
    return at;
  }
};

/// Over a row of threads.
DEVICE float sum_across(float value) {
#pragma unroll
  for (int mask = 1; mask < ACROSS; mask *= 2) value += __shfl_xor_sync(~0u, value, mask);
  return value;
}

/// Sums each channel over the block. Thread i applies `finish` to channel i of the slice, and every thread gets the
/// results for its packet. A kernel may call it once.
template <class Finish>
DEVICE void sum_down(float (&values)[lanes], Finish finish) {
  typedef Vector<float, lanes> Sums;
  __shared__ Sums parts[threads / 32][ACROSS], totals[ACROSS];
  Sums own;
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) {
    own.at[lane] = values[lane];
#pragma unroll
    for (int mask = ACROSS; mask < 32; mask *= 2) own.at[lane] += __shfl_xor_sync(~0u, own.at[lane], mask);
  }
  if (threadIdx.x % 32 < ACROSS) parts[threadIdx.x / 32][threadIdx.x % 32] = own;
  __syncthreads();
  if (threadIdx.x < ACROSS * lanes) {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < threads / 32; ++warp) total += parts[warp][threadIdx.x / lanes].at[threadIdx.x % lanes];
    totals[threadIdx.x / lanes].at[threadIdx.x % lanes] = finish(total);
  }
  __syncthreads();
  own = totals[threadIdx.x % ACROSS];
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) values[lane] = own.at[lane];
}
