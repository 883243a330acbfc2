// Winograd convolution. For a block of tiles: transform the input; then, for each group of filters, multiply at every
// position and transform the sums back.
//
// Transformed filters are 2 to 7 times the size of the plain ones. A layer with many tiles and few filters stores
// them. Any other transforms the plain ones as it goes, a row of positions at a time, which is quicker than fetching
// the larger form from main memory and takes no room. Both give the same bits.
//
// A tile that the image's edge cuts short uses only some of the positions, with the same transformed filters.
#pragma once

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {

/// How one axis is cut into tiles; with dilation, the axis of each of the interleaved images that an image consists of.
struct TiledAxis {
  const Scheme* scheme = nullptr;
  Index whole_tiles = 0;
  /// A last tile that skips some positions, if there is one.
  const TileForm* short_form = nullptr;

  Index tiles(bool are_short) const { return are_short ? Index{short_form != nullptr} : whole_tiles; }
  const TileForm& form(bool is_short) const { return is_short ? *short_form : scheme->whole(); }
  bool all_use(Index position) const { return short_form == nullptr || short_form->uses(position); }
};

/// The tiles are numbered by kind, in this order, so that those which use any one position are consecutive.
struct TileKind {
  bool is_low = false;
  bool is_narrow = false;
};
inline constexpr std::array<TileKind, 4> tile_kinds = {{{false, true}, {false, false}, {true, false}, {true, true}}};

struct WinogradPlan {
  WindowAxis rows;
  WindowAxis columns;
  TiledAxis down;
  TiledAxis across;
  bool stores_filters = false;
  /// Whether all threads work on one block, each with its own filters. Otherwise each takes whole blocks.
  bool shares_blocks = false;
  /// The number of the first tile of each kind, and then that of all tiles.
  std::array<Index, tile_kinds.size() + 1> kind_starts{};
  /// The tiles of all images in blocks, the input's channels in the depths of one product, and the filters in groups.
  Pieces blocks;
  Pieces depths;
  Pieces groups;

  Index positions() const { return Index{down.scheme->positions} * across.scheme->positions; }
  Index sum_positions() const { return Index{down.scheme->sums} * across.scheme->sums; }
  /// How many transformed values a filter has for each channel.
  Index filter_positions() const { return Index{down.scheme->filters} * across.scheme->filters; }
  /// The tiles [first, last) that use a position, given whether the low ones use its row and the narrow its column.
  std::pair<Index, Index> users(bool by_low, bool by_narrow) const {
    return {kind_starts[by_narrow ? 0 : 1], kind_starts[!by_low ? 2 : by_narrow ? 4 : 3]};
  }
};

/// Names the stored filters in the weight cache.
std::uint64_t stored_filters_key(const Step& step, const WinogradPlan& plan);
/// `original` is the model's convolution: `step` itself, or the one that it was folded from.
std::shared_ptr<const Kernel> make_winograd_kernel(const Step& step, const Step& original, const Device& device,
                                                   const WinogradPlan& plan);

}  // namespace ferrule::cpu
