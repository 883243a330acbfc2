// Convolutions and matrix products for every GPU. A block has WARPS_M x WARPS_N x WARPS_K warps, each with
// BLOCKS x 16 rows and WARP_COLUMNS columns; those along K take turns at a stage and add up at the end.
// With TENSOR_CORES they use mma.sync. Without, each thread computes the sums that mma.sync would have given it.
#include "gemm_exact.cuh"
#include "mma.cuh"

#define ASYNCHRONOUS (__CUDA_ARCH__ >= 800)
constexpr int BM = WARPS_M * BLOCKS * 16, BN = WARPS_N * WARP_COLUMNS, THREADS = WARPS_M * WARPS_N * WARPS_K * 32;
constexpr int COLUMN_TILES = (COLUMNS + BN - 1) / BN, TAPS = TAPS_Y * TAPS_X,
              MAIN_STEPS = FOLDS_TAPS ? CHUNKS : CHUNKS * TAPS;
constexpr int STEPS = MAIN_STEPS + SHORTCUT_CHUNKS;
// Rows move in pieces of 16 bytes.
constexpr int PIECES = ROW_BYTES / 16, PIECE_CHANNELS = 16 / sizeof(ELEMENT), ROWS_A_PASS = THREADS / PIECES;
constexpr int PIXEL_PASSES = (BM + ROWS_A_PASS - 1) / ROWS_A_PASS, WEIGHT_PASSES = (BN + ROWS_A_PASS - 1) / ROWS_A_PASS;
constexpr int PIXEL_BYTES = BM * ROW_BYTES, STAGE_BYTES = PIXEL_BYTES + BN * ROW_BYTES;

/// Spreads the same piece of 8 rows over all banks. The weights are packed this way too.
DEVICE u32 swizzled(u32 row, u32 piece) { return row * ROW_BYTES + (piece ^ row * ROW_BYTES / 128 % PIECES) * 16; }

/// A thread's part in filling the stages. Without cp.async the pieces wait in registers until `land`.
struct Loader {
  char* shared;
  const char* weights;
  int row, piece, skipped_channels;
  /// For each of its rows, the window's first element and where that is.
  const ELEMENT* corner[PIXEL_PASSES];
  const ELEMENT* other[PIXEL_PASSES];
  int y[PIXEL_PASSES], x[PIXEL_PASSES];
  uint4 held[PIXEL_PASSES + WEIGHT_PASSES];

  DEVICE void aim(const Input& input, const Input& shortcut, const Destination& to, u32 first_row) {
#pragma unroll
    for (int pass = 0; pass < PIXEL_PASSES; ++pass) {
      // Rows past the end repeat the last one, and are not stored.
      const u32 index = min(first_row + row + pass * ROWS_A_PASS, to.rows - 1);
      const Pixel at = split_row(to, index);
      y[pass] = at.y * STRIDE_Y - input.pad_top, x[pass] = at.x * STRIDE_X - input.pad_left;
      corner[pass] =
          input.base +
          (IS_MATRIX ? (i64)index : ((i64)at.image * input.height + y[pass]) * input.width + x[pass]) * input.pitch;
      other[pass] = shortcut.base + (((i64)at.image * shortcut.height + at.y * SHORTCUT_STRIDE) * shortcut.width +
                                     at.x * SHORTCUT_STRIDE) *
                                        shortcut.pitch;
    }
  }

  DEVICE u32 pixel_target(int step, int pass) const {
    return step % STAGES * STAGE_BYTES + swizzled(row + pass * ROWS_A_PASS, piece);
  }
  DEVICE u32 weight_target(int step, int pass) const {
    return step % STAGES * STAGE_BYTES + PIXEL_BYTES + (threadIdx.x + pass * THREADS) * 16;
  }
  DEVICE bool has_row(int pass, int rows) const {
    return (pass + 1) * ROWS_A_PASS <= rows || row + pass * ROWS_A_PASS < rows;
  }

  DEVICE void move(u32 target, const void* source, int count, uint4& hold) const {
#if ASYNCHRONOUS
    start_copy(shared_address(shared) + target, count > 0 ? source : weights, count * sizeof(ELEMENT));
#else
    hold = make_uint4(0, 0, 0, 0);
    if (count == PIECE_CHANNELS) hold = *(const uint4*)source;
    if (CHANNELS % PIECE_CHANNELS == 0 || count == 0 || count == PIECE_CHANNELS) return;
    Vector<ELEMENT, PIECE_CHANNELS> part = {};
#pragma unroll
    for (int i = 0; i < CHANNELS % PIECE_CHANNELS; ++i) part.at[i] = ((const ELEMENT*)source)[i];
    memcpy(&hold, &part, 16);
#endif
  }

