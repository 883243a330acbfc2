// Convolutions and matrix products on wgmma, as a persistent kernel. One warp fetches pixels and another weights,
// each into its own ring; GROUPS warpgroups multiply, each for BLOCKS x 64 rows and BN columns.
//
//   ALTERNATE  The groups take whole tiles in turn, so that one's epilogue hides behind the other's products.
//              Otherwise they share a tile.
//   RESIDENT   The block's weights are fetched once, and stay.
//   PATCH_X    A tile is a patch of 8x8-pixel blocks, this many across. It is fetched once with its border, and every
//              tap reads it in place. With 0, a tile is a run of rows, and each tap is fetched.
//   SPLIT      So many blocks of a cluster share one tile's sum, and add their parts in a fixed order.
//   PAIR       With 2, a cluster of two tiles fetches its weights once.
//   POOLED     A patch's 2x2 maxima go to the last output; the results themselves only if there are two.
//   PROLOGUE   If defined, each group rewrites its pixels in shared memory before it multiplies them.
#include "gemm_exact.cuh"
#include "gemm_prologue.cuh"
#include "hopper.cuh"
#include "maths.cuh"

struct Schedule {
  u32 row_tiles;  // counted in pairs, with PAIR
  /// Every other layer works backwards, so that it starts on what is still in L2.
  u32 backwards;
  int pad_top, pad_left;
  Divisor patches_across, patches_down;
};

constexpr int SHARING = ALTERNATE ? 1 : GROUPS, BM = 64 * BLOCKS * SHARING, CLUSTER = SPLIT * PAIR;
constexpr int COLUMN_TILES = (COLUMNS + BN - 1) / BN, TAPS = TAPS_Y * TAPS_X;
constexpr int ACROSS = PATCH_X ? PATCH_X : 1, DOWN = BM / 64 / ACROSS;
constexpr int PATCH_WIDTH = 8 * ACROSS + (TAPS_X - 1) * DILATION_X, PATCH_HEIGHT = 8 * DOWN + (TAPS_Y - 1) * DILATION_Y;

// A step is one filling of the pixel ring. Channels come in chunks of ROW_BYTES; the last may be part empty.
constexpr int STEP_TAPS = PATCH_X ? TAPS : 1, CHUNK_STEPS = TAPS / STEP_TAPS;
constexpr int MAIN_STEPS = CHUNKS * CHUNK_STEPS, STEPS = MAIN_STEPS + SHORTCUT_CHUNKS;
constexpr int PIXEL_BYTES = (PATCH_X ? PATCH_WIDTH * PATCH_HEIGHT : BM) * ROW_BYTES, WEIGHT_BYTES = BN * ROW_BYTES;
using PixelRing = Ring<PIXEL_STAGES, (PIXEL_BYTES + 1023) / 1024 * 1024>;
using WeightRing = Ring<RESIDENT ? 1 : WEIGHT_STAGES, RESIDENT ? WEIGHT_STAGES * WEIGHT_BYTES : WEIGHT_BYTES>;

// Where each step takes a stage of each ring, the rings share their barriers.
constexpr bool IN_STEP = !RESIDENT && !PATCH_X;

constexpr int ITEMS = BLOCKS * BN / 16;
// With SPLIT, each warp's items are dealt out to the blocks, a kilobyte each.
constexpr int PARCELS = GROUPS * 4 * ITEMS, PARCELS_EACH = (PARCELS + SPLIT - 1) / SPLIT;
constexpr int INBOX_BYTES = SPLIT > 1 ? SPLIT* PARCELS_EACH * 1024 : 0;

struct Block {
  PixelRing pixels;
  WeightRing weights;
  u32 inbox, delivered, table;
  u32 rank, first_step, last_step, first_tile, tile_stride, tiles;
};

struct Tile {
  int column;
  u32 row;
  Pixel corner;
};

DEVICE Tile tile_at(u32 index, const Block& block, const Schedule& schedule) {
  u32 row_tile = index / COLUMN_TILES;
  if (schedule.backwards) row_tile = schedule.row_tiles - 1 - row_tile;
  if (PAIR > 1) row_tile = row_tile * PAIR + block.rank;
  Tile tile = {(int)(index % COLUMN_TILES * BN), row_tile * BM};
  if (PATCH_X) {
    tile.corner.x = schedule.patches_across.peel(row_tile) * 8 * ACROSS;
    tile.corner.y = schedule.patches_down.peel(row_tile) * 8 * DOWN;
    tile.corner.image = row_tile;
  }
  return tile;
}

