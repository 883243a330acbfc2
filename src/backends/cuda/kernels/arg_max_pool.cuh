// Where in its own plane each window's largest element is. The first wins, and NaN beats every number.
#include "result.cuh"
#include "window.cuh"

typedef INPUT Input;
constexpr int lanes = Input::lanes;

extern "C" __global__ void __launch_bounds__(256) run(SPACE space, Window window, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  Value<Input::Element> best[lanes] = {};
  int places[lanes] = {};
  bool has_any = false;
#pragma unroll(TAPS <= 9 ? TAPS : 1)
  for (int tap = 0; tap < TAPS; ++tap) {
    Spot shift;
    window.reach(tap, Spot(), shift);
    Result::At source = at;
    const bool inside = window.to_input(shift, source);
    const Input::Lanes cell = input.load_if(inside, input.offset(source));
    u32 place = 0;
#pragma unroll
    for (int axis = 0; axis < SPATIAL; ++axis) place = place * window.input[axis] + source[axis + 2];
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      const bool wins = !has_any || cell[lane] > best[lane] || (cell[lane] != cell[lane] && best[lane] == best[lane]);
      if (inside && wins) best[lane] = cell[lane], places[lane] = place;
    }
    has_any |= inside;
  }
  result.store(at, places);
}
