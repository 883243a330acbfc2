#pragma once

#include <bit>

#include "backends/cpu/kernels/family.hpp"

namespace ferrule::cpu {

/// Cuts some rows of a small product into the tiles of the micro-kernel.
class TileList {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what was listed is read
 public:
  static constexpr Index most_rows = 96;
  static constexpr Index most_columns = 64;

  /// The list lasts until the next call. `columns` are whole vectors.
  std::span<const SmallTile> cut(const Routines& simd, Index row, Index count, Index columns, Index depth) {
    SmallTile* end = tiles_.data();
    for (const Index last = row + count; row < last;) {
      const Index rows = next_rows(static_cast<int>(last - row), columns >= 2 * simd.panel);
      for (Index column = 0; column < columns;) {
        const bool is_pair = 2 * rows <= tile_rows && column + 2 * simd.panel <= columns;
        const Index width = is_pair ? 2 * simd.panel : std::min(simd.panel, columns - column);
        const Index vectors = width >> std::countr_zero(static_cast<unsigned>(simd.lanes));
        *end++ = {narrow(row * depth), narrow(column * depth), narrow(row * columns + column),
                  narrow((vectors - 1) * tile_rows + rows - 1)};
        column += width;
      }
      row += rows;
    }
    return {tiles_.data(), end};
  }

 private:
  static std::int32_t narrow(Index number) { return static_cast<std::int32_t>(number); }

  /// A tile of four rows waits on the latency of its sums, so tiles have six or five, and a last one of three or fewer
  /// takes two panels at a time.
  static int next_rows(int rows, bool has_two_panels) {
    const int tiles = (rows + tile_rows - 1) / tile_rows;
    if (tiles == 1) return rows;
    if (rows >= 5 * tiles) return rows == 6 * tiles ? 6 : 5;
    if (!has_two_panels) return (rows + tiles - 1) / tiles;
    return rows - 3 >= 6 * (tiles - 1) ? 6 : 5;
  }

  static constexpr Index narrowest_panel = 8;
  std::array<SmallTile, most_rows / tile_rows * most_columns / narrowest_panel> tiles_;
};

}  // namespace ferrule::cpu