DEVICE void fetch_pixels(const Block& block, const Schedule& schedule, const Destination& to, const TensorMap& input,
                         const TensorMap& shortcut) {
  prefetch_map(input);
  if (SHORTCUT_CHUNKS) prefetch_map(shortcut);
  PixelRing ring = block.pixels;
  for (u32 index = block.first_tile; index < block.tiles; index += block.tile_stride) {
    const Tile tile = tile_at(index, block, schedule);
    const Pixel at = PATCH_X ? tile.corner : split_row(to, tile.row);
    const int x = at.x * STRIDE_X - schedule.pad_left, y = at.y * STRIDE_Y - schedule.pad_top;
    if (index == block.first_tile) wait_for_previous();
    for (u32 step = block.first_step; step < block.last_step; ++step, ring.advance()) {
      ring.begin_filling(PIXEL_BYTES);
      const u32 target = ring.stage(), full = ring.full();
      const int channel = first_channel(tile.column) + step / CHUNK_STEPS * CHUNK_CHANNELS, tap = step % CHUNK_STEPS;
      if (SHORTCUT_CHUNKS && step >= MAIN_STEPS) {
        const int other = (step - MAIN_STEPS) * CHUNK_CHANNELS;
        if (SHORTCUT_STRIDE == 1) load_rows(target, shortcut, other, tile.row, full);
        if (SHORTCUT_STRIDE > 1)
          load_tap(target, shortcut, other, at.x * SHORTCUT_STRIDE, at.y * SHORTCUT_STRIDE, at.image, 0, 0, full);
      } else if (PATCH_X) {
        load_patch(target, input, channel, x, y, at.image, full);
      } else if (IS_MATRIX) {
        load_rows(target, input, channel, tile.row, full);
      } else {
        load_tap(target, input, channel, x, y, at.image, tap % TAPS_X * DILATION_X, tap / TAPS_X * DILATION_Y, full);
      }
    }
  }
}

/// Weights do not depend on the previous kernel, so this runs while that one still does.
DEVICE void fetch_weights(const Block& block, const char* weights, const Span& next_weights, int lane) {
  constexpr u64 PITCH = COLUMNS * ROW_BYTES;
  const u32 first = block.first_step * STEP_TAPS, last = block.last_step * STEP_TAPS;
  const char* own = weights + block.first_tile % COLUMN_TILES * WEIGHT_BYTES;
  if (RESIDENT) {
    if (lane == 0) barrier_expect(block.weights.full(), (last - first) * WEIGHT_BYTES);
    __syncwarp();
    for (u32 i = first + lane; i < last; i += 32) {
      load_bytes(block.weights.memory + (i - first) * WEIGHT_BYTES, own + i * PITCH, WEIGHT_BYTES,
                 block.weights.full());
    }
    return prefetch_together(next_weights, lane);
  }
  if (block.first_tile < COLUMN_TILES) {
    for (u32 i = first + WEIGHT_STAGES + lane; i < last; i += 32) prefetch_bytes(own + i * PITCH, WEIGHT_BYTES);
  }
  prefetch_together(next_weights, lane);
  if (lane != 0) return;
  WeightRing ring = block.weights;
  for (u32 index = block.first_tile; index < block.tiles; index += block.tile_stride) {
    const u32 part = PAIR > 1 ? block.rank * (WEIGHT_BYTES / 2) : 0;
    const char* source = weights + index % COLUMN_TILES * WEIGHT_BYTES + first * PITCH + part;
    for (u32 i = first; i < last; ++i, ring.advance(), source += PITCH) {
      ring.begin_filling(WEIGHT_BYTES);
      const u32 target = ring.stage() + part, full = ring.full();
      PAIR > 1 ? load_bytes_for_pair(target, source, WEIGHT_BYTES / 2, full)
               : load_bytes(target, source, WEIGHT_BYTES, full);
    }
  }
}

/// A group's products for one tile. A stage is released once the products after its own have been started.
struct Multiplier {
  const Block& block;
  int first_block, lane;
  PixelRing pixels;
  WeightRing weights;
  u32 first_pixels, first_weights;
  /// The barriers of the stages that are still being read, or 0.
  u32 held_pixels, held_weights;
  float sums[BLOCKS][BN / 2];

  /// The first row of 64-row block `index` within a stage.
  static DEVICE int first_row(int index) {
    return PATCH_X ? (index / ACROSS * PATCH_WIDTH + index % ACROSS) * 8 : index * 64;
  }

  DEVICE void release() {
    if (!IN_STEP && held_pixels != 0 && lane == 0) barrier_arrive(held_pixels);
    if (!RESIDENT && held_weights != 0 && lane < PAIR)
      PAIR > 1 ? barrier_arrive_in(held_weights, lane) : barrier_arrive(held_weights);
    held_pixels = 0;
  }

