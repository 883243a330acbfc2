// Brings the frames' rows over the bus, which would be slow for each block of the preparation to do.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

extern "C" __global__ void run(const PreparationJob job) {
  let_next_start();
  wait_for_previous();
  constexpr int words = sizeof(FrameRow) / sizeof(int);
  static_assert(words <= 32, "a warp copies a row");
  if (threadIdx.x < words)
    ((int*)(job.frames + blockIdx.x))[threadIdx.x] = ((const int*)(job.frames_on_host + blockIdx.x))[threadIdx.x];
}
