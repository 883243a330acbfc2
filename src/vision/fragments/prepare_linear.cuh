// Prepares frames with OpenCV's linear filter. A thread reads all that its pixels need before it writes any.
#include "vision/fragments/frame_access.cuh"

constexpr int tile_height = PreparationJob::linear_tile_height, rows = tile_height / 8;

template <bool IsNv12>
DEVICE void blend(const PreparationJob& job, const FrameRow& frame, const Position& at, Rgb (&colours)[rows]) {
  const Pair<across_bits> across(nearest_x(frame, at.column), frame.width, frame.resized_width);
#pragma unroll
  for (int i = 0; i < rows; ++i) {
    const Pair<down_bits> down(nearest_y(frame, at.row + 8 * i), frame.height, frame.resized_height);
    const auto read = [&](int y, int x) { return read_pixel<IsNv12>(job, frame, y, x); };
    const Rgb corners[4] = {read(down.first, across.first), read(down.second, across.first),
                            read(down.first, across.second), read(down.second, across.second)};
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      colours[i].at[c] = blended_level(
          across.blend(down.blend(corners[0].at[c], corners[1].at[c]), down.blend(corners[2].at[c], corners[3].at[c])));
    }
  }
}

extern "C" __global__ void __launch_bounds__(256, 4) run(const PreparationJob job) {
  let_next_start();
  Position at(job, tile_height);
  wait_for_previous();
  const FrameRow frame = job.frames[at.image];
  Rgb colours[rows] = {};
  if (at.row + tile_height > frame.top && at.row < frame.top + frame.resized_height)
    frame.chroma != nullptr ? blend<true>(job, frame, at, colours) : blend<false>(job, frame, at, colours);
#pragma unroll
  for (int i = 0; i < rows; ++i, at.row += 8) write_pixel(job, frame, at, colours[i]);
}
