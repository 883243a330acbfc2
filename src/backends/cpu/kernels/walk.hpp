// Finding elements of strided tensors by number, and cutting work into pieces.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/simd/routines.hpp"
#include "base/arithmetic.hpp"
#include "ops/window.hpp"
#include "plan/layout.hpp"

namespace ferrule::cpu {

/// The offsets of a tensor's elements along some of its axes, in row-major order.
class Walk {
 public:
  Walk() = default;
  /// Along the axes whose bits are set in `axes`.
  Walk(const Layout& layout, unsigned axes);

  /// Adds an innermost axis.
  void append(Index extent, Index stride);

  Index count() const { return count_; }
  Index offset(Index number) const;
  /// The offsets of the elements from `first` on.
  void list(Index first, std::span<Index> offsets) const;
  /// Whether all elements are `step()` apart. Otherwise only `run_from(number)` of them are.
  bool is_even() const { return rank_ <= 1; }
  Index step() const { return rank_ == 0 ? 0 : strides_[rank_ - 1]; }
  Index run_from(Index number) const { return rank_ == 0 ? 1 : extents_[rank_ - 1] - number % extents_[rank_ - 1]; }

 private:
  std::array<Index, Shape::max_rank> extents_{};
  std::array<Index, Shape::max_rank> strides_{};
  int rank_ = 0;
  Index count_ = 1;
};

constexpr unsigned axes_before(int axis) { return (1U << axis) - 1; }
constexpr unsigned axes_except(int axis) { return ~(1U << axis); }

/// The stride of an axis, taken as 1 where it means nothing.
inline Index stride_along(const Layout& layout, int axis) { return layout.shape[axis] == 1 ? 1 : layout.strides[axis]; }

/// How many taps of a window that starts at `start` lie before `limit`.
inline Index taps_before(const WindowAxis& axis, Index start, Index limit) {
  return std::min(axis.kernel, divide_up(std::max<Index>(limit - start, 0), axis.dilation));
}

/// [0, total) in pieces of `size`, except the last.
struct Pieces {
  Index total = 0;
  Index size = 1;
  Index count = 1;

  /// As few and as even as `most` allows, in multiples of `unit`. A last piece below `least` joins the one before.
  static Pieces of(Index total, Index most, Index unit = 1, Index least = 1);

  Index begin(Index piece) const { return piece * size; }
  Index length(Index piece) const { return piece == count - 1 ? total - piece * size : size; }
  Index longest() const { return std::max(length(0), length(count - 1)); }
};

/// Cuts tensors of one shape into matrices that fit the first cache. The first layout is the one that is written.
class Tiling {
 public:
  struct Tile {
    Index outer = 0;
    Index row = 0;
    Index column = 0;
    Index rows = 0;
    Index columns = 0;
  };

  static constexpr Index most_elements = 8192;

  explicit Tiling(std::vector<Layout> layouts);

  Index count() const { return operands_[0].outer.count() * rows_.count * columns_.count; }
  Index tile_elements() const { return rows_.size * columns_.size; }
  Tile tile(Index number) const;
  /// Whether there are so many columns, or else rows, and they are neighbours in every operand but the first.
  bool reads_lines(Index length, bool are_rows) const;
  /// The part of operand `index` that the tile covers. Its strides stay in elements.
  Grid<char> grid(std::size_t index, void* data, const Tile& tile) const;

 private:
  struct Strided {
    Walk outer;
    Index row = 0;
    Index column = 0;
    Index element_bytes = 0;
  };
  std::vector<Strided> operands_;
  Pieces rows_;
  Pieces columns_;
};

}  // namespace ferrule::cpu