  DEVICE void fetch_weights(int step) {
    const char* source = weights + (u64)step * (COLUMNS * ROW_BYTES) + threadIdx.x * 16;
#pragma unroll
    for (int pass = 0; pass < WEIGHT_PASSES; ++pass) {
      if (has_row(pass, BN))
        move(weight_target(step, pass), source + pass * THREADS * 16, PIECE_CHANNELS, held[PIXEL_PASSES + pass]);
    }
  }

  DEVICE void fetch_pixels(const Input& input, int step) {
    const bool is_main = !SHORTCUT_CHUNKS || step < MAIN_STEPS;
    // With FOLDS_TAPS each piece of a row is a tap of its own.
    const int tap = FOLDS_TAPS ? step * PIECES + piece : step % TAPS;
    const int channel = FOLDS_TAPS ? 0
                                   : skipped_channels + (is_main ? step / TAPS : step - MAIN_STEPS) * CHUNK_CHANNELS +
                                         piece * PIECE_CHANNELS;
    const int left = tap >= TAPS ? 0 : (is_main ? CHANNELS : SHORTCUT_CHANNELS) - channel;
    const int count = !GROUP_CHANNELS && CHANNELS % CHUNK_CHANNELS == 0 && is_main ? PIECE_CHANNELS
                                                                                   : max(0, min(left, PIECE_CHANNELS));
    const int down = tap / TAPS_X * DILATION_Y, right = tap % TAPS_X * DILATION_X;
    const i64 shift = ((i64)down * input.width + right) * input.pitch + channel;
#pragma unroll
    for (int pass = 0; pass < PIXEL_PASSES; ++pass) {
      const bool inside =
          IS_MATRIX || !is_main || ((u32)(y[pass] + down) < input.height && (u32)(x[pass] + right) < input.width);
      if (has_row(pass, BM))
        move(pixel_target(step, pass), is_main ? corner[pass] + shift : other[pass] + channel, inside ? count : 0,
             held[pass]);
    }
  }

  DEVICE void land(int step) const {
#pragma unroll
    for (int pass = 0; pass < PIXEL_PASSES; ++pass) {
      if (has_row(pass, BM)) *(uint4*)(shared + pixel_target(step, pass)) = held[pass];
    }
#pragma unroll
    for (int pass = 0; pass < WEIGHT_PASSES; ++pass) {
      if (has_row(pass, BN)) *(uint4*)(shared + weight_target(step, pass)) = held[PIXEL_PASSES + pass];
    }
  }
};

typedef float Sums[BLOCKS][WARP_COLUMNS / 2];

#if TENSOR_CORES
DEVICE void multiply_stage(Sums& sums, const char* stage, int first_row, int first_column, int turn, int lane) {
  const u32 pixels = shared_address(stage), weights = pixels + PIXEL_BYTES;
#pragma unroll
  for (int i = 0; i < PIECES / 2 / WARPS_K; ++i) {
    const int slice = i * WARPS_K + turn;
    u32 a[BLOCKS][4], b[4];
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
      load_matrices(a[block], pixels + swizzled(first_row + lane % 16, slice * 2 + lane / 16) + block * 16 * ROW_BYTES);
      // The tensor cores cut a float short; half a unit added first makes that a rounding.
#pragma unroll
      for (int j = 0; j < 4; ++j)
        a[block][j] += sizeof(ELEMENT) == 4 && (a[block][j] & 0x7F800000) != 0x7F800000 ? 0x1000 : 0;
    }
#pragma unroll
    for (int pair = 0; pair < WARP_COLUMNS / 16; ++pair) {
      load_matrices(b, weights + swizzled(first_column + lane / 16 * 8 + lane % 8, slice * 2 + lane / 8 % 2) +
                           pair * 16 * ROW_BYTES);
#pragma unroll
      for (int j = 0; j < BLOCKS * 2; ++j) {
        float* four = &sums[j / 2][pair * 8 + j % 2 * 4];
        sizeof(ELEMENT) == 2 ? multiply_halves(four, a[j / 2], b[j % 2 * 2], b[j % 2 * 2 + 1])
                             : multiply_tf32(four, a[j / 2], b[j % 2 * 2], b[j % 2 * 2 + 1]);
      }
    }
  }
}
#else
DEVICE void read_quad(float (&values)[4], const char* rows, int row, int quad) {
  const char* at = rows + swizzled(row, quad * 4 / PIECE_CHANNELS) + quad * 4 % PIECE_CHANNELS * sizeof(ELEMENT);
  const Vector<ELEMENT, 4> four = *(const Vector<ELEMENT, 4>*)at;
#pragma unroll
  for (int k = 0; k < 4; ++k) values[k] = to_float(four.at[k]);
}

