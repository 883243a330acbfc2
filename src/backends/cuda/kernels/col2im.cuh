// Each pixel sums the terms that windows have for it. `input` has those of the first tap, and the next are `windows`
// on.
#include "result.cuh"
#include "window.cuh"

extern "C" __global__ void __launch_bounds__(256)
    run(SPACE space, Window window, i64 windows, INPUT input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  Spot phases;
  Result::At steps = at;
#pragma unroll
  for (int axis = 0; axis < SPATIAL; ++axis) {
    phases[axis] = at[axis + 2] % STRIDE::at(axis);
    steps[axis + 2] /= STRIDE::at(axis);
  }
  float sums[1] = {};
#pragma unroll(TAPS <= 16 ? TAPS : 4)
  for (int tap = 0; tap < TAPS; ++tap) {
    Spot shift;
    Result::At source = steps;
    const bool covers = window.reach(tap, phases, shift) && window.to_input(shift, source);
    sums[0] += input.load_if(covers, input.offset(source) + tap * (Offset)windows)[0];
  }
  result.store(at, sums);
}
