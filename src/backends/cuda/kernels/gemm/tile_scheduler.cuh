// Gives each persistent block its tiles, N fastest, and its share of their K loop.
#pragma once

#include "gemm/epilogue.cuh"
#include "hopper.cuh"

struct Tile {
  int column;
  /// Its first row; or for a patch, its top left output.
  u32 row;
  Pixel corner;
};

template <class Config>
struct TileScheduler {
  /// How many neighbouring tiles a block takes in a row.
  static constexpr u32 run = Config::takes_whole_rows ? Config::n_tiles : 1;

  const SchedulerParams& params;
  /// The block's place in its cluster.
  u32 rank;
  /// It takes the steps [first_step, last_step) of `first_tile`, and of those after it while they are below `tiles`.
  u32 first_step, last_step, first_tile, stride, tiles;

  DEVICE explicit TileScheduler(const SchedulerParams& given)
      : params(given),
        rank(Config::cluster > 1 ? cluster_rank() : 0),
        first_step(Config::split_k > 1 ? rank * Config::steps / Config::split_k : 0),
        last_step(Config::split_k > 1 ? (rank + 1) * Config::steps / Config::split_k : Config::steps),
        first_tile(blockIdx.x / Config::cluster * run),
        stride(gridDim.x / Config::cluster * run),
        tiles(given.m_tiles * Config::n_tiles) {}

  DEVICE u32 index_of(u32 turn) const { return first_tile + turn / run * stride + turn % run; }
  DEVICE u32 after(u32 index) const { return (index + 1) % run != 0 ? index + 1 : index + 1 - run + stride; }

  DEVICE Tile tile(u32 index) const {
    u32 m_tile = index / Config::n_tiles;
    if (params.backwards) m_tile = params.m_tiles - 1 - m_tile;
    if constexpr (Config::multicast > 1) m_tile = m_tile * Config::multicast + rank;
    Tile found = {(int)(index % Config::n_tiles * Config::tile_n), m_tile * Config::tile_m};
    if constexpr (Config::is_patch) {
      found.corner.x = params.patches_across.peel(m_tile) * 8 * Config::squares_x;
      found.corner.y = params.patches_down.peel(m_tile) * 8 * Config::squares_y;
      if constexpr (Config::is_volume) found.corner.z = params.patches_deep.peel(m_tile);
      found.corner.image = m_tile;
    }
    return found;
  }
};
