// Reductions. A team makes one packet of results if the input's lanes lie ACROSS the reduction, and otherwise one
// result. Each row of the grid takes `share` inner positions, and writes at its own place along the last axis.
// TERM makes what is combined from an element of each input; it need not use the second.
#include "integer_maths.cuh"
#include "result.cuh"
#include "team.cuh"

typedef INPUT Input;
typedef Team<THREADS, TEAM, ACROSS> Members;
typedef NUMBER Number;
typedef TOTAL Total;

struct Sum {
  typedef Total State;
  static DEVICE State start() { return 0; }
  static DEVICE State of(Number number, u32) { return number; }
  DEVICE State operator()(State a, State b) const { return a + b; }
  static DEVICE State finish(State state, int) { return state; }
};
struct Mean : Sum {
  static DEVICE State finish(State state, int length) { return state / (State)length; }
};
struct Product : Sum {
  static DEVICE State start() { return 1; }
  DEVICE State operator()(State a, State b) const { return a * b; }
};
struct Maximum : Sum {
  static DEVICE State start() { return convert<Number>(-maths::infinity()) * !IS_BOOLEAN; }
  DEVICE State operator()(State a, State b) const { return maths::max(a, b); }
};
struct Minimum : Sum {
  static DEVICE State start() { return convert<Number>(maths::infinity()); }
  DEVICE State operator()(State a, State b) const { return maths::min(a, b); }
};

/// NaN beats every number.
template <bool largest, bool last_wins>
struct Best {
  struct State {
    Total number;
    int index;
  };
  static DEVICE State start() { return State{0, -1}; }
  static DEVICE State of(Number number, u32 index) { return State{(Total)number, (int)index}; }
  static DEVICE bool beats(Total a, Total b) { return (largest ? a > b : a < b) || (a != a && b == b); }
  DEVICE State operator()(State a, State b) const {
    const bool keeps = beats(a.number, b.number) || (!beats(b.number, a.number) && (a.index > b.index) == last_wins);
    return b.index < 0 || (a.index >= 0 && keeps) ? a : b;
  }
  static DEVICE i64 finish(State state, int) { return state.index; }
};

typedef METHOD Method;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    run(OUTER outer, INNER inner, u32 share, int length, Input input, SECOND second, Result result) {
  let_next_start();
  Position<Input::rank> at = {};
  outer.locate(min(Members::number(), outer.count - 1), at);
  Result::At target = at;
  target[Input::rank - 1] = blockIdx.y;
  const u32 end = min(inner.count, (blockIdx.y + 1) * share);
  Method::State states[Result::lanes];
#pragma unroll
  for (int lane = 0; lane < Result::lanes; ++lane) states[lane] = Method::start();
  wait_for_previous();

#pragma unroll 1
  for (u32 first = blockIdx.y * share + Members::member(); first < end; first += BATCH * TEAM) {
    Input::Lanes packets[BATCH];
    SECOND::Lanes others[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      inner.locate(min(first + i * TEAM, end - 1), at);
      packets[i] = input.load(at), others[i] = second.load(at);
    }
#pragma unroll
    for (int i = 0; i < BATCH * Input::lanes; ++i) {
      const u32 index = first + i / Input::lanes * TEAM, lane = i % Input::lanes;
      Method::State& state = states[ACROSS ? lane : 0];
      const Number term = TERM(packets[i / Input::lanes][lane], others[i / Input::lanes][lane]);
      const Method::State merged = Method()(state, Method::of(term, ACROSS ? index : index * Input::lanes + lane));
      state = index < end ? merged : state;
    }
  }
  Members::combine<false>(states, Method());
  if (Members::member() != 0 || Members::number() >= outer.count) return;
  decltype(Method::finish(states[0], 1)) values[Result::lanes];
#pragma unroll
  for (int lane = 0; lane < Result::lanes; ++lane) values[lane] = Method::finish(states[lane], length);
  result.store(target, values);
}
