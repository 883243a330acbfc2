#pragma once

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {

/// Cuts matrix products into tasks. In each, a block of B stays in the second cache while all the rows pass it, and
/// the next block is fetched meanwhile, so weights that come from main memory cost no waiting.
class Blocking {
 public:
  static constexpr Index most_rows = 264;

  struct Block {
    Index matrix = 0;
    Index row = 0;
    Index rows = 0;
    Index column = 0;
    Index columns = 0;
  };

  Blocking(const Device& device, Index matrices, Index rows, Index columns, Index depth);

  Index tasks() const { return matrices_ * rows_.count * columns_.count; }
  Block block(Index task) const;
  Index widest() const { return columns_.longest(); }
  /// Where the block's first panel is among the packed matrices.
  Index packed_offset(const Block& block) const {
    return (block.matrix * padded_columns_ + block.column) * depths_.total;
  }
  /// The cost model's estimate.
  double cycles() const { return cycles_; }

  /// `product` is one block, at its whole depth. `next` is the B of the task that follows, if it is at hand.
  void multiply(Product product, const float* next) const;

 private:
  const Routines* simd_;
  Index matrices_;
  Index padded_columns_;
  Pieces rows_;
  Pieces columns_;
  Pieces depths_;
  double cycles_ = 0;
};

/// The cost model counts cycles of a core that starts two vector multiplications in each.
inline constexpr double cycles_per_microsecond = 3000;

/// What `tasks` equal tasks take on `threads` threads, in tasks. One thread is always a little late.
inline double rounds_of(Index tasks, int threads) {
  return static_cast<double>(divide_up(tasks, threads)) + (threads > 1 && tasks > 1 ? 0.25 : 0);
}

}  // namespace ferrule::cpu
