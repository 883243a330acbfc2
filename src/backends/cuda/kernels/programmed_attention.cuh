// Attention with elementwise programs on its operands, its scores and its weights, as in a model that quantises each of
// them. The weights must be normalised before their program, so a running softmax will not do: a block keeps all the
// keys and values of a head in shared memory, and the scores of ROWS queries at a time.
#include "result.cuh"
#include "warp.cuh"

constexpr int threads = THREADS, warps = threads / 32, depth = (DEPTH + 15) / 16 * 16, width = (WIDTH + 15) / 16 * 16;
/// In bytes. The extra 16 spread the rows over the banks.
constexpr int key_pitch = 2 * depth + 16, value_pitch = 2 * width + 16;

/// Rows of one head of a tensor, on their way to shared memory as halves, with zeros past either end.
template <class Source, int length, int batch>
struct Rows {
  static constexpr int packets = (length + 15) / 16 * 2, per_batch = batch * threads;
  const Source& source;
  Result::At corner;
  int count;
  typename Source::Lanes held[batch];

  DEVICE bool exists(u32 item) const { return (int)(item / packets) < count && item % packets < length / 8; }

  DEVICE void load(int first) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const u32 item = first + i * threads + threadIdx.x;
      const Result::At at = {{corner[0], corner[1], corner[2] + (int)(item / packets), (int)(item % packets)}};
      held[i] = source.load_if(exists(item), source.offset(at));
    }
  }

  /// Stores what `load(0)` has asked for, and then the rest. If it `permutes` each 16 columns, a lane of the product's
  /// two MMAs ends with four neighbours.
  template <bool permutes, class Prologue>
  DEVICE void store(char* target, int rows, Prologue prologue) {
#pragma unroll 1
    for (int first = 0; first < rows * packets; first += per_batch) {
      if (first > 0) load(first);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const u32 item = first + i * threads + threadIdx.x, row = item / packets, packet = item % packets;
        if ((int)row >= rows) break;
        u32 pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j)
          pairs[j] = exists(item) ? pack_halves(prologue(held[i].real(2 * j)), prologue(held[i].real(2 * j + 1))) : 0;
        char* const line = target + row * (packets + 1) * 16;
        if (permutes) {
          *(Vector<u32, 2>*)(line + packet / 2 * 32 + packet % 2 * 8) = {{pairs[0], pairs[2]}};
          *(Vector<u32, 2>*)(line + packet / 2 * 32 + packet % 2 * 8 + 16) = {{pairs[1], pairs[3]}};
        } else {
          *(Vector<u32, 4>*)(line + packet * 16) = {{pairs[0], pairs[1], pairs[2], pairs[3]}};
        }
      }
    }
  }
};

struct Tile {
  /// Of its first query.
  Result::At corner;
  /// Its own queries, all the keys, and those padded to a multiple of 16.
  int queries, keys, padded;
  char *staged_queries, *staged_keys, *staged_values;
  /// A row's weights, in halves, replace its first scores.
  float* scores;

  DEVICE int score_pitch() const { return padded + 4; }

