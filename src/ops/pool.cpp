#include "ops/pool.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

/// How many of the taps of a window that starts at `start` lie before `limit`.
std::int64_t taps_before(const WindowAxis& axis, std::int64_t start, std::int64_t limit) {
  return limit <= start ? 0 : std::min(axis.kernel, divide_up(limit - start, axis.dilation));
}

struct Cells {
  /// In an input plane.
  Integers offsets{0};
  double count_with_padding = 1;
};

Cells cells_at(const std::vector<WindowAxis>& axes, const Shape& position) {
  Cells cells;
  for (int i = 0; i < position.rank(); ++i) {
    const WindowAxis& axis = axes[i];
    const std::int64_t start = position[i] * axis.stride - axis.pad_begin;
    const std::int64_t first = taps_before(axis, start, 0);
    const std::int64_t last = taps_before(axis, start, axis.input);
    Integers offsets;
    for (const std::int64_t outer : cells.offsets) {
      for (std::int64_t k = first; k < last; ++k) offsets.push_back(outer * axis.input + start + k * axis.dilation);
    }
    cells.offsets = std::move(offsets);
    cells.count_with_padding *= static_cast<double>(taps_before(axis, start, axis.input + axis.pad_end));
  }
  return cells;
}

double pool_cells(Pool::Mode mode, const double* plane, const Cells& cells) {
  if (mode == Pool::Mode::max) {
    double largest = -std::numeric_limits<double>::infinity();
    for (const std::int64_t offset : cells.offsets) {
      if (plane[offset] > largest || std::isnan(plane[offset])) largest = plane[offset];
    }
    return largest;
  }
  if (cells.offsets.empty()) return 0;
  double sum = 0;
  for (const std::int64_t offset : cells.offsets) sum += plane[offset];
  return sum / (mode == Pool::Mode::average ? static_cast<double>(cells.offsets.size()) : cells.count_with_padding);
}

}  // namespace

void Pool::fields(Fields& field) {
  field("mode", mode, {"max", "average", "average_padded"});
  field("kernel", kernel);
  window.fields(field);
}

Types Pool::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  // A double holds every integer of up to 32 bits.
  if (mode != Mode::max || size_of(in.dtype(0)) > 4) in.expect_float(0, "input");
  in.expect_rank_at_least(0, 3, "input");
  if (!std::ranges::all_of(kernel, is_known)) {
    fail(ErrorCode::invalid_model, join("the kernel is ", kernel), "its extents must be positive");
  }
  Shape shape{in.shape(0)[0], in.shape(0)[1]};
  for (const WindowAxis& axis : axes(in.shape(0))) shape.push_back(axis.output);
  return {{in.dtype(0), shape}};
}

void Pool::evaluate(const Arguments& in, Results out) const {
  const std::vector<WindowAxis> sliding = axes(in[0].shape());
  const Shape extents(std::span(out[0].shape().begin() + 2, out[0].shape().end()));
  const std::int64_t planes = extent_product(in[0].shape(), 0, 2);
  const std::int64_t pixels = in[0].count() / planes;
  const std::int64_t outputs = extents.count();
  const Reals x = read_reals(in[0]);
  Reals y(out[0].count());
  Shape position = Shape::filled(extents.rank(), 0);
  for (std::int64_t o = 0; o < outputs; ++o, advance(position, extents)) {
    const Cells cells = cells_at(sliding, position);
    for (std::int64_t p = 0; p < planes; ++p) y[p * outputs + o] = pool_cells(mode, x.data() + p * pixels, cells);
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(Pool)

}  // namespace ferrule
