// The second of the kernels that make instance masks. It interpolates each object's sums at the image's pixels.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

extern "C" __global__ void __launch_bounds__(256) run(const MaskJob job) {
  const MaskWindow window = job.windows[blockIdx.y];
  const float* sums = job.sums + (i64)blockIdx.y * job.height * job.width;
  for (int y = blockIdx.x * 8 + threadIdx.y; y < window.height; y += gridDim.x * 8) {
    const Sample down = job.down[window.top + y];
#pragma unroll 4
    for (int x = threadIdx.x; x < window.width; x += 32) {
      const Sample across = job.across[window.left + x];
      const auto widened = [&](int tap) { return across.of(sums + down.cells[tap] * job.width); };
      job.masks[window.offset + (i64)y * window.width + x] = down.sum(widened(0), widened(1), widened(2)) > 0;
    }
  }
}
