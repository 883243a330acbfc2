// Instance masks at the image's own resolution, as PrototypeMasks in vision/instances.cpp makes them. Stage 1 sums the
// prototypes under each box, and stage 2 interpolates those sums. A row of the grid takes one object.
#include "common.cuh"

// These mirror the structs of vision/gpu_masks.cpp and vision/instances.hpp.
struct Sample {
  int cells[3];
  float weights[3];
};
struct Object {
  /// Of its pixels in `masks`.
  i64 offset;
  int left, top, width, height;
};
struct Job {
  const void* prototypes;
  const Object* objects;
  const float* weights;
  /// For each column and each row of the image.
  const Sample* across;
  const Sample* down;
  /// A plane for each object.
  float* sums;
  u8* masks;
  /// Set if a sum is not finite.
  int* has_fault;
  int is_f16, count, height, width, prototype_step, cell_step;
};

/// Products are rounded before they are added, as on the host.
DEVICE float mix(const Sample& sample, float a, float b, float c) {
  return __fmul_rn(a, sample.weights[0]) + __fmul_rn(b, sample.weights[1]) + __fmul_rn(c, sample.weights[2]);
}

extern "C" __global__ void __launch_bounds__(256) run(const Job job) {
  const Object object = job.objects[blockIdx.y];
  if (object.width == 0 || object.height == 0) return;
  float* sums = job.sums + (i64)blockIdx.y * job.height * job.width;
  const int first_row = blockIdx.x * 8 + threadIdx.y, row_step = gridDim.x * 8;
#if STAGE == 1
  const int left = job.across[object.left].cells[0], right = job.across[object.left + object.width - 1].cells[2];
  const int top = job.down[object.top].cells[0], bottom = job.down[object.top + object.height - 1].cells[2];
  for (int y = top + first_row; y <= bottom; y += row_step) {
    for (int x = left + threadIdx.x; x <= right; x += 32) {
      float sum = 0;
#pragma unroll 8
      for (int k = 0; k < job.count; ++k) {
        const i64 at = (i64)k * job.prototype_step + (i64)(y * job.width + x) * job.cell_step;
        const float value =
            job.is_f16 ? to_float(((const f16*)job.prototypes)[at]) : ((const float*)job.prototypes)[at];
        sum += __fmul_rn(job.weights[blockIdx.y * job.count + k], value);
      }
      sums[y * job.width + x] = sum;
      if (!(fabsf(sum) < 3e38f)) *job.has_fault = 1;
    }
  }
#else
  for (int y = first_row; y < object.height; y += row_step) {
    const Sample down = job.down[object.top + y];
#pragma unroll 4
    for (int x = threadIdx.x; x < object.width; x += 32) {
      const Sample across = job.across[object.left + x];
      const auto widened = [&](int cell) {
        const float* row = sums + cell * job.width;
        return mix(across, row[across.cells[0]], row[across.cells[1]], row[across.cells[2]]);
      };
      job.masks[object.offset + (i64)y * object.width + x] =
          mix(down, widened(down.cells[0]), widened(down.cells[1]), widened(down.cells[2])) > 0;
    }
  }
#endif
}
