#include "backends/cpu/kernels/walk.hpp"

#include <cstdlib>

namespace ferrule::cpu {

Walk::Walk(const Layout& layout, unsigned axes) {
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) append(layout.shape[axis], layout.strides[axis]);
  }
}

void Walk::append(Index extent, Index stride) {
  if (extent == 1) return;
  count_ *= extent;
  if (rank_ == 0 || strides_[rank_ - 1] != extent * stride) extents_[rank_++] = 1;
  extents_[rank_ - 1] *= extent;
  strides_[rank_ - 1] = stride;
}

Index Walk::offset(Index number) const {
  Index offset = 0;
  for (int axis = rank_ - 1; axis > 0; --axis) {
    offset += number % extents_[axis] * strides_[axis];
    number /= extents_[axis];
  }
  return offset + number * strides_[0];
}

void Walk::list(Index first, std::span<Index> offsets) const {
  for (Index done = 0; done < std::ssize(offsets);) {
    const Index start = offset(first + done);
    const Index run = std::min(run_from(first + done), std::ssize(offsets) - done);
    for (Index i = 0; i < run; ++i) offsets[done++] = start + i * step();
  }
}

Pieces Pieces::of(Index total, Index most, Index unit, Index least) {
  if (total == 0) return {0, unit, 1};
  const Index fewest = divide_up(total, std::max(most / unit, Index{1}) * unit);
  const Index size = round_up(divide_up(total, fewest), unit);
  const Index count = divide_up(total, size);
  return {total, size, count > 1 && total - (count - 1) * size < least ? count - 1 : count};
}

Tiling::Tiling(std::vector<Layout> layouts) {
  coalesce(layouts);
  const int last = layouts[0].shape.rank() - 1;
  // If an input lies in another order, the rows go along its nearest axis, so that a tile uses whole cache lines.
  int row_axis = last - 1;
  bool transposes = false;
  for (const Layout& layout : layouts) {
    for (int axis = 0; axis < last && !transposes; ++axis) {
      transposes = std::abs(layout.strides[axis]) == 1 && std::abs(layout.strides[last]) > 1;
      if (transposes) row_axis = axis;
    }
  }
  // A tile of a few elements would cost more to find than to move.
  const Shape& shape = layouts[0].shape;
  const Index fewest = transposes && shape[row_axis] >= 4 ? 64 : 256;
  for (int axis = last - 1; axis >= 0 && shape[row_axis] * shape[last] < fewest; --axis) {
    if (shape[axis] > shape[row_axis]) row_axis = axis;
  }
  // Rounding the pieces up to whole lines may pass this.
  constexpr Index tile_size = most_elements / 2;
  const Index rows = row_axis < 0 ? 1 : layouts[0].shape[row_axis];
  columns_ = Pieces::of(layouts[0].shape[last], transposes ? tile_size / std::min<Index>(rows, 64) : tile_size, 16);
  rows_ = Pieces::of(rows, tile_size / columns_.longest(), transposes ? 16 : 1);
  for (const Layout& layout : layouts) {
    operands_.push_back({Walk(layout, axes_before(last) & (row_axis < 0 ? 0 : axes_except(row_axis))),
                         row_axis < 0 ? 0 : layout.strides[row_axis], stride_along(layout, last),
                         static_cast<Index>(size_of(layout.dtype))});
  }
}

bool Tiling::reads_lines(Index length, bool are_rows) const {
  const auto is_line = [&](const Strided& operand) { return (are_rows ? operand.row : operand.column) == 1; };
  return (are_rows ? rows_ : columns_).total >= length && std::all_of(operands_.begin() + 1, operands_.end(), is_line);
}

Tiling::Tile Tiling::tile(Index number) const {
  const Index column = number % columns_.count;
  const Index row = number / columns_.count % rows_.count;
  return {number / columns_.count / rows_.count, rows_.begin(row), columns_.begin(column), rows_.length(row),
          columns_.length(column)};
}

Grid<char> Tiling::grid(std::size_t index, void* data, const Tile& tile) const {
  const Strided& operand = operands_[index];
  const Index offset = operand.outer.offset(tile.outer) + tile.row * operand.row + tile.column * operand.column;
  return {static_cast<char*>(data) + offset * operand.element_bytes, operand.row, operand.column};
}

}  // namespace ferrule::cpu
