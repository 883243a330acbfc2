// A convolution of up to four channels on the tensor cores, which reads its input in any layout and type: a network's
// first. A block keeps a patch in shared memory as four halves a pixel, so that one 8-byte read is a thread's share of
// a tap. It computes TILE_Y x TILE_X results, WARPS x BLOCKS x 16 at most. With POOL_Y, it stores only their maxima.
#include "gemm_output.cuh"
#include "maths.cuh"
#include "mma.cuh"
#if WARPGROUPS
#include "hopper.cuh"
#endif

struct Image {
  const INPUT_TYPE* base;
  i64 image;
  int channel, y, x, height, width, pad_top, pad_left;
};

struct Schedule {
  u32 tiles;
  Divisor tiles_across, tiles_down;
  int pool_top, pool_left, pooled_height, pooled_width;
};

constexpr int THREADS = WARPS * 32, TAPS = TAPS_Y * TAPS_X, STEPS = (TAPS + 3) / 4, RESULTS = TILE_Y * TILE_X;
constexpr int PATCH_HEIGHT = (TILE_Y - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;
constexpr int PATCH_WIDTH = (TILE_X - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1, PATCH = PATCH_HEIGHT * PATCH_WIDTH;
constexpr int PASSES = (PATCH + THREADS - 1) / THREADS, WEIGHT_QUADS = STEPS * COLUMNS * 2;
constexpr int POOLED_Y = POOL_Y ? (TILE_Y - POOL_Y) / POOL_STRIDE + 1 : TILE_Y;
constexpr int POOLED_X = POOL_Y ? (TILE_X - POOL_X) / POOL_STRIDE + 1 : TILE_X;
// Results wait for pooling at this pitch, in quads, which keeps two neighbouring pixels on different banks.
constexpr int RESULT_PITCH = COLUMNS / 8 + (COLUMNS % 64 == 0 ? 4 : 0);

struct Tile {
  u32 image;
  /// Of its first output, and of its first convolution result.
  int y, x, top, left;
};

DEVICE Tile tile_at(u32 index, const Schedule& schedule) {
  Tile tile;
  tile.x = schedule.tiles_across.peel(index) * POOLED_X;
  tile.y = schedule.tiles_down.peel(index) * POOLED_Y;
  tile.image = index;
  tile.top = tile.y * POOL_STRIDE - schedule.pool_top, tile.left = tile.x * POOL_STRIDE - schedule.pool_left;
  return tile;
}

/// A thread's pixels of a patch. The next tile's are fetched while this one's are multiplied.
struct Fetched {
  INPUT_TYPE values[PASSES][4];

  DEVICE void fetch(const Image& input, const Tile& tile) {
    const int top = tile.top * STRIDE_Y - input.pad_top, left = tile.left * STRIDE_X - input.pad_left;
    const INPUT_TYPE* image = input.base + tile.image * input.image;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const u32 index = threadIdx.x + pass * THREADS, y = top + index / PATCH_WIDTH, x = left + index % PATCH_WIDTH;
      const bool inside = index < PATCH && y < input.height && x < input.width;
      const INPUT_TYPE* pixel = image + ((int)y * input.y + (int)x * input.x);
#pragma unroll
      for (int c = 0; c < 4; ++c, pixel += input.channel)
        values[pass][c] = c < CHANNELS && inside ? *pixel : INPUT_TYPE{};
    }
  }

  DEVICE void land(uint2* patch) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const INPUT_TYPE(&four)[4] = values[pass];
      if (threadIdx.x + pass * THREADS >= PATCH) continue;
      patch[threadIdx.x + pass * THREADS] = make_uint2(pack_halves(to_float(four[0]), to_float(four[1])),
                                                       pack_halves(to_float(four[2]), to_float(four[3])));
    }
  }
};

/// The left operand of one step, for the rows whose windows start at `windows[0]` and `windows[1]`.
DEVICE void read_taps(u32 (&a)[4], const uint2* patch, const int* windows, int step) {
  // Taps past the last have weights of zero, which would turn an infinite pixel into NaN.
  const int tap = min(step * 4 + (int)threadIdx.x % 4, TAPS - 1);
  const bool exists = step * 4 + 3 < TAPS || step * 4 + (int)threadIdx.x % 4 < TAPS;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint2 pixel = patch[windows[i] + tap / TAPS_X * DILATION_Y * PATCH_WIDTH + tap % TAPS_X * DILATION_X];
    a[i] = exists ? pixel.x : 0, a[i + 2] = exists ? pixel.y : 0;
  }
}

// The weights are 8 x 16-byte matrices: for each step and each 8 columns, one for channels 0 and 1 of its four taps
// and one for channels 2 and 3.
#if WARPGROUPS
constexpr int TOGETHER = 1;

DEVICE void multiply(float (&sums)[1][PASS_COLUMNS / 2], const uint2* patch, const int* windows, const uint4* weights) {
  constexpr int RUN = STEPS <= 7 ? STEPS : (STEPS + 1) / 2 <= 8 ? (STEPS + 1) / 2 : 8;
  // Unswizzled, the halves of a step lie 128 bytes apart, and the groups of columns 256.
  const u32 b = shared_address(weights) / 16 % 0x4000 + (8 << 16);
#pragma unroll
  for (int first = 0; first < STEPS; first += RUN) {
    u32 a[RUN][4];
#pragma unroll
    for (int i = 0; i < RUN; ++i) read_taps(a[i], patch, windows, first + i);
    pin(sums), products_begin();
#pragma unroll
    for (int i = 0; i < RUN && first + i < STEPS; ++i) WGMMA(sums[0], a[i], b + (first + i) * COLUMNS * 2, 16);
    products_commit(), products_wait<0>(), pin(sums);
  }
}
#else
constexpr int TOGETHER = BLOCKS;

