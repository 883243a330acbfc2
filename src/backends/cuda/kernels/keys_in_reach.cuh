// For each line of a mask, how many keys there are up to the last that it does not hide. A block takes one line.
#include "view.cuh"

extern "C" __global__ void run(SPACE lines, int keys, float hiding_level, MASK mask, int* reach) {
  let_next_start();
  __shared__ int most;
  Position<4> at = {};
  lines.locate(blockIdx.x, at);
  if (threadIdx.x == 0) most = 0;
  __syncthreads();
  wait_for_previous();

  int own = 0;
#pragma unroll 4
  for (at[3] = threadIdx.x; at[3] < keys; at[3] += blockDim.x) {
    if (!((float)mask.load(at)[0] <= hiding_level)) own = at[3] + 1;
  }
  if (own > 0) atomicMax(&most, own);
  __syncthreads();
  if (threadIdx.x == 0) reach[blockIdx.x] = most > 0 ? most : keys;
}
