// Winograd convolution. For a block of tiles: transform the input; then, for each group of filters, multiply at every
// position and transform the sums back.
//
// Transformed filters are 2 to 7 times the size of the plain ones. A layer with many tiles and few filters stores
// them. Any other transforms the plain ones as it goes, a row of positions at a time, which is quicker than fetching
// the larger form from main memory and takes no room. Both give the same bits.
#pragma once

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {

struct WinogradPlan {
  WindowAxis rows;
  WindowAxis columns;
  const Scheme* down = nullptr;
  const Scheme* across = nullptr;
  bool stores_filters = false;
  /// Whether all threads work on one block, each with its own filters. Otherwise each takes whole blocks.
  bool shares_blocks = false;
  /// Of each image; with dilation, of each of the interleaved images that it consists of.
  Index tiles_down = 0;
  Index tiles_across = 0;
  /// The tiles of all images in blocks, the input's channels in the depths of one product, and the filters in groups.
  Pieces blocks;
  Pieces depths;
  Pieces groups;

  Index positions() const { return Index{down->positions} * across->positions; }
};

/// Names the stored filters in the weight cache.
std::uint64_t stored_filters_key(const Step& step, const WinogradPlan& plan);
std::shared_ptr<const Kernel> make_winograd_kernel(const Step& step, const Device& device, const WinogradPlan& plan);

}  // namespace ferrule::cpu
