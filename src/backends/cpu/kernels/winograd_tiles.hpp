// Where the tiles of a Winograd plan lie in its images.
#pragma once

#include "backends/cpu/kernels/winograd.hpp"

namespace ferrule::cpu {

/// Neighbouring tiles of one row. The first starts at the output (y, x), and `slot` is its place in its block.
struct Run {
  Index image = 0;
  Index y = 0;
  Index x = 0;
  Index count = 0;
  Index slot = 0;
  const TileForm* down = nullptr;
  const TileForm* across = nullptr;
};

/// Of `count` places along an axis, a dilation apart from `start` on, those in [first, last) are inside the image.
struct Reach {
  Reach(const WindowAxis& axis, Index extent, Index from, Index places)
      : start(from), count(places), first(before(0, axis.dilation)), last(before(extent, axis.dilation)) {}

  Index start;
  Index count;
  Index first;
  Index last;

 private:
  Index before(Index limit, Index dilation) const {
    const Index distance = std::max<Index>(limit - start, 0);
    return std::min(dilation == 1 ? distance : divide_up(distance, dilation), count);
  }
};

/// The pixels that a run reads or writes. `corner` is the number of the one in row 0 and column `across.first`.
struct Footprint {
  Reach down;
  Reach across;
  Index corner;
  /// The pixels from one of its rows to the next.
  Index line;

  Index length() const { return across.last - across.first; }
};

inline Index input_span(const Scheme& scheme, const TileForm& form, Index tiles) {
  return (tiles - 1) * scheme.outputs * scheme.stride + form.inputs;
}

inline Footprint inputs_of(const WinogradPlan& plan, const Run& run) {
  const WindowAxis& rows = plan.rows;
  const WindowAxis& columns = plan.columns;
  const Reach down(rows, rows.input, run.y * rows.stride - rows.pad_begin, run.down->inputs);
  const Reach across(columns, columns.input, run.x * columns.stride - columns.pad_begin,
                     input_span(*plan.across.scheme, *run.across, run.count));
  return {down, across,
          (run.image * rows.input + down.start) * columns.input + across.start + across.first * columns.dilation,
          rows.dilation * columns.input};
}

inline Footprint outputs_of(const WinogradPlan& plan, const Run& run) {
  const WindowAxis& rows = plan.rows;
  const WindowAxis& columns = plan.columns;
  return {Reach(rows, rows.output, run.y, run.down->outputs),
          Reach(columns, columns.output, run.x, run.count * run.across->outputs),
          (run.image * rows.output + run.y) * columns.output + run.x, rows.dilation * columns.output};
}

/// Cuts the slots [first, last) of a block into runs of at most `longest` tiles.
template <class Body>
void for_runs(const WinogradPlan& plan, Index block, Index first, Index last, Index longest, const Body& body) {
  const Index phases_down = plan.rows.dilation;
  const Index phases_across = plan.columns.dilation;
  std::size_t kind = 0;
  for (Index slot = first; slot < last;) {
    while (plan.blocks.begin(block) + slot >= plan.kind_starts[kind + 1]) ++kind;
    const auto [is_low, is_narrow] = tile_kinds[kind];
    const Index tile = plan.blocks.begin(block) + slot - plan.kind_starts[kind];
    const Index width = plan.across.tiles(is_narrow);
    const Index line = tile / width;
    const Index count = std::min({longest, last - slot, width - tile % width});
    const Index part = line / plan.down.tiles(is_low);
    const Index y = is_low ? plan.down.whole_tiles : line % plan.down.whole_tiles;
    const Index x = is_narrow ? plan.across.whole_tiles : tile % width;
    body(Run{part / phases_across / phases_down,
             part / phases_across % phases_down + y * plan.down.scheme->outputs * phases_down,
             part % phases_across + x * plan.across.scheme->outputs * phases_across, count, slot,
             &plan.down.form(is_low), &plan.across.form(is_narrow)});
    slot += count;
  }
}

/// A number from 0 to 3 that positions share if the same kinds of tile use them.
inline int users_of(const WinogradPlan& plan, Index row, Index column) {
  return (plan.down.all_use(row) ? 2 : 0) + (plan.across.all_use(column) ? 1 : 0);
}

/// A block's first slot among those users, and how many there are.
inline std::pair<Index, Index> slots_of(const WinogradPlan& plan, Index block, int users) {
  const auto [first, last] = plan.users(users >= 2, users % 2 == 1);
  const Index slot = std::max<Index>(first - plan.blocks.begin(block), 0);
  return {slot, std::max<Index>(std::min(last - plan.blocks.begin(block), plan.blocks.length(block)) - slot, 0)};
}

}  // namespace ferrule::cpu
