// The two kernels that prepare frames go from any size and layout to rows of a network's input in one pass. Their
// blocks are 32 by 8 threads, and each makes a tile of one image.
#pragma once

#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

/// This thread's first pixel of the input.
struct Position {
  int image, row, column;

  DEVICE Position(const PreparationJob& job, int tile_height) {
    const unsigned across = (job.width + 31) / 32, down = (job.height + tile_height - 1) / tile_height;
    image = blockIdx.x / across / down;
    row = blockIdx.x / across % down * tile_height + threadIdx.y;
    column = blockIdx.x % across * 32 + threadIdx.x;
  }
};

template <bool IsNv12>
DEVICE Rgb read_pixel(const PreparationJob& job, const FrameRow& frame, int y, int x) {
  const u8* pixel = frame.pixels + y * frame.steps[0] + x * frame.steps[1];
  Rgb colour;
  if (IsNv12) {
    const u8* chroma = frame.chroma + y / 2 * frame.chroma_steps[0] + x / 2 * frame.chroma_steps[1];
    colour = rgb_of(frame.yuv, pixel[0], chroma[0], chroma[frame.chroma_steps[2]]);
  } else {
    colour = Rgb{{pixel[0], pixel[frame.steps[2]], pixel[2 * frame.steps[2]]}};
  }
  const int grey = grey_of(colour.at[0], colour.at[1], colour.at[2]);
  return job.channels == 1 ? Rgb{{grey, grey, grey}} : colour;
}

/// A thread in the margin works on the frame's nearest pixel, whose colour is then not used.
DEVICE int nearest_y(const FrameRow& frame, int row) { return clamped(row - frame.top, 0, frame.resized_height - 1); }
DEVICE int nearest_x(const FrameRow& frame, int column) {
  return clamped(column - frame.left, 0, frame.resized_width - 1);
}

DEVICE void write_pixel(const PreparationJob& job, const FrameRow& frame, const Position& at, const Rgb& colour) {
  if (at.row >= job.height || at.column >= job.width) return;
  const bool is_inside =
      nearest_y(frame, at.row) == at.row - frame.top && nearest_x(frame, at.column) == at.column - frame.left;
  const i64 pixel = at.image * job.image_step + at.row * job.row_step + at.column * job.column_step;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    if (c >= job.channels) break;
    const int level = !is_inside ? margin_grey : job.is_reversed ? colour.at[2 - c] : colour.at[c];
    const float value = normalised((float)level, job.mean[c], job.scale[c]);
    const i64 index = pixel + c * job.channel_step;
    if (job.element == Element::f32) ((float*)job.target)[index] = value;
    if (job.element == Element::f16) assign(((f16*)job.target)[index], value);
    if (job.element == Element::u8) ((u8*)job.target)[index] = (u8)rintf(value);
  }
}
