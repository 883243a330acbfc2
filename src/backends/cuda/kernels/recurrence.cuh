// The steps of an RNN, a GRU or an LSTM. A team of blocks takes a few rows of one direction, and each block some of the
// hidden units. `Config::split` neighbouring lanes share a unit: each holds a slice of its weights, and owns one row's
// state. A round is a product with the state and the cell's arithmetic; a GRU that resets first has two in each step.
//
// A persistent team is one block or one cluster. It runs all rounds, and keeps the state in shared memory. Any other is
// launched for each round, and keeps the state in global memory. Nothing spins: the only waits are hardware barriers.
//
// The host chooses the WEIGHTS. It writes `Config`, which families/recurrence.cpp describes, and the cell's programs
// for both directions.
#include "maths.cuh"
#include "recurrence_weights.cuh"

typedef WEIGHTS Weights;
typedef Weights::State State;
constexpr int pitch = Weights::pitch;
constexpr bool is_gru = gates == 3, is_lstm = gates == 4;
constexpr bool is_cluster = Config::persistent && Config::blocks > 1;
constexpr int rounds_per_step = Config::resets_first ? 2 : 1;

/// Mirrors `Params` in families/recurrence.cpp. What the step lacks is null.
struct Params {
  const Config::Projected* projected;
  const float* weights;
  const float* bias;
  const int* lengths;
  const float* first_hidden;
  const float* first_cell;
  const float* peepholes;
  const float* continuation;
  Config::History* history;
  Config::LastHidden* last_hidden;
  Config::LastCell* last_cell;
  /// Unless the team is persistent: for each team, four matrices [team_rows, depth].
  float* scratch;
  i64 step_stride, row_stride, direction_stride;
  int steps, rows, team_rows;
  /// Round -1 sets the first state.
  int first_round, last_round;
  int reverses;
};

/// A barrier for the team in two halves, with room between them for traffic to global memory.
DEVICE void arrive() {
#if __CUDA_ARCH__ >= 900
  if (is_cluster) asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}
DEVICE void await_team() {
#if __CUDA_ARCH__ >= 900
  if (is_cluster) asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
  if (Config::persistent && !is_cluster) __syncthreads();
}

/// One unit of one row. A lane whose unit or row does not exist only helps with the products.
struct Owner {
  const Params& params;
  int unit, row, direction;
  bool exists;
  /// Its place in a matrix of the team's state, and in a tensor [rows, directions, hidden].
  int own, slot;
  int length;
  float bias, peepholes[3];
  /// `kept` is an LSTM's cell state, or a GRU's sum for its update gate from one round to the next.
  float state, kept;
  /// Fetched a round ahead: the inputs' shares of the gates, and the continuation flag of the step after.
  Config::Projected inputs[gates];
  float next_flag;

  DEVICE int time(int step) const { return params.reverses || direction == 1 ? params.steps - 1 - step : step; }
  DEVICE float flag(int step) const {
    return Config::has_continuation && step < params.steps ? params.continuation[(i64)time(step) * params.rows + row]
                                                           : 1.f;
  }

  DEVICE void read_settings() {
    length = params.lengths != nullptr ? params.lengths[row] : params.steps;
    if (is_gru && params.bias != nullptr) bias = params.bias[direction * hidden + unit];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (Config::has_peepholes) peepholes[i] = params.peepholes[(3 * direction + i) * hidden + unit];
    }
  }
  DEVICE void start() {
    if (params.first_hidden != nullptr) state = params.first_hidden[slot] * flag(0);
    if (params.first_cell != nullptr) kept = params.first_cell[slot] * flag(0);
  }
  DEVICE void fetch_inputs(int step) {
    if (!exists || step >= params.steps) return;
    const Config::Projected* from = params.projected + time(step) * params.step_stride + row * params.row_stride +
                                    direction * params.direction_stride + unit;
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) inputs[gate] = from[gate * hidden];
    next_flag = flag(step + 1);
  }
  DEVICE float input(int gate) const { return to_float(inputs[gate % gates]); }

  /// Puts a value where every block of the team reads it in the next round.
  DEVICE void publish(float* matrix, float value) const {
    if (!exists) return;
#pragma unroll
    for (int rank = 0; rank < (is_cluster ? Config::blocks : 1); ++rank) {
      *(is_cluster ? in_cluster(matrix + own, rank) : matrix + own) = value;
    }
  }
  /// A warp's four units go together, and each of their lanes serves other blocks.
  DEVICE void publish(f16* matrix, float value) const {
    const int place = threadIdx.x / 8 % 4;
    value = exists ? value : 0.f;
    const float neighbour = __shfl_xor_sync(~0u, value, 8);
    const u32 pair = place % 2 == 0 ? pack_halves(value, neighbour) : pack_halves(neighbour, value);
    const u32 other = __shfl_xor_sync(~0u, pair, 16);
    const Vector<u32, 2> four = {{place < 2 ? pair : other, place < 2 ? other : pair}};
    if (!__shfl_sync(~0u, exists, threadIdx.x % 8)) return;
    Vector<u32, 2>* const target = (Vector<u32, 2>*)(matrix + own - place);
    for (int rank = place; rank < Config::blocks; rank += 4) *(is_cluster ? in_cluster(target, rank) : target) = four;
  }

  /// The inputs are those of plan/cell_programs.hpp.
  DEVICE float inner(const float (&x)[4], float y) const {
    return direction == 0 ? inner_0(x[0], x[1], x[2], x[3], y, peepholes[0], peepholes[1], peepholes[2])
                          : inner_1(x[0], x[1], x[2], x[3], y, peepholes[0], peepholes[1], peepholes[2]);
  }
  DEVICE float outer(const float (&x)[4], float y) const {
    return direction == 0 ? hidden_0(x[0], x[1], x[2], x[3], y, peepholes[0], peepholes[1], peepholes[2])
                          : hidden_1(x[0], x[1], x[2], x[3], y, peepholes[0], peepholes[1], peepholes[2]);
  }

  /// The first round of a GRU that resets first. Gives what the second multiplies.
  DEVICE float reset(float (&sums)[4]) {
    kept = sums[0] + input(0);
    sums[1] += input(1);
    return inner(sums, state);
  }

  /// Gives the step's result.
  DEVICE float advance(float (&sums)[4], int step) {
    if (time(step) >= length) return 0.f;
#pragma unroll
    for (int gate = 0; gate < (is_gru ? 2 : gates); ++gate) sums[gate] += input(gate);
    if (Config::resets_first) sums[0] = kept;
    if (is_gru) {
      sums[2] += bias;
      sums[3] = input(2);
    }
    if (is_lstm) kept = inner(sums, kept);
    const float result = outer(sums, is_lstm ? kept : state);
    state = result * next_flag;
    kept *= next_flag;
    return result;
  }

  DEVICE void store_result(int step, float result) const {
    assign(params.history[(i64)time(step) * params.rows * gridDim.y * hidden + slot], result);
  }
  DEVICE void store_last_states() const {
    assign(params.last_hidden[slot], length > 0 ? state : 0.f);
    if (is_lstm) assign(params.last_cell[slot], length > 0 ? kept : 0.f);
  }
};