  /// A warp keeps to 16 queries, and takes turns with others at 16 keys.
  DEVICE void score(const MASK& mask) const {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, top = warp % (ROWS / 16) * 16;
    if (top >= queries) return;
    u32 a[depth / 16][4];
#pragma unroll
    for (int term = 0; term < depth / 16; ++term)
      load_matrices(a[term],
                    shared_address(staged_queries) + (top + lane % 16) * key_pitch + term * 32 + lane / 16 * 16);
    for (int first = warp / (ROWS / 16) * 16; first < padded; first += warps / (ROWS / 16) * 16) {
      float sums[2][4] = {}, masks[2][4];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = min(top + i % 4 / 2 * 8 + lane / 4, queries - 1),
                  key = first + i / 4 * 8 + lane % 4 * 2 + i % 2;
        masks[i / 4][i % 4] =
            HAS_MASK ? mask.load(Result::At{{corner[0], corner[1], corner[2] + row, min(key, keys - 1)}}).real(0) : 0;
      }
#pragma unroll
      for (int term = 0; term < depth / 16; ++term) {
        u32 b[4];
        load_matrices(b, shared_address(staged_keys) + (first + lane % 16) * key_pitch + term * 32 + lane / 16 * 16);
        multiply_halves(sums[0], a[term], b[0], b[2]);
        multiply_halves(sums[1], a[term], b[1], b[3]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int key = first + i / 2 * 8 + lane % 4 * 2;
        Vector<float, 2> pair;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const float value = after_scores(sums[i / 2][i % 2 * 2 + j], masks[i / 2][i % 2 * 2 + j]);
          pair.at[j] = key + j < keys ? value : -maths::infinity();
        }
        *(Vector<float, 2>*)&scores[(top + i % 2 * 8 + lane / 4) * score_pitch() + key] = pair;
      }
    }
  }

  /// A team of lanes takes each row, 16 keys at a time.
  DEVICE void weigh() const {
    constexpr int each = 16 * ROWS > threads ? 2 : 1, team = 16 / each;
    typedef Vector<float, each> Part;
    const int own = threadIdx.x % team * each;
    for (int row = threadIdx.x / team; row < (queries + 15) / 16 * 16; row += threads / team) {
      float* const line = scores + row * score_pitch();
      float largest = -maths::infinity(), total = 0;
#pragma unroll 4
      for (int key = own; key < padded; key += 16) {
        const Part part = *(const Part*)&line[key];
        largest = fmaxf(largest, fmaxf(part.at[0], part.at[each - 1]));
      }
#pragma unroll
      for (int mask = 1; mask < team; mask *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, mask));
#pragma unroll 4
      for (int key = own; key < padded; key += 16) {
        Part part = *(const Part*)&line[key];
#pragma unroll
        for (int i = 0; i < each; ++i) total += part.at[i] = maths::quick_exp(part.at[i] - largest);
        *(Part*)&line[key] = part;
      }
#pragma unroll
      for (int mask = 1; mask < team; mask *= 2) total += __shfl_xor_sync(~0u, total, mask);
      const float share = maths::quick_reciprocal(total);
#pragma unroll 4
      for (int key = own; key < padded; key += 16) {
        const Part part = *(const Part*)&line[key];
        float weights[each];
#pragma unroll
        for (int i = 0; i < each; ++i) weights[i] = key + i < keys ? after_softmax(part.at[i] * share) : 0;
        // The team has read all that this overwrites.
        __syncwarp();
        Packet<f16, each>::of(weights).write<each>((f16*)line + key);
      }
    }
  }

  DEVICE void mix(const Result& result) const {
    const int lane = threadIdx.x % 32;
    for (int item = threadIdx.x / 32; item < (queries + 15) / 16 * (width / 16); item += warps) {
      const int top = item / (width / 16) * 16, left = item % (width / 16) * 16;
      const u32 weights = shared_address(scores + (top + lane % 16) * score_pitch()) + lane / 16 * 16;
      const u32 values = shared_address(staged_values) + lane % 16 * value_pitch + left * 2 + lane / 16 * 16;
      float sums[2][4] = {};
#pragma unroll 4
      for (int first = 0; first < padded; first += 16) {
        u32 a[4], b[4];
        load_matrices(a, weights + first * 2);
        load_transposed(b, values + first * value_pitch);
        multiply_halves(sums[0], a, b[0], b[1]);
        multiply_halves(sums[1], a, b[2], b[3]);
      }
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const int row = top + lower * 8 + lane / 4, packet = left / 4 + lane % 4;
        const float four[4] = {sums[0][2 * lower], sums[0][2 * lower + 1], sums[1][2 * lower], sums[1][2 * lower + 1]};
        if (row < queries && packet < WIDTH / 4) result.store({{corner[0], corner[1], corner[2] + row, packet}}, four);
      }
    }
  }
};

/// A block takes `share` queries, which is a multiple of ROWS.
extern "C" __global__ void __launch_bounds__(threads, depth <= 64 ? 1024 / threads : 512 / threads)
    run(SPACE blocks, int share, int query_count, int key_count, QUERIES queries, KEYS keys, VALUES values, MASK mask,
        Result result) {
  let_next_start();
  extern __shared__ __align__(16) char memory[];
  Tile tile = {};
  blocks.locate(blockIdx.x, tile.corner);
  const Result::At head = {{tile.corner[0], tile.corner[1]}};
  const int first = tile.corner[2] *= share, end = min(first + share, query_count);
  tile.keys = key_count, tile.padded = (key_count + 15) / 16 * 16;
  tile.staged_queries = memory;
  tile.staged_keys = tile.staged_queries + ROWS * key_pitch;
  tile.staged_values = tile.staged_keys + tile.padded * key_pitch;
  tile.scores = (float*)(tile.staged_values + tile.padded * value_pitch);
  Rows<QUERIES, DEPTH, (ROWS * depth / 8 + threads - 1) / threads> query_rows = {queries, tile.corner, end - first};
  Rows<KEYS, DEPTH, 1024 / threads> key_rows = {keys, head, key_count};
  Rows<VALUES, WIDTH, 1024 / threads> value_rows = {values, head, key_count};
  wait_for_previous();

  query_rows.load(0), key_rows.load(0), value_rows.load(0);
  key_rows.store<false>(tile.staged_keys, tile.padded, [](float x) { return before_keys(x); });
  value_rows.store<true>(tile.staged_values, tile.padded, [](float x) { return before_values(x); });
#pragma unroll 1
  for (; tile.corner[2] < end; tile.corner[2] += ROWS) {
    tile.queries = min(ROWS, end - tile.corner[2]);
    query_rows.store<false>(tile.staged_queries, ROWS, [](float x) { return before_queries(x); });
    query_rows.corner[2] += ROWS, query_rows.count -= ROWS;
    query_rows.load(0);
    __syncthreads();
    tile.score(mask);
    __syncthreads();
    tile.weigh();
    __syncthreads();
    tile.mix(result);
  }
}
