// Any convolution or transposed convolution, straight from global memory. A thread makes one packet of filters, all
// of one group, for PIXELS steps along the last axis. Each row of the grid takes one phase.
#include "result.cuh"
#include "window.cuh"

typedef INPUT Input;
constexpr int lanes = Result::lanes, last = SPATIAL + 1;
/// With few channels, only the loads of several taps together keep the memory busy.
constexpr int taps_together = TRANSPOSED || CHANNELS > 4 ? 1 : TAPS* CHANNELS <= 36 ? TAPS : 4;

/// The axes of `weights` are the group, the filter, the channel and the tap.
extern "C" __global__ void __launch_bounds__(256, 2)
    run(SPACE space, Window window, Input input, WEIGHTS weights, BIAS bias, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  at[last] *= PIXELS;
  const Spot phases = Window::phase(blockIdx.y);
  const int group = at[1] / (FILTERS / lanes), filter = at[1] % (FILTERS / lanes);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const auto start = bias.load(Position<1>{{at[1]}});
  float sums[PIXELS][lanes] = {};
#pragma unroll taps_together
  for (int tap = 0; tap < TAPS; ++tap) {
    Spot shift;
    if (!window.reach(tap, phases, shift)) continue;
    Offset offsets[PIXELS];
    bool inside[PIXELS];
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; ++pixel) {
      Result::At source = at;
      source[1] = group * (CHANNELS / Input::lanes), source[last] += pixel;
      inside[pixel] = window.to_input(shift, source);
      offsets[pixel] = input.offset(source);
    }
#pragma unroll(Input::lanes < 4 ? 4 / Input::lanes : 1)
    for (int packet = 0; packet < CHANNELS / Input::lanes; ++packet) {
      Input::Lanes cells[PIXELS];
#pragma unroll
      for (int pixel = 0; pixel < PIXELS; ++pixel) {
        cells[pixel] = input.load_if(inside[pixel], offsets[pixel] + packet * input.stride(1));
      }
#pragma unroll
      for (int channel = 0; channel < Input::lanes; ++channel) {
        const auto factors = weights.load(Position<4>{{group, filter, packet * Input::lanes + channel, tap}});
#pragma unroll
        for (int i = 0; i < PIXELS * lanes; ++i)
          sums[i / lanes][i % lanes] += cells[i / lanes][channel] * factors[i % lanes];
      }
    }
  }
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; ++pixel) {
    Result::At target = at;
    target[last] += pixel;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) sums[pixel][lane] += start[lane];
    if (window.to_output(phases, target)) result.store(target, sums[pixel]);
  }
}
