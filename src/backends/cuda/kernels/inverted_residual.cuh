// A 1 x 1 convolution that expands, a depthwise one, and (if it PROJECTS) a 1 x 1 that narrows again, all on the
// tensor cores. The expanded tensor exists only in shared memory, a slice of 16 channels at a time.
//
// A block makes one tile of the output. Its warps form TEAMS of TEAM_WARPS: a team takes one slice in each of ROUNDS,
// and its warps share the pixels. The slices may also be divided among PARTS blocks, which then form a cluster.
// The depthwise step is a product too, with two taps of 8 channels against a pair of diagonal matrices.
//
// A slice has two planes of 8 channels. Column c of plane p is channel c / 2 * 4 + 2 * p + c % 2, which leaves each
// lane with four neighbouring channels.
#include "result.cuh"
#include "warp.cuh"
#include "window.cuh"

typedef INPUT Input;
typedef Vector<u32, 4> Words;
constexpr int threads = 32 * TEAMS * TEAM_WARPS, slices = (EXPANDED + 15) / 16, terms = (CHANNELS + 15) / 16;
constexpr int kernel_x = KERNEL::at(1), stride_y = STRIDE::at(0), stride_x = STRIDE::at(1);
constexpr int halo_y = (TILE_Y - 1) * stride_y + KERNEL::at(0), halo_x = (TILE_X - 1) * stride_x + kernel_x;
constexpr int tap_pairs = (TAPS + 1) / 2, tap_words = (tap_pairs + 1) / 2, filter_tiles = PROJECTS ? FILTERS / 8 : 1;
/// A plane has 16 bytes for each pixel under the tile's windows, and for one more that takes what is not wanted.
constexpr int plane_bytes = (halo_y * PITCH + 1) * 16, buffers = ROUNDS > 1 ? 2 : 1, stages = ROUNDS < 3 ? ROUNDS : 3;

/// The weights of one slice.
struct Record {
  Words expand[terms][32];
#if PROJECTS
  Words project[(filter_tiles + 1) / 2][32];
#endif
  /// For each column: the pairs of taps, with the two planes side by side.
  Words taps[8][tap_words];
  Vector<float, 4> expand_bias[4], depthwise_bias[4];
};

struct Shared {
  Record records[stages][TEAMS];
  Words planes[buffers][TEAMS][2 * plane_bytes / 16];
};

/// Columns are grouped by their remainder under the stride, so that one tap of neighbouring outputs reads neighbours.
DEVICE constexpr int cell_bytes(int y, int x) {
  return (y * PITCH + x % stride_x * ((halo_x + stride_x - 1) / stride_x) + x / stride_x) * 16;
}
DEVICE constexpr int tap_bytes(int tap) { return cell_bytes(tap / kernel_x, tap % kernel_x); }

/// Clamping commutes with rounding, and costs half as much after it.
DEVICE u32 clamped(u32 pair, float low, float high) {
#if __CUDA_ARCH__ >= 800
  if (low > -maths::infinity()) pair = maths::max_of_pairs(pair, pack_halves(low, low));
  return high < maths::infinity() ? maths::min_of_pairs(pair, pack_halves(high, high)) : pair;
#else
  return pack_halves(maths::at_most(maths::at_least(low_half(pair), low), high),
                     maths::at_most(maths::at_least(high_half(pair), low), high));
#endif
}

DEVICE void start_from(float (&sums)[2][4], const Vector<float, 4>& bias) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] = bias.at[i / 4 * 2 + i % 2];
}

/// One warp's share: INPUT_TILES and OUTPUT_TILES of 16 pixels each.
struct Share {
  int lane, first_pixel;
  u32 inputs[INPUT_TILES][terms][4];
  /// Both are offsets in a plane.
  int targets[INPUT_TILES][2], windows[OUTPUT_TILES];
  float sums[OUTPUT_TILES][filter_tiles][4];

  DEVICE int pixel(int tile, int row) const { return first_pixel + tile * (16 * TEAM_WARPS) + row; }

