// Running totals along the last axis. A TEAM, which is one thread or one warp, takes a line.
#include "result.cuh"

typedef TOTAL Total;
enum Mode { sum, product, log_sum_exp };

DEVICE Total neutral() { return MODE == log_sum_exp ? convert<Total>(-maths::infinity()) : MODE == product; }

DEVICE u64 combine(u64 a, u64 b) { return MODE == sum ? a + b : a * b; }
template <class Real>
DEVICE Real combine(Real a, Real b) {
  if (MODE != log_sum_exp) return MODE == sum ? a + b : a * b;
  const Real larger = maths::max(a, b);
  return fabs(larger) == maths::infinity() ? larger : larger + log1p(exp(maths::min(a, b) - larger));
}

extern "C" __global__ void __launch_bounds__(256) run(SPACE lines, int length, INPUT input, Result result) {
  let_next_start();
  constexpr int last = INPUT::rank - 1;
  const int member = threadIdx.x % TEAM;
  const u32 line = blockIdx.x * (blockDim.x / TEAM) + threadIdx.x / TEAM;
  Result::At at;
  lines.locate(line, at);
  wait_for_previous();
  if (line >= lines.count) return;

  Total carried = neutral();
  for (int step = member; step - member < length; step += TEAM) {
    at[last] = REVERSE ? length - 1 - step : step;
    Total total = step < length ? (Total)input.load(at)[0] : neutral();
#pragma unroll
    for (int distance = 1; distance < TEAM; distance *= 2) {
      const Total earlier = __shfl_up_sync(~0u, total, distance);
      if (member >= distance) total = combine(earlier, total);
    }
    total = combine(carried, total);
    const Total before = TEAM > 1 ? __shfl_up_sync(~0u, total, 1) : total;
    const Total values[1] = {!EXCLUSIVE ? total : member == 0 ? carried : before};
    if (step < length) result.store(at, values);
    carried = TEAM > 1 ? __shfl_sync(~0u, total, TEAM - 1) : total;
  }
}
