// A 1 x 1 convolution that EXPANDS, a depthwise one, and a 1 x 1 that PROJECTS, all on the tensor cores. The first or
// the last may be missing. The expanded tensor exists only in shared memory, a slice of 16 channels at a time.
//
// A block makes one tile of the output. Its warps form TEAMS of TEAM_WARPS: a team takes one slice in each of ROUNDS,
// and its warps share the pixels. The slices may also be divided among PARTS blocks, which then form a cluster.
// The depthwise step is a product too, with two taps against a pair of diagonal matrices.
#if IS_QUANTISED
#include "inverted_residual_codes.cuh"
#else
#include "inverted_residual_halves.cuh"
#endif

constexpr int buffers = ROUNDS > 1 ? 2 : 1, stages = ROUNDS < 3 ? ROUNDS : 3;

struct Shared {
  Record records[stages][TEAMS];
  Words planes[buffers][TEAMS][slice_planes * plane_bytes / 16];
};

DEVICE bool place(u32 pixel, int packet, const Window& window, Result::At& at) {
  at[1] = packet, at[2] += pixel / TILE_X, at[3] += pixel % TILE_X;
  return pixel < TILE_Y * TILE_X && at[2] < window.output[0] && at[3] < window.output[1];
}

/// Stores up to 16 channels of each pixel, as `pair(tile, lower)` gives them.
template <class Pair>
DEVICE void store(const Share& share, int first_packet, int packets, const Window& window, const Result::At& corner,
                  const Result& result, Pair pair) {
  Result::At at[2 * OUTPUT_TILES];
  Result::Extras extras[2 * OUTPUT_TILES];
  bool wanted[2 * OUTPUT_TILES];
#pragma unroll
  for (int i = 0; i < 2 * OUTPUT_TILES; ++i) {
    at[i] = corner;
    wanted[i] = place(share.pixel(i / 2, i % 2 * 8 + share.lane / 4), first_packet + share.lane % 4, window, at[i]) &&
                at[i][1] < packets;
    if (wanted[i]) extras[i] = result.fetch(at[i]);
  }
#pragma unroll
  for (int i = 0; i < 2 * OUTPUT_TILES; ++i) {
    if (wanted[i]) result.store(at[i], pair(i / 2, i % 2).at, extras[i]);
  }
}

#if PROJECTS
constexpr int pixels = TILE_Y * TILE_X, pitch = 4 * filter_pairs | 4, items = pixels * (FILTERS / 4);
constexpr int items_each = (items + PARTS - 1) / PARTS;

/// It takes the place of Shared. Other blocks may fill the inbox while this one still works, so that lies beyond both.
struct Totals {
  Sums teams[TEAMS][pixels * pitch];
};
typedef Sums Inbox[PARTS][items_each];

template <int count, int length>
DEVICE Sums sum_of(const Sums (&parts)[count][length], int index) {
  Sums sum = parts[0][index];
#pragma unroll
  for (int i = 1; i < count; ++i) {
    const Sums part = parts[i][index];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) sum.at[lane] += part.at[lane];
  }
  return sum;
}

/// Adds up the teams, and then the parts, in a fixed order.
DEVICE void finish(const Share& share, void* memory, int team, const Window& window, const Result::At& corner,
                   const Sums* starts, const Result& result) {
  Totals& totals = *(Totals*)memory;
  Inbox& inbox = *(Inbox*)((char*)memory + (sizeof(Totals) > sizeof(Shared) ? sizeof(Totals) : sizeof(Shared)));
  const u32 part = blockIdx.x % PARTS;
  const auto total_of = [&](u32 item) {
    return sum_of(totals.teams, item / (FILTERS / 4) * pitch + item % (FILTERS / 4));
  };
  constexpr int steps = (items_each + threads - 1) / threads, batch = steps < 4 ? steps : 4;
  Result::At at[batch];
  Result::Extras extras[batch];
  Scaling scalings[batch];
  bool wanted[batch];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const u32 index = first + i * threads, item = part * items_each + index;
      at[i] = corner;
      wanted[i] = place(item / (FILTERS / 4), item % (FILTERS / 4), window, at[i]) && index < items_each;
      if (wanted[i]) extras[i] = result.fetch(at[i]), scalings[i] = Scaling::of(starts, at[i][1]);
    }
  };
  fetch(threadIdx.x);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2 * OUTPUT_TILES * filter_pairs; ++i) {
    const int n = i % filter_pairs, tile = i / filter_pairs / 2, lower = i / filter_pairs % 2;
    const int pixel = share.pixel(tile, lower * 8 + share.lane / 4);
    if (pixel < pixels)
      totals.teams[team][pixel * pitch + 4 * n + share.lane % 4] = neighbours(share.sums[tile][n], lower);
  }
  __syncthreads();
  if (PARTS > 1) {
    for (u32 item = threadIdx.x; item < items; item += threads)
      *in_cluster(&inbox[part][item % items_each], item / items_each) = total_of(item);
    meet_cluster();
  }