  /// Only the pixels inside the image are expanded. The rest of each plane stays zero, which is the padding.
  DEVICE void load(const Input& input, const Window& window, const Result::At& corner) {
    const int top = corner[2] * stride_y - window.pad_begin[0], left = corner[3] * stride_x - window.pad_begin[1];
    const int first_y = max(-top, 0), rows = min(halo_y, window.input[0] - top) - first_y;
    const int first_x = max(-left, 0), columns = min(halo_x, window.input[1] - left) - first_x;
    const float share = maths::quick_reciprocal(max(columns, 1));
    Offset offsets[2 * INPUT_TILES];
    bool inside[2 * INPUT_TILES];
#pragma unroll
    for (int i = 0; i < 2 * INPUT_TILES; ++i) {
      const int index = pixel(i / 2, i % 2 * 8 + lane / 4), row = (index + 0.5f) * share;
      const int y = first_y + row, x = first_x + index - row * columns;
      inside[i] = row < rows && columns > 0;
      offsets[i] = input.offset(Result::At{{corner[0], lane % 4, top + y, left + x}});
      targets[i / 2][i % 2] = (inside[i] ? cell_bytes(y, x) : plane_bytes - 16) + lane % 4 * 4;
    }
    wait_for_previous();
#pragma unroll
    for (int i = 0; i < 2 * INPUT_TILES * terms; ++i) {
      const int term = i % terms, row = i / terms;
      const Input::Lanes four =
          input.load_if(inside[row] && 16 * term + lane % 4 * 4 < CHANNELS, offsets[row] + 16 * term);
      inputs[row / 2][term][row % 2] = four.pairs[0], inputs[row / 2][term][row % 2 + 2] = four.pairs[1];
    }
  }

