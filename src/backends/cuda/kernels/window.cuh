// A window that slides over the SPATIAL axes of [N, C, spatial...]. KERNEL, STRIDE and DILATION are Lists.
//
// A TRANSPOSED window is taken a phase at a time. The outputs `step * stride + phase` of one phase all use the
// same taps, and read inputs that move by one at each step. An ordinary window has one phase.
#pragma once

#include "view.cuh"

typedef Position<SPATIAL> Spot;

struct Window {
  Spot input, output, pad_begin, pad_end;

  static DEVICE constexpr int input_step(int axis) { return TRANSPOSED ? 1 : STRIDE::at(axis); }
  static DEVICE constexpr int output_step(int axis) { return TRANSPOSED ? STRIDE::at(axis) : 1; }

  static DEVICE Spot phase(u32 index) {
    Spot phases;
#pragma unroll
    for (int axis = SPATIAL - 1; axis >= 0; --axis) {
      phases[axis] = index % output_step(axis);
      index /= output_step(axis);
    }
    return phases;
  }

  /// Where `tap` reads at step 0, or false if the phase does not use it.
  DEVICE bool reach(u32 tap, const Spot& phases, Spot& shift) const {
    bool used = true;
#pragma unroll
    for (int axis = SPATIAL - 1; axis >= 0; --axis) {
      const int distance = (int)(tap % KERNEL::at(axis)) * DILATION::at(axis) - pad_begin[axis];
      tap /= KERNEL::at(axis);
      used = used && (phases[axis] - distance) % output_step(axis) == 0;
      shift[axis] = TRANSPOSED ? (phases[axis] - distance) / output_step(axis) : distance;
    }
    return used;
  }

  /// Turns the steps in `at` into the place that `shift` reads, and says whether the input has it.
  DEVICE bool to_input(const Spot& shift, Position<SPATIAL + 2>& at) const {
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < SPATIAL; ++axis) {
      at[axis + 2] = at[axis + 2] * input_step(axis) + shift[axis];
      inside &= within(at[axis + 2], input[axis]);
    }
    return inside;
  }

  /// Turns the steps in `at` into a place in the output, and says whether the output has it.
  DEVICE bool to_output(const Spot& phases, Position<SPATIAL + 2>& at) const {
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < SPATIAL; ++axis) {
      at[axis + 2] = at[axis + 2] * output_step(axis) + phases[axis];
      inside &= at[axis + 2] < output[axis];
    }
    return inside;
  }
};
