// Copies `count` of its parameter's BYTES to memory.
#include "common.cuh"

struct Bytes {
  u8 at[BYTES];
};

extern "C" __global__ void __launch_bounds__(32) run(Bytes bytes, u32 count, u8* output) {
  let_next_start();
  wait_for_previous();
  for (u32 i = threadIdx.x; i < count; i += 32) output[i] = bytes.at[i];
}
