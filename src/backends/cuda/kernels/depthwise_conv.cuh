// A two-dimensional convolution in which each channel feeds MULTIPLIER filters of its own. A thread makes one packet
// of filters for a tile of outputs, and so loads each input once for all of them.
//
// A tile's outputs lie a dilation apart, as its inputs do. It is one row high unless the kernel HOLDS_WEIGHTS.
//
// If it IS_QUANTISED the input and the weights are codes, whose sums FP32 holds exactly. The input's ZERO_POINT pads
// it.
#include "result.cuh"
#include "window.cuh"

typedef INPUT Input;
typedef WEIGHTS Weights;
constexpr int lanes = Result::lanes;
constexpr int kernel_y = KERNEL::at(0), kernel_x = KERNEL::at(1), stride_y = STRIDE::at(0), stride_x = STRIDE::at(1);
constexpr int rows = (TILE_Y - 1) * stride_y + kernel_y, columns = (TILE_X - 1) * stride_x + kernel_x;

/// The first output of tile `number` along an axis.
template <u32 length, u32 dilation>
DEVICE int first_output(u32 number) {
  return number / dilation * (length * dilation) + number % dilation;
}

/// The axes of `weights` are the filter, the row and the column. They, the bias and the scales are constants.
extern "C" __global__ void __launch_bounds__(128)
    run(SPACE space, Window window, Input input, Weights weights, BIAS bias, Result result, SCALES scales) {
  let_next_start();
  Result::At at;
  space.locate(min(thread_index(), space.count - 1), at);
  at[2] = first_output<TILE_Y, DILATION::at(0)>(at[2]), at[3] = first_output<TILE_X, DILATION::at(1)>(at[3]);
  const int top = at[2] * stride_y - window.pad_begin[0], left = at[3] * stride_x - window.pad_begin[1];
  const Offset corner = input.offset(Result::At{{at[0], at[1] * lanes / (MULTIPLIER * Input::lanes), top, left}});
  const auto start = bias.load(Position<1>{{at[1]}});
  Weights::Lanes held[HOLDS_WEIGHTS ? kernel_y * kernel_x : 1];
#pragma unroll
  for (int tap = 0; tap < (HOLDS_WEIGHTS ? kernel_y * kernel_x : 0); ++tap) {
    held[tap] = weights.load(at[1] * lanes + tap * FILTERS);
  }
  float sums[TILE_Y * TILE_X][lanes];
#pragma unroll
  for (int i = 0; i < TILE_Y * TILE_X * lanes; ++i) sums[i / lanes][i % lanes] = IS_QUANTISED ? 0 : start[i % lanes];
  const auto scale = IS_QUANTISED ? scales.load(Position<1>{{at[1]}}) : SCALES::Lanes();
  wait_for_previous();
  if (thread_index() >= space.count) return;

#pragma unroll(HOLDS_WEIGHTS ? rows : 1)
  for (int row = 0; row < rows; ++row) {
    const int down = row * DILATION::at(0);
    Input::Lanes cells[columns];
#pragma unroll
    for (int column = 0; column < columns; ++column) {
      const int across = column * DILATION::at(1);
      cells[column] = input.load_if(within(top + down, window.input[0]) && within(left + across, window.input[1]),
                                    corner + down * input.stride(2) + across * input.stride(3),
                                    filled<Input::Element, Input::lanes>(ZERO_POINT));
    }
#pragma unroll
    for (int y = 0; y < TILE_Y; ++y) {
      if (!within(row - y * stride_y, kernel_y)) continue;
#pragma unroll
      for (int k = 0; k < kernel_x; ++k) {
        const int tap = (row - y * stride_y) * kernel_x + k;
        const Weights::Lanes factors = HOLDS_WEIGHTS ? held[tap] : weights.load(at[1] * lanes + tap * FILTERS);
#pragma unroll
        for (int i = 0; i < TILE_X * lanes; ++i) {
          const int x = i / lanes, lane = i % lanes;
          sums[y * TILE_X + x][lane] += (cells[x * stride_x + k].real(lane / MULTIPLIER) - ZERO_POINT) * factors[lane];
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < TILE_Y * TILE_X; ++i) {
    const Result::At target = {
        {at[0], at[1], at[2] + i / TILE_X * DILATION::at(0), at[3] + i % TILE_X * DILATION::at(1)}};
#pragma unroll
    for (int lane = 0; IS_QUANTISED && lane < lanes; ++lane)
      sums[i][lane] = fmaf(sums[i][lane], scale[lane], start[lane]);
    if (target[2] < window.output[0] && target[3] < window.output[1]) result.store(target, sums[i]);
  }
}
