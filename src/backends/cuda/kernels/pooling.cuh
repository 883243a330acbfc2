// What the pooling kernels do with the cells of a window: find the MAXIMUM, or else the average.
#pragma once

#include "result.cuh"
#include "window.cuh"

typedef INPUT Input;
constexpr int lanes = Input::lanes;

/// What stands for a cell outside the input.
DEVICE Input::Lanes blank() { return filled<Input::Element, lanes>(MAXIMUM ? -maths::infinity() : 0.f); }

#if MAXIMUM
struct Pooled {
  Input::Lanes values;

  static DEVICE Pooled of(const Input::Lanes& cell) { return {cell}; }
  DEVICE void add(const Pooled& other) { take_larger(values, other.values); }
  DEVICE void finish(int, int) {}
};
#else
struct Pooled {
  float values[lanes];

  static DEVICE Pooled of(const Input::Lanes& cell) {
    Pooled pooled;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) pooled.values[lane] = cell[lane];
    return pooled;
  }
  DEVICE void add(const Pooled& other) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) values[lane] += other.values[lane];
  }
  DEVICE void finish(int cells, int padded_cells) {
    const float count = max(COUNTS_PADDING ? padded_cells : cells, 1), share = maths::quick_reciprocal(count);
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) values[lane] = maths::quotient(values[lane], count, share);
  }
};
#endif