/// Zeros the padding of the two matrices of the state, which no owner writes.
DEVICE void clear_padding(State* states, int team_rows) {
  for (int row = 0; row < 2 * team_rows; ++row) {
    for (int i = hidden + threadIdx.x; i < depth; i += threads) states[row * pitch + i] = State{};
  }
}

/// Round n reads matrix n % 2 of the state, and writes the other.
DEVICE void run_round(const Weights& weights, Owner& owner, State* states, int matrix, int rows, int round) {
  const int step = round / rounds_per_step;
  const State* before = states + round % 2 * matrix;
  State* after = states + (round + 1) % 2 * matrix;
  float sums[4] = {};
  if (Config::resets_first && round % 2 == 0) {
    weights.multiply<0, gates - 1>(before, rows, sums);
    owner.publish(after, owner.reset(sums));
    arrive();
  } else {
    weights.multiply<(Config::resets_first ? gates - 1 : 0), gates>(before, rows, sums);
    const float result = owner.advance(sums, step);
    owner.publish(after, owner.state);
    arrive();
    if (Config::persistent) owner.fetch_inputs(step + 1);
    if (owner.exists) owner.store_result(step, result);
  }
  await_team();
}

extern "C" __global__ void CLUSTER __launch_bounds__(threads, 1) run(const Params params) {
  let_next_start();
  extern __shared__ Four memory[];
  const int team = blockIdx.x / Config::blocks, rank = blockIdx.x % Config::blocks, lane = threadIdx.x % split;
  const int unit = rank * Config::units + threadIdx.x / split, direction = blockIdx.y;
  const int first_row = team * params.team_rows, rows = min(params.team_rows, params.rows - first_row);
  const int matrix = params.team_rows * pitch;
  State* const states = Config::persistent ? (State*)(memory + Config::shared_chunks * Weights::chunk_vectors * threads)
                                           : (State*)params.scratch + ((i64)team * gridDim.y + direction) * 4 * matrix;

  if (!Config::has_constant_weights) wait_for_previous();
  Weights weights = {params.weights + ((i64)direction * gates * hidden + unit) * hidden, unit < hidden, memory};
  weights.load();
  wait_for_previous();

  Owner owner = {params, unit, first_row + lane, direction, unit < hidden && lane < rows, lane * pitch + unit};
  owner.slot = (owner.row * gridDim.y + direction) * hidden + unit;
  float* const saved = (float*)(states + 2 * matrix) + owner.own;
  if (owner.exists) owner.read_settings();
  if (params.first_round < 0) {
    if (Config::persistent || rank == 0) clear_padding(states, params.team_rows);
    // No block may write to another's memory before that one has started.
    if (is_cluster) meet_cluster();
    if (owner.exists) owner.start();
    owner.publish(states, owner.state);
    arrive();
    await_team();
  } else if (!Config::persistent && owner.exists) {
    owner.state = saved[0];
    owner.kept = saved[matrix];
  }

  const int first = max(params.first_round, 0);
  owner.fetch_inputs(first / rounds_per_step);
#pragma unroll 1
  for (int round = first; round < params.last_round; ++round) run_round(weights, owner, states, matrix, rows, round);

  if (!owner.exists) return;
  if (params.last_round == params.steps * rounds_per_step) {
    owner.store_last_states();
  } else if (!Config::persistent) {
    saved[0] = owner.state;
    saved[matrix] = owner.kept;
  }
}
