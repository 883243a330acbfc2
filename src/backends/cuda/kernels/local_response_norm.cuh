// Local response normalisation. A thread makes one packet of channels, from the packets around it.
#include "result.cuh"

typedef INPUT Input;
constexpr int lanes = Input::lanes, packets_before = (BEFORE + lanes - 1) / lanes,
              packets_after = (AFTER + lanes - 1) / lanes;

/// `scale` is alpha over the window's size.
extern "C" __global__ void __launch_bounds__(256)
    run(SPACE space, float bias, float scale, float beta, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const Offset centre = input.offset(at);
  const Input::Lanes own = input.load(centre);
  float values[lanes] = {};
#pragma unroll(packets_before + packets_after < 9 ? 9 : 1)
  for (int step = -packets_before; step <= packets_after; ++step) {
    const Input::Lanes other = input.load_if(within(at[1] + step, CHANNELS / lanes), centre + step * input.stride(1));
#pragma unroll
    for (int i = 0; i < lanes * lanes; ++i) {
      const int distance = step * lanes + i % lanes - i / lanes;
      if (distance >= -BEFORE && distance <= AFTER) values[i / lanes] += other[i % lanes] * other[i % lanes];
    }
  }
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) {
    const float base = bias + scale * values[lane];
    values[lane] = own[lane] * (IS_POSITIVE ? maths::quick_exp2(-beta * __log2f(base)) : powf(base, -beta));
  }
  result.store(at, values);
}
