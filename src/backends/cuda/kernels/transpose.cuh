// A program whose main input runs along READ_AXIS and whose output runs along WRITE_AXIS. A block turns one tile
// round in shared memory, so that both sides move whole cache lines.
#include "result.cuh"

constexpr int threads = 256;
typedef INPUT Input;

/// The extents are in elements.
extern "C" __global__ void __launch_bounds__(threads)
    run(SPACE tiles, int read_extent, int write_extent, Input input, Result result) {
  let_next_start();
  __shared__ Value<Input::Element> tile[WRITE_TILE][READ_TILE + 1];
  Result::At corner;
  tiles.locate(blockIdx.x, corner);
  const int read_start = corner[READ_AXIS] * READ_TILE, write_start = corner[WRITE_AXIS] * WRITE_TILE;
  Result::At at = corner;
  wait_for_previous();

  constexpr int across = READ_TILE / Input::lanes, reads = across * WRITE_TILE / threads;
  const int column = threadIdx.x % across, row = threadIdx.x / across;
  Input::Lanes packets[reads];
  at[READ_AXIS] = corner[READ_AXIS] * across + column;
#pragma unroll
  for (int i = 0; i < reads; ++i) {
    at[WRITE_AXIS] = write_start + row + i * (threads / across);
    packets[i] =
        input.load_if(at[READ_AXIS] * Input::lanes < read_extent && at[WRITE_AXIS] < write_extent, input.offset(at));
  }
#pragma unroll
  for (int i = 0; i < reads; ++i) {
#pragma unroll
    for (int lane = 0; lane < Input::lanes; ++lane) {
      tile[row + i * (threads / across)][column * Input::lanes + lane] = packets[i][lane];
    }
  }
  __syncthreads();

  constexpr int down = WRITE_TILE / Result::lanes;
  at[WRITE_AXIS] = corner[WRITE_AXIS] * down + threadIdx.x % down;
#pragma unroll
  for (int i = 0; i < down * READ_TILE / threads; ++i) {
    const int line = threadIdx.x / down + i * (threads / down);
    at[READ_AXIS] = read_start + line;
    Value<Input::Element> values[Result::lanes];
#pragma unroll
    for (int lane = 0; lane < Result::lanes; ++lane)
      values[lane] = tile[threadIdx.x % down * Result::lanes + lane][line];
    if (at[READ_AXIS] < read_extent && at[WRITE_AXIS] * Result::lanes < write_extent) result.store(at, values);
  }
}