DEVICE void multiply(float (&sums)[BLOCKS][PASS_COLUMNS / 2], const uint2* patch, const int* windows,
                     const uint4* weights) {
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    u32 a[BLOCKS][4], b[4];
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) read_taps(a[block], patch, windows + 2 * block, step);
#pragma unroll
    for (int pair = 0; pair < PASS_COLUMNS / 16; ++pair) {
      load_matrices(b, shared_address(weights + step * COLUMNS * 2 + pair * 32 + threadIdx.x % 32));
#pragma unroll
      for (int i = 0; i < BLOCKS * 2; ++i)
        multiply_halves(&sums[i / 2][pair * 8 + i % 2 * 4], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  }
}
#endif

DEVICE u32 larger_halves(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return pack_halves(maths::max(low_half(a), low_half(b)), maths::max(high_half(a), high_half(b)));
#endif
}

DEVICE void store_maxima(const uint4* results, const Tile& tile, const Schedule& schedule, const Destination& to) {
  for (u32 index = threadIdx.x; index < POOLED_Y * POOLED_X * COLUMNS / 8; index += THREADS) {
    const u32 quad = index % (COLUMNS / 8), x = index / (COLUMNS / 8) % POOLED_X, y = index / (COLUMNS / 8) / POOLED_X;
    const uint4* window = results + (y * TILE_X + x) * POOL_STRIDE * RESULT_PITCH + quad;
    Words<f16> most = {{window[0]}};
#pragma unroll
    for (int i = 1; i < POOL_Y * POOL_X; ++i) {
      Words<f16> other = {{window[(i / POOL_X * TILE_X + i % POOL_X) * RESULT_PITCH]}};
#pragma unroll
      for (int j = 0; j < 4; ++j) most.word(j) = larger_halves(most.word(j), other.word(j));
    }
    float values[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) values[j] = most[j];
    const Pixel pixel = {tile.image, tile.y + y, tile.x + x,
                         tile.y + y < schedule.pooled_height && tile.x + x < schedule.pooled_width};
    store_item<OUTPUT_TYPE, OUTPUT_IS_VECTOR>(to.outputs[0], locate(to, pixel, quad * 8), values);
  }
}

/// Stores one item of result `row` of the tile, or leaves it for pooling.
DEVICE void finish(float (&values)[8], int row, int column, const Tile& tile, uint4* results, const Destination& to) {
  const u32 y = tile.top + row / TILE_X, x = tile.left + row % TILE_X;
  const Pixel pixel = {tile.image, y, x, row < RESULTS && y < to.height.value && x < to.width.value};
  const Item item = locate(to, pixel, column);
  if (!POOL_Y) return finish_item(to, item, values, load_extras(to, item));
  constexpr u32 LOWEST = 0xFC00FC00;
  apply_epilogue(values, load_extras(to, item));
  Words<f16> words;
#pragma unroll
  for (int j = 0; j < 4; ++j) words.word(j) = pixel.valid ? pack_halves(values[2 * j], values[2 * j + 1]) : LOWEST;
  if (row < RESULTS) results[row * RESULT_PITCH + column / 8] = words.quads[0];
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    run(const Image input, const uint4* packed, const float* bias, const Schedule schedule, const Destination to) {
  extern __shared__ __align__(128) uint4 weights[];
  uint4* results = weights + WEIGHT_QUADS;
  uint2* patch = (uint2*)(results + (POOL_Y ? RESULTS * RESULT_PITCH : 0));
  let_next_start();
  const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * BLOCKS * 16 + lane / 4;
  int windows[BLOCKS * 2];
#pragma unroll
  for (int i = 0; i < BLOCKS * 2; ++i) {
    const int row = min(first_row + i * 8, RESULTS - 1);
    windows[i] = row / TILE_X * STRIDE_Y * PATCH_WIDTH + row % TILE_X * STRIDE_X;
  }
  // This is a network's first kernel, with nothing to wait for, so the pixels are asked for before the weights.
  wait_for_previous();
  Fetched fetched;
  fetched.fetch(input, tile_at(blockIdx.x, schedule));
#pragma unroll 8
  for (int i = threadIdx.x; i < WEIGHT_QUADS; i += THREADS) weights[i] = __ldg(packed + i);
#if WARPGROUPS
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif

  for (u32 index = blockIdx.x; index < schedule.tiles; index += gridDim.x) {
    const Tile tile = tile_at(index, schedule);
    fetched.land(patch);
    __syncthreads();
    if (index + gridDim.x < schedule.tiles) fetched.fetch(input, tile_at(index + gridDim.x, schedule));
#pragma unroll 1
    for (int first = 0; first < COLUMNS; first += PASS_COLUMNS) {
#pragma unroll
      for (int block = 0; block < BLOCKS; block += TOGETHER) {
        float sums[TOGETHER][PASS_COLUMNS / 2];
        start_from_bias(sums, bias + first + lane % 4 * 8);
        multiply(sums, patch, windows + 2 * block, weights + first * 2);
#pragma unroll
        for (int i = 0; i < TOGETHER * PASS_COLUMNS / 16; ++i) {
          const int line = i % (TOGETHER * 2), group = i / (TOGETHER * 2);
          float values[8];
          take_item(sums[line / 2], group, line % 2, values);
          finish(values, first_row + block * 16 + line * 8, first + group * 32 + lane % 4 * 8, tile, results, to);
        }
      }
    }
    __syncthreads();
    if (POOL_Y) store_maxima(results, tile, schedule, to);
  }
}
