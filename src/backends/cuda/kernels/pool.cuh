// Pooling with any window. A thread makes one packet of channels, and loads BATCH taps at a time.
#include "pooling.cuh"

extern "C" __global__ void __launch_bounds__(256, 2) run(SPACE space, Window window, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const Result::Extras extras = result.fetch(at);
  Pooled pooled = Pooled::of(blank());
  int cells = 0, padded_cells = 0;
#pragma unroll 1
  for (int first = 0; first < TAPS; first += BATCH) {
    Input::Lanes packets[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      Spot shift;
      window.reach(first + i, Spot(), shift);
      Result::At source = at;
      bool is_padded = TAPS % BATCH == 0 || first + i < TAPS;
      const bool inside = window.to_input(shift, source) && is_padded;
      packets[i] = input.load_if(inside, input.offset(source), blank());
#pragma unroll
      for (int axis = 0; axis < SPATIAL; ++axis) {
        is_padded &= source[axis + 2] < window.input[axis] + window.pad_end[axis];
      }
      cells += inside, padded_cells += is_padded;
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) pooled.add(Pooled::of(packets[i]));
  }
  pooled.finish(cells, padded_cells);
  result.store(at, pooled.values, extras);
}