  /// One tap's products, on the first SLICES x 32 bytes of each row.
  template <int SLICES>
  DEVICE void run_tap(u32 a) {
    if (!RESIDENT) weights.wait_until_full(), products_begin();
    const u32 b = first_weights + weights.slot * (WEIGHT_BYTES / 16);
#pragma unroll
    for (int i = 0; i < SLICES * BLOCKS; ++i) {
      const int slice = i / BLOCKS, index = i % BLOCKS;
      WGMMA(sums[index], a + first_row(index) * (ROW_BYTES / 16) + 2 * slice,
            operand_shape(ROW_BYTES, PATCH_X ? PATCH_WIDTH : 8), b + 2 * slice, operand_shape(ROW_BYTES));
    }
    if (RESIDENT) {
      ++weights.slot;
    } else {
      products_commit(), products_wait<1>(), release();
      held_weights = weights.empty();
      weights.advance();
    }
  }

  /// Runs those of the steps [first, last) that are this block's.
  template <int SLICES>
  DEVICE void run_steps(u32 first, u32 last) {
#pragma unroll 1
    for (u32 step = max(first, block.first_step); step < min(last, block.last_step); ++step) {
      if (!IN_STEP) pixels.wait_until_full();
#ifdef PROLOGUE
      if (IN_STEP) weights.wait_until_full();
      const u32 stage = pixels.memory + (IN_STEP ? weights.slot : pixels.slot) * (PixelRing::BYTES / PIXEL_STAGES);
      apply_prologue<BLOCKS * 64>(stage + first_row(first_block) * ROW_BYTES, block.table, step);
#endif
      u32 a = first_pixels + (IN_STEP ? weights.slot : pixels.slot) * (PixelRing::BYTES / PIXEL_STAGES / 16);
      // Unrolled, this loop has its operands worked out ahead, and they overflow the registers.
#pragma unroll 1
      for (int y = 0; y < (PATCH_X ? TAPS_Y : 1); ++y, a += DILATION_Y * PATCH_WIDTH * ROW_BYTES / 16) {
        if (RESIDENT) products_begin();
#pragma unroll
        for (int x = 0; x < (PATCH_X ? TAPS_X : 1); ++x) run_tap<SLICES>(a + x * DILATION_X * ROW_BYTES / 16);
      }
      if (RESIDENT) products_commit(), products_wait<1>(), release();
      held_pixels = pixels.empty();
      pixels.advance();
    }
  }

  /// For the block's tile number `turn`.
  DEVICE void start(u32 turn) {
    constexpr int WHOLE = ROW_BYTES / 32;
    pixels.seek(turn * (block.last_step - block.first_step));
    weights.seek(RESIDENT ? 0 : turn * (block.last_step - block.first_step) * STEP_TAPS);
    held_pixels = held_weights = 0;
    pin(sums);
    if (LAST_SLICES == WHOLE) return run_steps<WHOLE>(0, STEPS);
    if (CHUNKS > 1) run_steps<WHOLE>(0, MAIN_STEPS - CHUNK_STEPS);
    run_steps<LAST_SLICES>(MAIN_STEPS - CHUNK_STEPS, MAIN_STEPS);
    if (SHORTCUT_CHUNKS) run_steps<WHOLE>(MAIN_STEPS, STEPS);
  }

  DEVICE void finish() {
    products_drain();
    pin(sums);
    release();
  }
};

/// A thread's share of one tile's results. Item i is of block i / (BN / 16), half i % 2.
struct Share {
  const Destination& to;
  const Block& block;
  Pixel pixels[BLOCKS][2];
  int column, warp, lane;
  Extras extras[EARLY_ITEMS];

  /// Of 64-row block `index`, in its upper or lower half.
  DEVICE Pixel pixel_at(const Tile& tile, int index, int half) const {
    const int line = warp % 4 * 2 + half;
    if (!PATCH_X) return pixel_of_row(to, tile.row + index * 64 + line * 8 + lane / 4);
    Pixel pixel = {tile.corner.image, tile.corner.y + index / ACROSS * 8 + line,
                   tile.corner.x + index % ACROSS * 8 + lane / 4};
    pixel.valid = pixel.y < to.height.value && pixel.x < to.width.value &&
                  pixel.image * to.height.value * to.width.value < to.rows;
    return pixel;
  }
  DEVICE void place(const Tile& tile, int first_block) {
    column = tile.column + lane % 4 * 8;
#pragma unroll
    for (int i = 0; i < BLOCKS * 2; ++i) pixels[i / 2][i % 2] = pixel_at(tile, first_block + i / 2, i % 2);
  }
  DEVICE u32 parcel(int i) const { return warp * ITEMS + i; }
  DEVICE bool owns(int i) const { return SPLIT == 1 || parcel(i) % SPLIT == block.rank; }
  DEVICE Item item(int i) const { return locate(to, pixels[i / (BN / 16)][i % 2], column + i % (BN / 16) / 2 * 32); }
  DEVICE void fetch_extras(int i) {
    if (EXTRAS && i < ITEMS && owns(i)) extras[i % EARLY_ITEMS] = load_extras(to, item(i));
  }
  static DEVICE void take(const float (&sums)[BLOCKS][BN / 2], int i, float (&values)[8]) {
    take_item(sums[i / (BN / 16)], i % (BN / 16) / 2, i % 2, values);
  }

