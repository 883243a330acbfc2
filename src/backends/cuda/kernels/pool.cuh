// Maximum and average pooling. A thread makes one packet of channels, and loads BATCH taps at a time.
#include "result.cuh"
#include "window.cuh"

typedef INPUT Input;
typedef Value<Input::Element> Number;
constexpr int lanes = Input::lanes;

template <class T>
DEVICE void take_larger(Packet<T, lanes>& best, const Packet<T, lanes>& other) {
  Number larger[lanes];
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) larger[lane] = maths::max(best[lane], other[lane]);
  best = Packet<T, lanes>::of(larger);
}
#if __CUDA_ARCH__ >= 800
DEVICE void take_larger(Packet<f16, lanes>& best, const Packet<f16, lanes>& other) {
#pragma unroll
  for (int i = 0; 2 * i < lanes; ++i) best.pairs[i] = maths::max_of_pairs(best.pairs[i], other.pairs[i]);
}
#endif

extern "C" __global__ void __launch_bounds__(256) run(SPACE space, Window window, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const Result::Extras extras = result.fetch(at);
  const Input::Lanes blank = filled<Input::Element, lanes>(MAXIMUM ? -maths::infinity() : 0.f);
  Input::Lanes best = blank;
  float sums[lanes] = {};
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
      packets[i] = input.load_if(inside, input.offset(source), blank);
#pragma unroll
      for (int axis = 0; axis < SPATIAL; ++axis)
        is_padded &= source[axis + 2] < window.input[axis] + window.pad_end[axis];
      cells += inside, padded_cells += is_padded;
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (MAXIMUM) take_larger(best, packets[i]);
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) sums[lane] += packets[i][lane];
    }
  }
  if (MAXIMUM) return result.store(at, best, extras);
  const float share = cells == 0 ? 0 : maths::quick_reciprocal(COUNTS_PADDING ? padded_cells : cells);
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) sums[lane] *= share;
  result.store(at, sums, extras);
}