DEVICE void multiply_stage(Sums& sums, const char* stage, int first_row, int first_column, int turn, int lane) {
#pragma unroll 2
  for (int quad = turn; quad < CHUNK_CHANNELS / 4; quad += WARPS_K) {
    float a[BLOCKS * 2][4], b[4];
#pragma unroll
    for (int i = 0; i < BLOCKS * 2; ++i) read_quad(a[i], stage + i * 8 * ROW_BYTES, first_row + lane / 4, quad);
#pragma unroll
    for (int j = 0; j < WARP_COLUMNS / 4; ++j) {
      read_quad(b, stage + PIXEL_BYTES + j / 2 * 8 * ROW_BYTES, first_column + lane % 4 * 2 + j % 2, quad);
#pragma unroll
      for (int n = 0; n < BLOCKS * 8; ++n) {
        const int i = n % (BLOCKS * 2), k = n / (BLOCKS * 2);
        float& sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
        sum = fmaf(a[i][k], b[k], sum);
      }
    }
  }
}
#endif

/// Adds the sums of the warps along K into the first's, in a fixed order.
DEVICE void add_turns(Sums& sums, float* shared, int turn) {
  constexpr int SHARERS = THREADS / WARPS_K, COUNT = WARP_COLUMNS / 2;
  float* own = shared + threadIdx.x % SHARERS;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < BLOCKS * COUNT; ++i) {
    if (turn > 0) own[((turn - 1) * BLOCKS * COUNT + i) * SHARERS] = sums[i / COUNT][i % COUNT];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < (WARPS_K - 1) * BLOCKS * COUNT; ++i) {
    if (turn == 0) sums[i / COUNT % BLOCKS][i % COUNT] += own[i * SHARERS];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    run(const Input input, const Input shortcut, const char* weights, const float* bias, const u32 backwards,
        const Destination to) {
  extern __shared__ __align__(128) char shared[];
  let_next_start();
  const u32 tile = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const u32 tile_row = tile / COLUMN_TILES * BM, tile_column = tile % COLUMN_TILES * BN;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, turn = warp / (WARPS_M * WARPS_N);
  const int first_row = warp / WARPS_N % WARPS_M * BLOCKS * 16, first_column = warp % WARPS_N * WARP_COLUMNS;
  const int column = tile_column + first_column + lane % 4 * 8;

  Loader loader = {shared, weights + tile_column * ROW_BYTES, (int)threadIdx.x / PIECES, (int)threadIdx.x % PIECES,
                   first_channel(tile_column)};
  loader.aim(input, shortcut, to, tile_row);
  Sums sums;
  start_from_bias(sums, bias + (turn > 0 ? COLUMNS : column));

#if ASYNCHRONOUS
  for (int step = 0; step < STAGES - 1 && step < STEPS; ++step) loader.fetch_weights(step);
  wait_for_previous();
  for (int step = 0; step < STAGES - 1; ++step, commit_copies()) {
    if (step < STEPS) loader.fetch_pixels(input, step);
  }
#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    if (step + STAGES - 1 < STEPS)
      loader.fetch_weights(step + STAGES - 1), loader.fetch_pixels(input, step + STAGES - 1);
    commit_copies();
    multiply_stage(sums, shared + step % STAGES * STAGE_BYTES, first_row, first_column, turn, lane);
  }
#else
  loader.fetch_weights(0), loader.fetch_pixels(input, 0);
#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    loader.land(step);
    __syncthreads();
    if (step + 1 < STEPS) loader.fetch_weights(step + 1), loader.fetch_pixels(input, step + 1);
    multiply_stage(sums, shared + step % STAGES * STAGE_BYTES, first_row, first_column, turn, lane);
  }
#endif
  if (WARPS_K > 1) add_turns(sums, (float*)shared, turn);
  if (turn > 0) return;

  constexpr int ITEMS = WARP_COLUMNS / 16;
  static_assert(BLOCKS * ITEMS <= 32, "a word has a bit for each item");
  u32 spoilt = 0;
#pragma unroll
  for (int block = 0; block < BLOCKS; ++block) {
    const u32 row = tile_row + first_row + block * 16 + lane / 4;
    const Pixel pixels[2] = {pixel_of_row(to, row), pixel_of_row(to, row + 8)};
    Extras extras[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) extras[i] = load_extras(to, locate(to, pixels[i % 2], column + i / 2 * 32));
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      float values[8];
      take_item(sums[block], i / 2, i % 2, values);
      Item item = locate(to, pixels[i % 2], column + i / 2 * 32);
      if (is_spoilt(values[0])) spoilt |= 1u << (block * ITEMS + i), item.count = 0;
      finish_item(to, item, values, extras[i]);
    }
  }
#pragma unroll 1
  for (; spoilt != 0; spoilt &= spoilt - 1) {
    const int index = __ffs(spoilt) - 1, block = index / ITEMS, i = index % ITEMS;
    const Pixel pixel = pixel_of_row(to, tile_row + first_row + block * 16 + lane / 4 + i % 2 * 8);
    finish_exactly<BN>(input, weights, bias, to, pixel, column + i / 2 * 32);
  }
}
