// Philox4x32-10, with a thread for each block of four elements. It draws what ops/random.cpp does.
//
// IS_NORMAL: 1 for the standard normal distribution, 0 for the uniform one on [0, 1).
#include "common.cuh"

typedef Vector<u32, 4> Words;

DEVICE Words philox(u64 position, u64 stream, u64 key) {
  Words counter = {{(u32)position, (u32)(position >> 32), (u32)stream, (u32)(stream >> 32)}};
  u32 first_key = (u32)key;
  u32 second_key = (u32)(key >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const u64 a = (u64)0xD2511F53u * counter.at[0];
    const u64 b = (u64)0xCD9E8D57u * counter.at[2];
    counter = {
        {(u32)(b >> 32) ^ counter.at[1] ^ first_key, (u32)b, (u32)(a >> 32) ^ counter.at[3] ^ second_key, (u32)a}};
    first_key += 0x9E3779B9u;
    second_key += 0xBB67AE85u;
  }
  return counter;
}

DEVICE float unit_interval(u32 bits) { return (float)(bits >> 8) * (1.0f / 16777216.0f); }

extern "C" __global__ void __launch_bounds__(256)
    run(u64 stream, u32 count, u32 key_index, u32 loops, const u64* state, const u64* trips, float* output) {
  let_next_start();
  const u32 block = blockIdx.x * blockDim.x + threadIdx.x;
  wait_for_previous();
  if (4 * block >= count) return;

  const u64 key = state[key_index];
  for (u32 loop = 0; loop < loops; ++loop) {
    const Words words = philox(trips[loop], stream, key);
    stream = (u64)words.at[1] << 32 | words.at[0];
  }
  const Words words = philox(block, stream, key);
  float values[4];
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
#if IS_NORMAL
    // The Box-Muller transform.
    const float radius = sqrtf(-2.0f * logf(((float)words.at[i] + 1.0f) * (1.0f / 4294967296.0f)));
    const float half_turns = 2.0f * unit_interval(words.at[i + 1]);
    values[i] = radius * cospif(half_turns);
    values[i + 1] = radius * sinpif(half_turns);
#else
    values[i] = unit_interval(words.at[i]);
    values[i + 1] = unit_interval(words.at[i + 1]);
#endif
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (4 * block + i < count) output[4 * block + i] = values[i];
  }
}
