// Pooling with small two-dimensional windows that overlap. A thread makes a tile of outputs, and pools each row of
// its inputs once for all the windows that hold it.
#include "pooling.cuh"

constexpr int kernel_y = KERNEL::at(0), kernel_x = KERNEL::at(1), stride_y = STRIDE::at(0), stride_x = STRIDE::at(1);
constexpr int rows = (TILE_Y - 1) * stride_y + kernel_y, columns = (TILE_X - 1) * stride_x + kernel_x;

extern "C" __global__ void __launch_bounds__(256) run(SPACE space, Window window, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  const int top = at[2] * (TILE_Y * stride_y) - window.pad_begin[0],
            left = at[3] * (TILE_X * stride_x) - window.pad_begin[1];
  const Offset corner = input.offset(Result::At{{at[0], at[1], top, left}});
  wait_for_previous();
  if (thread_index() >= space.count) return;

  Input::Lanes cells[rows][columns];
#pragma unroll
  for (int i = 0; i < rows * columns; ++i) {
    const int y = i / columns, x = i % columns;
    cells[y][x] = input.load_if(within(top + y, window.input[0]) && within(left + x, window.input[1]),
                                corner + y * input.stride(2) + x * input.stride(3), blank());
  }
  Pooled pooled[TILE_Y][TILE_X];
#pragma unroll
  for (int i = 0; i < rows * TILE_X; ++i) {
    const int row = i / TILE_X, x = i % TILE_X;
    Pooled line = Pooled::of(cells[row][x * stride_x]);
#pragma unroll
    for (int k = 1; k < kernel_x; ++k) line.add(Pooled::of(cells[row][x * stride_x + k]));
#pragma unroll
    for (int y = 0; y < TILE_Y; ++y) {
      if (row == y * stride_y) pooled[y][x] = line;
      if (row > y * stride_y && row < y * stride_y + kernel_y) pooled[y][x].add(line);
    }
  }
#pragma unroll
  for (int i = 0; i < TILE_Y * TILE_X; ++i) {
    const int y = i / TILE_X, x = i % TILE_X, up = top + y * stride_y, back = left + x * stride_x;
    const int height = window.input[0] - up, width = window.input[1] - back;
    pooled[y][x].finish((min(kernel_y, height) + min(up, 0)) * (min(kernel_x, width) + min(back, 0)),
                        min(kernel_y, height + window.pad_end[0]) * min(kernel_x, width + window.pad_end[1]));
    const Result::At target = {{at[0], at[1], at[2] * TILE_Y + y, at[3] * TILE_X + x}};
    if (target[2] < window.output[0] && target[3] < window.output[1]) result.store(target, pooled[y][x].values);
  }
}