  DEVICE u32 slot(u32 sender, int i) const {
    return block.inbox + (sender * PARCELS_EACH + parcel(i) / SPLIT) * 1024 + lane * 16;
  }
  DEVICE void exchange(const float (&sums)[BLOCKS][BN / 2]) const {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      float values[8];
      take(sums, i, values);
      const u32 owner = parcel(i) % SPLIT, target = in_block(slot(block.rank, i), owner),
                barrier = in_block(block.delivered, owner);
      send_four(target, values, barrier), send_four(target + 512, values + 4, barrier);
    }
    barrier_wait(block.delivered, 0);
  }
  DEVICE void gather(int i, float (&values)[8]) const {
#pragma unroll
    for (int j = 0; j < 2 * SPLIT; ++j) {
      const float4 part = read_four(slot(j / 2, i) + j % 2 * 512);
      float* at = values + j % 2 * 4;
      if (j < 2) at[0] = part.x, at[1] = part.y, at[2] = part.z, at[3] = part.w;
      if (j >= 2) at[0] += part.x, at[1] += part.y, at[2] += part.z, at[3] += part.w;
    }
  }

  /// A thread holds two pixels one above the other, and the lane 4 away holds their neighbours.
  DEVICE void store_pooled(int i, float (&upper)[8], float (&lower)[8]) const {
    Item quarter = item(i);
    if (quarter.pixel.x % 2 != 0 || quarter.pixel.x + 1 >= to.width.value) quarter.count = 0;
    quarter.pixel.y /= 2, quarter.pixel.x /= 2;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      lower[j] = maths::max(upper[j], lower[j]);
      lower[j] = maths::max(lower[j], __shfl_xor_sync(~0u, lower[j], 4));
    }
    store_item<OUTPUT_TYPE, OUTPUT_IS_VECTOR>(to.outputs[OUTPUTS - 1], quarter, lower);
  }

  /// Gives a bit for each item that it has held back as spoilt.
  DEVICE u32 store(const float (&sums)[BLOCKS][BN / 2]) {
    static_assert(ITEMS <= 32, "a word has a bit for each item");
    u32 spoilt = 0;
    if (SPLIT > 1) exchange(sums);
    float values[2][8];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      if (owns(i)) {
        SPLIT > 1 ? gather(i, values[i % 2]) : take(sums, i, values[i % 2]);
        if (POOLED && OUTPUTS == 1) {
          apply_epilogue(values[i % 2], extras[i % EARLY_ITEMS]);
        } else {
          Item target = item(i);
          if (is_spoilt(values[i % 2][0])) spoilt |= 1u << i, target.count = 0;
          finish_item(to, target, values[i % 2], extras[i % EARLY_ITEMS]);
        }
        if (POOLED && i % 2 == 1) store_pooled(i, values[0], values[1]);
      }
      fetch_extras(i + EARLY_ITEMS);
    }
    return spoilt;
  }

  DEVICE void store_exactly(u32 spoilt, const Tile& tile, int first_block, const Input& source, const char* weights,
                            const float* bias) const {
#pragma unroll 1
    for (int i = 0; i < ITEMS; ++i) {
      const Pixel pixel = pixel_at(tile, first_block + i / (BN / 16), i % 2);
      if (spoilt >> i & 1) finish_exactly<BN>(source, weights, bias, to, pixel, column + i % (BN / 16) / 2 * 32);
      __syncwarp();
    }
  }
};

