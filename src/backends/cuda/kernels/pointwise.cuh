// A program over strided operands; with an empty one, a copy. Each thread takes ITEMS packets.
#include "result.cuh"

extern "C" __global__ void __launch_bounds__(256) run(SPACE space, INPUT input, Result result) {
  let_next_start();
  const u32 first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
  Result::At at[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) space.locate(min(first + i * blockDim.x, space.count - 1), at[i]);
  wait_for_previous();

  INPUT::Lanes heads[ITEMS];
  Result::Extras extras[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (first + i * blockDim.x < space.count) heads[i] = input.load(at[i]), extras[i] = result.fetch(at[i]);
  }
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (first + i * blockDim.x < space.count) result.store(at[i], heads[i], extras[i]);
  }
}
