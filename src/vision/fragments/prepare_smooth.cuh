// Prepares frames with Pillow's filters. A thread makes one pixel, and those of a column share its weights.
#include "vision/fragments/frame_access.cuh"

constexpr int tile_height = PreparationJob::smooth_tile_height, shared_taps = 128;

template <bool IsNv12>
DEVICE Rgb smooth(const PreparationJob& job, const FrameRow& frame, int y, int x, int (&weights)[shared_taps][32]) {
  if (frame.height == frame.resized_height && frame.width == frame.resized_width)
    return read_pixel<IsNv12>(job, frame, y, x);
  const Taps across(x, frame.width, frame.resized_width, job.filter);
  for (int tap = threadIdx.y; tap < min(across.count, shared_taps); tap += tile_height)
    weights[tap][threadIdx.x] = across.weight(tap);
  __syncthreads();

  const Taps down(y, frame.height, frame.resized_height, job.filter);
  Rgb sum = {};
  for (int row = 0; row < down.count; ++row) {
    Rgb line = {};
    for (int tap = 0; tap < across.count; ++tap) {
      const int weight = tap < shared_taps ? weights[tap][threadIdx.x] : across.weight(tap);
      const Rgb sample = read_pixel<IsNv12>(job, frame, down.first + row, across.first + tap);
#pragma unroll
      for (int c = 0; c < 3; ++c) line.at[c] += sample.at[c] * weight;
    }
    const int weight = down.weight(row);
#pragma unroll
    for (int c = 0; c < 3; ++c) sum.at[c] += Taps::level(line.at[c]) * weight;
  }
  return Rgb{{Taps::level(sum.at[0]), Taps::level(sum.at[1]), Taps::level(sum.at[2])}};
}

extern "C" __global__ void __launch_bounds__(32 * tile_height, 4) run(const PreparationJob job) {
  __shared__ int weights[shared_taps][32];
  let_next_start();
  const Position at(job, tile_height);
  wait_for_previous();
  const FrameRow frame = job.frames[at.image];
  const int y = nearest_y(frame, at.row), x = nearest_x(frame, at.column);
  const Rgb colour =
      frame.chroma != nullptr ? smooth<true>(job, frame, y, x, weights) : smooth<false>(job, frame, y, x, weights);
  write_pixel(job, frame, at, colour);
}
