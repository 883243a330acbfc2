// What fourier.cuh is given at each launch. The host includes this file too.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/divisor.hpp"

namespace ferrule::cuda {
#endif

/// A buffer has a gap after so many elements.
constexpr unsigned fourier_run = 16;
constexpr int most_fourier_passes = 14;

/// Makes `rest` transforms of `done * radix` points from those of `done`.
struct FourierPass {
  Divisor done;
  unsigned radix, rest;
};

struct FourierParams {
  /// A signal has `given` samples, and is cut or padded to `length`.
  unsigned length, given, results;
  /// A team has two to the power of this many threads.
  unsigned team_shift;
  unsigned pass_count;
  FourierPass passes[most_fourier_passes];
};

#ifndef __CUDACC_RTC__
}  // namespace ferrule::cuda
#endif
