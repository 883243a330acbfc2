// start + i * step, computed as NUMBER and stored as TYPE.
#include "convert.cuh"

extern "C" __global__ void __launch_bounds__(256) run(NUMBER start, NUMBER step, u32 count, TYPE* output) {
  let_next_start();
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  wait_for_previous();
  if (index < count) output[index] = (TYPE)(start + index * step);
}
