// The first of the two kernels that make instance masks. It sums the prototypes under each box.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

extern "C" __global__ void __launch_bounds__(256) run(const MaskJob job) {
  const MaskWindow window = job.windows[blockIdx.y];
  if (window.width == 0 || window.height == 0) return;
  float* sums = job.sums + (i64)blockIdx.y * job.height * job.width;
  const int left = job.across[window.left].cells[0], right = job.across[window.left + window.width - 1].cells[2];
  const int top = job.down[window.top].cells[0], bottom = job.down[window.top + window.height - 1].cells[2];
  for (int y = top + blockIdx.x * 8 + threadIdx.y; y <= bottom; y += gridDim.x * 8) {
    for (int x = left + threadIdx.x; x <= right; x += 32) {
      float sum = 0;
#pragma unroll 8
      for (int k = 0; k < job.count; ++k) {
        const i64 at = (i64)k * job.prototype_step + (i64)(y * job.width + x) * job.cell_step;
        sum += rounded_product(job.weights[blockIdx.y * job.count + k], read_real(job.prototypes, job.element, at));
      }
      sums[y * job.width + x] = sum;
      if (!is_finite(sum)) *job.has_fault = 1;
    }
  }
}