DEVICE void multiply(const Block& block, const Schedule& schedule, const Destination& to, const Input& source,
                     const char* weights, const float* bias, int warp, int lane) {
  const int group = warp / 4;
  Multiplier multiplier = {block, ALTERNATE ? 0 : group * BLOCKS, lane, block.pixels, block.weights};
  multiplier.first_pixels = operand_at(block.pixels.memory + Multiplier::first_row(multiplier.first_block) * ROW_BYTES);
  multiplier.first_weights = operand_at(block.weights.memory);
  Share share = {to, block};
  share.warp = warp, share.lane = lane;
  for (u32 turn = ALTERNATE ? group : 0;; turn += ALTERNATE ? GROUPS : 1) {
    const u32 index = block.first_tile + turn * block.tile_stride;
    if (index >= block.tiles) break;
    share.place(tile_at(index, block, schedule), multiplier.first_block);
    // The bias is followed by zeros, from which the other parts of a split sum start.
    start_from_bias(multiplier.sums, bias + (SPLIT > 1 && block.rank > 0 ? COLUMNS + lane % 4 * 8 : share.column));
    if (RESIDENT) block.weights.wait_until_full();
    wait_for_previous();
#pragma unroll
    for (int i = 0; i < EARLY_ITEMS; ++i) share.fetch_extras(i);

    // The groups must reach the rings in order, as a barrier's parity tells only one round from the next.
    if (ALTERNATE && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
    __syncwarp();
    multiplier.start(turn);
    if (ALTERNATE && index + block.tile_stride < block.tiles)
      asm volatile("bar.arrive %0, 256;" ::"r"(1 + (group + 1) % GROUPS) : "memory");
    multiplier.finish();
    const u32 spoilt = share.store(multiplier.sums);
    if (PADS_WEIGHTS && __any_sync(~0u, spoilt != 0))
      share.store_exactly(spoilt, tile_at(index, block, schedule), multiplier.first_block, source, weights, bias);
  }
  // The other block still signals this one's barriers.
  if (PAIR > 1) cluster_sync();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
#if SPLIT * PAIR > 1
    __cluster_dims__(SPLIT* PAIR, 1, 1)
#endif
        run(const __grid_constant__ TensorMap input, const __grid_constant__ TensorMap shortcut, const char* weights,
            const float* bias, const float4* constants, const __grid_constant__ Schedule schedule,
            const __grid_constant__ Destination to, const __grid_constant__ Input source, const Span next_weights) {
  extern __shared__ __align__(1024) char shared[];
  let_next_start();
  // The shuffle shows ptxas that a warp's role is uniform; otherwise it serialises wgmma.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  Block block = {};
  // This shuffle keeps the address in a register, where it would be read from a slow special one at every use.
  block.pixels.memory = __shfl_sync(~0u, (u32)__cvta_generic_to_shared(shared), 0);
  block.weights.memory = block.pixels.memory + PixelRing::BYTES;
  block.inbox = block.weights.memory + WeightRing::BYTES;
  block.table = block.inbox + INBOX_BYTES;
  block.pixels.barriers = block.table + TABLE_BYTES;
  block.weights.barriers = block.pixels.barriers + (IN_STEP ? 0 : PixelRing::BARRIER_BYTES);
  block.delivered = block.weights.barriers + WeightRing::BARRIER_BYTES;
  block.rank = CLUSTER > 1 ? cluster_rank() : 0;
  block.first_step = SPLIT > 1 ? block.rank * STEPS / SPLIT : 0;
  block.last_step = SPLIT > 1 ? (block.rank + 1) * STEPS / SPLIT : STEPS;
  block.first_tile = blockIdx.x / CLUSTER, block.tile_stride = gridDim.x / CLUSTER;
  block.tiles = schedule.row_tiles * COLUMN_TILES;

  if (warp == 0) {
    if (!IN_STEP) block.pixels.init(lane, 1, SHARING * 4);
    block.weights.init(lane, IN_STEP ? 2 : 1, SHARING * 4 * PAIR);
    if (SPLIT > 1 && lane == 0) barrier_init(block.delivered, 1);
    publish_barriers();
  }
  fetch_table(shared + (block.table - block.pixels.memory), constants, block.first_step, block.last_step);
  __syncthreads();
  if (SPLIT > 1 && threadIdx.x == 0)
    barrier_expect(block.delivered, (PARCELS - block.rank + SPLIT - 1) / SPLIT * SPLIT * 1024);
  if (CLUSTER > 1) cluster_sync();

  if (warp >= GROUPS * 4) {
#if WIDE_REGISTERS
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 3 ? 32 : 40));
#endif
    if (warp == GROUPS * 4 && lane == 0) fetch_pixels(block, schedule, to, input, shortcut);
    if (warp == GROUPS * 4 + 1) fetch_weights(block, weights, next_weights, lane);
  } else {
#if WIDE_REGISTERS
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WIDE_REGISTERS));
#endif
    multiply(block, schedule, to, source, weights, bias, warp, lane);
  }
}