  DEVICE void expand(const Record& record, char* planes) const {
    float values[INPUT_TILES][2][4];
    const Vector<float, 4> bias = record.expand_bias[lane % 4];
#pragma unroll
    for (int tile = 0; tile < INPUT_TILES; ++tile) start_from(values[tile], bias);
#pragma unroll
    for (int term = 0; term < terms; ++term) {
      const Words b = record.expand[term][lane];
#pragma unroll
      for (int i = 0; i < 2 * INPUT_TILES; ++i) {
        multiply_halves(values[i / 2][i % 2], inputs[i / 2][term], b.at[i % 2 * 2], b.at[i % 2 * 2 + 1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * INPUT_TILES; ++i) {
      const int tile = i / 4, plane = i / 2 % 2, row = i % 2;
      *(u32*)(planes + plane * plane_bytes + targets[tile][row]) =
          AFTER_EXPAND(values[tile][plane][2 * row], values[tile][plane][2 * row + 1]);
    }
  }

  DEVICE void filter(const Record& record, u32 planes, float (&values)[OUTPUT_TILES][2][4]) const {
    // These pick a word's first or second half for the lane that has the diagonal, and zeros for the others.
    const u32 first = lane / 8 != lane % 4 ? 0x4444 : lane & 4 ? 0x1044 : 0x4410;
    const u32 second = lane / 8 != lane % 4 ? 0x4444 : lane & 4 ? 0x3244 : 0x4432;
    const Vector<float, 4> bias = record.depthwise_bias[lane % 4];
    Words words[tap_words];
#pragma unroll
    for (int i = 0; i < tap_words; ++i) words[i] = record.taps[lane / 4][i];
#pragma unroll
    for (int tile = 0; tile < OUTPUT_TILES; ++tile) start_from(values[tile], bias);
#pragma unroll
    for (int tap = 0; tap < TAPS; tap += 2) {
      // A last, odd tap takes both planes in one load.
      const bool is_odd = tap + 1 == TAPS;
      const u32 source = planes + (lane < 16 ? tap_bytes(tap)
                                   : is_odd  ? tap_bytes(tap) + plane_bytes
                                             : tap_bytes(tap + 1));
#pragma unroll
      for (int tile = 0; tile < OUTPUT_TILES; ++tile) {
        u32 a[4];
#pragma unroll
        for (int plane = 0; plane < 2; ++plane) {
          const u32 word = words[tap / 4].at[tap % 4 + plane];
          const u32 b0 = __byte_perm(word, 0, first), b1 = is_odd ? 0 : __byte_perm(word, 0, second);
          if (plane == 0 || !is_odd) load_matrices(a, source + windows[tile] + plane * plane_bytes);
          multiply_halves(values[tile][plane], a, is_odd && plane ? 0 : b0, is_odd && plane ? b0 : b1);
        }
      }
    }
  }

#if PROJECTS
  DEVICE void project(const Record& record, const float (&values)[OUTPUT_TILES][2][4]) {
    u32 a[OUTPUT_TILES][4];
#pragma unroll
    for (int i = 0; i < 4 * OUTPUT_TILES; ++i) {
      a[i / 4][i % 4] = AFTER_DEPTHWISE(values[i / 4][i / 2 % 2][i % 2 * 2], values[i / 4][i / 2 % 2][i % 2 * 2 + 1]);
    }
#pragma unroll
    for (int n = 0; n < filter_tiles; n += 2) {
      const Words b = record.project[n / 2][lane];
#pragma unroll
      for (int i = 0; i < 2 * OUTPUT_TILES; ++i) {
        if (n + i % 2 < filter_tiles)
          multiply_halves(sums[i / 2][n + i % 2], a[i / 2], b.at[i % 2 * 2], b.at[i % 2 * 2 + 1]);
      }
    }
  }
#endif
};

DEVICE bool place(u32 pixel, int packet, const Window& window, Result::At& at) {
  at[1] = packet, at[2] += pixel / TILE_X, at[3] += pixel % TILE_X;
  return pixel < TILE_Y * TILE_X && at[2] < window.output[0] && at[3] < window.output[1];
}

#if PROJECTS
/// Adds up the teams, and then the parts, in a fixed order.
DEVICE void finish(const Share& share, void* memory, int team, const Window& window, const Result::At& corner,
                   const Result& result) {
  constexpr int pixels = TILE_Y * TILE_X, pitch = FILTERS | 8, items = pixels * (FILTERS / 4);
  typedef Vector<float, 4> Four;
  float(*const totals)[pixels * pitch] = (float(*)[pixels * pitch]) memory;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2 * OUTPUT_TILES; ++i) {
    const int pixel = share.pixel(i / 2, i % 2 * 8 + share.lane / 4);
    if (pixel >= pixels) continue;
#pragma unroll
    for (int n = 0; n < filter_tiles; ++n) {
      const float* const pair = share.sums[i / 2][n] + i % 2 * 2;
      *(Vector<float, 2>*)&totals[team][pixel * pitch + 8 * n + share.lane % 4 * 2] = {{pair[0], pair[1]}};
    }
  }
  __syncthreads();
  const auto offset_of = [](u32 item) { return item / (FILTERS / 4) * pitch + item % (FILTERS / 4) * 4; };
  const auto sum_of = [&](int offset, int count, bool remote) {
    Four sum = {};
#pragma unroll
    for (int i = 0; i < 4 * count; i += 4) {
      const Four part = *(const Four*)(remote ? in_cluster(totals[0] + offset, i / 4) : totals[i / 4] + offset);
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) sum.at[lane] += part.at[lane];
    }
    return sum;
  };
  if (PARTS > 1) {
    for (u32 item = threadIdx.x; TEAMS > 1 && item < items; item += threads) {
      *(Four*)&totals[0][offset_of(item)] = sum_of(offset_of(item), TEAMS, false);
    }
    meet_cluster();
  }
#pragma unroll 2
  for (u32 item = (threadIdx.x / 32 * PARTS + blockIdx.x % PARTS) * 32 + share.lane; item < items;
       item += threads * PARTS) {
    Result::At at = corner;
    if (!place(item / (FILTERS / 4), item % (FILTERS / 4), window, at)) continue;
    const Result::Extras extras = result.fetch(at);
    result.store(at, sum_of(offset_of(item), PARTS > 1 ? PARTS : TEAMS, PARTS > 1).at, extras);
  }
  // A block's shared memory must outlive the others' reads of it.
  if (PARTS > 1) meet_cluster();
}
#endif

#if PROJECTS && PARTS > 1
#define CLUSTER __cluster_dims__(PARTS, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(threads, RESIDENT)
    run(SPACE tiles, Window window, Input input, const Record* records, const float* bias, Result result) {
  let_next_start();
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  const int team = TEAMS == 1 ? 0 : threadIdx.x / (32 * TEAM_WARPS),
            first_slice = blockIdx.x % PARTS * (ROUNDS * TEAMS);
  const auto has_slice = [&](int round) {
    return slices == PARTS * ROUNDS * TEAMS || first_slice + round * TEAMS + team < slices;
  };
  const auto start_round = [&](int round) {
    if (!has_slice(round)) return;
    const Words* const source = (const Words*)(records + first_slice + round * TEAMS + team);
    const u32 target = shared_address(&shared.records[round % stages][team]);
#pragma unroll
    for (int done = 0; done < sizeof(Record) / 16; done += 32 * TEAM_WARPS) {
      const int i = done + threadIdx.x % (32 * TEAM_WARPS);
      if (i < sizeof(Record) / 16) stage_bytes(target + 16 * i, source + i);
    }
  };
#pragma unroll
  for (int round = 0; round < stages; ++round) start_round(round);
  for (int i = threadIdx.x; i < sizeof shared.planes / 16; i += threads) ((Words*)shared.planes)[i] = Words();

  Result::At corner = {};
  tiles.locate(blockIdx.x / PARTS, corner);
  corner[2] *= TILE_Y, corner[3] *= TILE_X;
  Share share = {(int)threadIdx.x % 32, (int)threadIdx.x / 32 % TEAM_WARPS * 16};
#pragma unroll
  for (int tile = 0; tile < OUTPUT_TILES; ++tile) {
    const u32 pixel = min(share.pixel(tile, share.lane % 16), TILE_Y * TILE_X - 1);
    share.windows[tile] = cell_bytes(pixel / TILE_X * stride_y, 0) + pixel % TILE_X * 16;
#pragma unroll
    for (int i = 0; i < (PROJECTS ? 4 * filter_tiles : 0); ++i) {
      if (first_slice + team == 0) share.sums[tile][i / 4][i % 4] = bias[i / 4 * 8 + share.lane % 4 * 2 + i % 2];
    }
  }
  share.load(input, window, corner);

#pragma unroll 1
  for (int round = -1; round < ROUNDS; ++round) {
    finish_staging();
    __syncthreads();
    if (round > 0 && round + 2 < ROUNDS) start_round(round + 2);
    if (round + 1 < ROUNDS && has_slice(round + 1)) {
      share.expand(shared.records[(round + 1) % stages][team], (char*)shared.planes[(round + 1) % buffers][team]);
    }
    if (round < 0 || !has_slice(round)) continue;
    const Record& record = shared.records[round % stages][team];
    float values[OUTPUT_TILES][2][4];
    share.filter(record, shared_address(shared.planes[round % buffers][team]), values);
#if PROJECTS
    share.project(record, values);
#else
    const int packet = (first_slice + round * TEAMS + team) * 4 + share.lane % 4;
#pragma unroll
    for (int i = 0; i < 2 * OUTPUT_TILES; ++i) {
      const float *low = values[i / 2][0] + i % 2 * 2, *high = values[i / 2][1] + i % 2 * 2;
      const float four[4] = {low[0], low[1], high[0], high[1]};
      Result::At at = corner;
      if (place(share.pixel(i / 2, i % 2 * 8 + share.lane / 4), packet, window, at) && packet < EXPANDED / 4)
        result.store(at, four);
    }
#endif
  }
#if PROJECTS
  finish(share, memory, team, window, corner, result);
#endif
}
