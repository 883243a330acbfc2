// What the pooling kernels do with the cells of a window: find the MAXIMUM, or else the average of the cells
// less their ZERO_POINT.
#pragma once

#include "result.cuh"
#include "window.cuh"

typedef INPUT Input;
constexpr int lanes = Input::lanes;

/// What stands for a cell outside the input.
DEVICE Input::Lanes blank() { return filled<Input::Element, lanes>(MAXIMUM ? -maths::infinity() : ZERO_POINT); }

#if MAXIMUM
struct Pooled {
  PacketMaximum<Input::Element, lanes> maximum;
  Input::Lanes values;

  static DEVICE Pooled of(const Input::Lanes& cell) { return {PacketMaximum<Input::Element, lanes>::of(cell)}; }
  DEVICE void add(const Pooled& other) { maximum.add(other.maximum); }
  DEVICE void finish(int, int) { values = maximum.result(); }
};
#else
struct Pooled {
  float values[lanes];

  static DEVICE Pooled of(const Input::Lanes& cell) {
    Pooled pooled;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) pooled.values[lane] = cell.real(lane) - ZERO_POINT;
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