#pragma unroll 1
  for (int first = threadIdx.x; first < items_each; first += batch * threads) {
    if (steps > batch && first >= threads) fetch(first);
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int index = first + i * threads;
      if (wanted[i]) result.store(at[i], scalings[i](PARTS > 1 ? sum_of(inbox, index) : total_of(index)).at, extras[i]);
    }
  }
}
#endif

struct Team {
  int number;

  DEVICE int slice(int round) const { return (blockIdx.x % PARTS * ROUNDS + round) * TEAMS + number; }
  DEVICE bool has_slice(int round) const { return slices == PARTS * ROUNDS * TEAMS || slice(round) < slices; }

  DEVICE void start_record(Shared& shared, const Record* records, int round) const {
    if (!has_slice(round)) return;
    const Words* const source = (const Words*)(records + slice(round));
    const u32 target = shared_address(&shared.records[round % stages][number]);
#pragma unroll
    for (int done = 0; done < sizeof(Record) / 16; done += 32 * TEAM_WARPS) {
      const int i = done + threadIdx.x % (32 * TEAM_WARPS);
      if (i < sizeof(Record) / 16) stage_bytes(target + 16 * i, source + i);
    }
  }

  DEVICE void fill_planes(Shared& shared, const Products& share, const Input& input, int round) const {
    char* const planes = (char*)shared.planes[round % buffers][number];
#if EXPANDS
    share.expand(shared.records[round % stages][number], planes);
#else
    share.stage(input, slice(round), planes);
#endif
  }
};

#if PROJECTS && PARTS > 1
#define CLUSTER __cluster_dims__(PARTS, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(threads, RESIDENT)
    run(SPACE tiles, Window window, Input input, const Record* records, const Sums* starts, Result result) {
  let_next_start();
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  const Team team = {TEAMS == 1 ? 0 : (int)threadIdx.x / (32 * TEAM_WARPS)};
#pragma unroll
  for (int round = 0; round < stages; ++round) team.start_record(shared, records, round);
  for (int i = threadIdx.x; i < sizeof shared.planes / 16; i += threads)
    ((Words*)shared.planes)[i] = Words{{padding, padding, padding, padding}};

  Result::At corner = {};
  tiles.locate(blockIdx.x / PARTS, corner);
  corner[2] *= TILE_Y, corner[3] *= TILE_X;
  Products share;
  share.start(starts, team.slice(0) == 0);
  share.locate(input, window, corner);
  // No block may write to another's inbox before that one has started.
  if (PROJECTS && PARTS > 1) meet_cluster();
  wait_for_previous();
#if EXPANDS
  share.load(input);
#endif

#pragma unroll 1
  for (int round = -1; round < ROUNDS; ++round) {
    finish_staging();
    __syncthreads();
    if (round > 0 && round + 2 < ROUNDS) team.start_record(shared, records, round + 2);
    if (round + 1 < ROUNDS && team.has_slice(round + 1)) team.fill_planes(shared, share, input, round + 1);
    if (round < 0 || !team.has_slice(round)) continue;
    const Record& record = shared.records[round % stages][team.number];
    float values[OUTPUT_TILES][2][4];
    share.filter(record, shared_address(shared.planes[round % buffers][team.number]), values);
#if PROJECTS
    share.project(record, values);
#else
    store(share, team.slice(round) * 4, EXPANDED / 4, window, corner, result,
          [&](int tile, int lower) { return neighbours(values[tile], lower); });
#endif
  }
#if PROJECTS && TEAMS * PARTS > 1
  finish(share, memory, team.number, window, corner, starts, result);
#elif PROJECTS
#pragma unroll
  for (int n = 0; n < filter_pairs; ++n) {
    const Scaling scaling = Scaling::of(starts, 4 * n + share.lane % 4);
    store(share, 4 * n, FILTERS / 4, window, corner, result,
          [&](int tile, int lower) { return scaling(neighbours(share.sums[tile][n], lower)); });
  }
#endif
}
