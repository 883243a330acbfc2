// The producers of hopper_kernel.cuh: one thread loads A with TMA, and one warp B with bulk copies.
#pragma once

#include "gemm/hopper_config.cuh"
#include "gemm/tile_scheduler.cuh"

template <class Config>
struct TmaLoader {
  const GemmParams& params;
  const SharedStorage<Config>& storage;
  const TileScheduler<Config>& scheduler;

  DEVICE void load_a(const TensorMap& input, const TensorMap& shortcut) const {
    prefetch_map(input);
    if constexpr (Config::shortcut_k_blocks) prefetch_map(shortcut);
    auto pipeline = storage.a;
    for (u32 index = scheduler.first_tile; index < scheduler.tiles; index = scheduler.after(index)) {
      const Tile tile = scheduler.tile(index);
      const Pixel at = Config::is_patch ? tile.corner : split_row<Config>(params.epilogue, tile.row);
      const int x = at.x * Config::stride_x - params.a.pad_left, y = at.y * Config::stride_y - params.a.pad_top;
      const int z = at.z * Config::stride_z - params.a.pad_front;
      if (index == scheduler.first_tile) wait_for_previous();
      for (u32 step = scheduler.first_step; step < scheduler.last_step; ++step, pipeline.advance()) {
        pipeline.producer_acquire(Config::a_bytes);
        const u32 target = pipeline.stage(), full = pipeline.full();
        const int channel = Config::first_channel(tile.column) + step / Config::steps_per_k_block * Config::k_block;
        const int tap = step % Config::steps_per_k_block;
        if (Config::shortcut_k_blocks && step >= Config::main_steps) {
          load_shortcut(target, shortcut, (step - Config::main_steps) * Config::k_block, tile.row, at, full);
        } else if constexpr (Config::is_patch && Config::is_volume) {
          tma_load_5d(target, input, channel, x, y, z + tap * Config::dilation_z, at.image, full);
        } else if constexpr (Config::is_patch) {
          tma_load_4d(target, input, channel, x, y, at.image, full);
        } else if constexpr (Config::is_matrix) {
          tma_load_2d(target, input, channel, tile.row, full);
        } else if constexpr (Config::is_volume) {
          tma_load_im2col(target, input, channel, x, y, z, at.image, Config::tap_x(tap), Config::tap_y(tap),
                          Config::tap_z(tap), full);
        } else {
          tma_load_im2col(target, input, channel, x, y, at.image, Config::tap_x(tap), Config::tap_y(tap), full);
        }
      }
    }
  }

  /// B seldom depends on the previous kernel, so this runs while that one still does. It also brings the next
  /// kernel's weights into L2.
  DEVICE void load_b(const Span& next_weights, int lane) const {
    const u32 first = scheduler.first_step * Config::taps_per_step, last = scheduler.last_step * Config::taps_per_step;
    const char* own = columns_of(scheduler.first_tile);
    if constexpr (Config::waits_for_b) wait_for_previous();
    if (Config::next_b_bytes != 0 && lane == 0) {
      barrier_expect(storage.next_barrier, Config::next_b_bytes);
      bulk_load(storage.next_b, params.next_weights.b, Config::next_b_bytes, storage.next_barrier);
    }
    if constexpr (Config::resident_b) {
      if (lane == 0) barrier_expect(storage.b.full(), (last - first) * b_bytes);
      __syncwarp();
      for (u32 i = first + lane; i < last; i += 32)
        bulk_load(storage.b.memory + (i - first) * b_bytes, own + i * b_pitch, b_bytes, storage.b.full());
      return prefetch_together(next_weights, lane);
    }
    if (scheduler.first_tile < Config::n_tiles) {
      for (u32 i = first + Config::b_stages + lane; i < last; i += 32) prefetch_bytes(own + i * b_pitch, b_bytes);
    }
    prefetch_together(next_weights, lane);
    if (lane == 0) stream_b(first, last);
  }

 private:
  static constexpr int b_bytes = Config::b_bytes;
  /// Bytes from one K block of B to the next.
  static constexpr u64 b_pitch = Config::n * Config::b_row_bytes;

  DEVICE const char* columns_of(u32 tile) const { return params.weights.b + tile % Config::n_tiles * b_bytes; }

  static DEVICE void load_shortcut(u32 target, const TensorMap& map, int channel, u32 row, const Pixel& at, u32 full) {
    constexpr int stride = Config::shortcut_stride;
    if (stride == 1) return tma_load_2d(target, map, channel, row, full);
    tma_load_im2col(target, map, channel, at.x * stride, at.y * stride, at.image, 0, 0, full);
  }

  /// With multicast each block loads half of a stage, for both.
  DEVICE void stream_b(u32 first, u32 last) const {
    auto pipeline = storage.b;
    for (u32 index = scheduler.first_tile; index < scheduler.tiles; index = scheduler.after(index)) {
      const u32 part = Config::multicast > 1 ? scheduler.rank * (b_bytes / 2) : 0;
      const char* source = columns_of(index) + first * b_pitch + part;
      for (u32 i = first; i < last; ++i, pipeline.advance(), source += b_pitch) {
        pipeline.producer_acquire(b_bytes);
        if constexpr (Config::multicast > 1) {
          bulk_load_multicast(pipeline.stage() + part, source, b_bytes / 2, pipeline.full());
        } else {
          bulk_load(pipeline.stage(), source, b_bytes, pipeline.full());
        }
      }
    }
  }
};
