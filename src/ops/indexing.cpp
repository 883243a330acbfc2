#include "ops/indexing.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "graph/define_op.hpp"
#include "ops/element_functions.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

constexpr std::array<std::string_view, 6> mode_names = {"replace", "add", "multiply", "max", "min", "mean"};

std::int64_t checked_index(std::int64_t index, const Shape& data, int axis) {
  if (index >= -data[axis] && index < data[axis]) return index < 0 ? index + data[axis] : index;
  fail(ErrorCode::bad_index, join("index ", index, " is outside axis ", axis, " of the shape ", data),
       "check the values of the network's inputs");
}

void check_element_indices(const Facts& in, std::int64_t axis) {
  const Shape& data = in.shape(0);
  in.expect_integer(1, "indices");
  in.expect_rank(1, data.rank(), "indices");
  const int along = normalise_axis(axis, data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    if (other == along || !is_known(data[other]) || in.shape(1)[other] <= data[other]) continue;
    fail(ErrorCode::invalid_shape, join("indices of shape ", in.shape(1), " reach past data of shape ", data),
         join("along every axis but ", along, " they may be no longer than the data"));
  }
}

/// The offset into the data that each index stands for.
Integers element_offsets(const Shape& data, const Tensor& indices, std::int64_t axis) {
  const int along = normalise_axis(axis, data.rank());
  const Strides strides = dense_strides(data);
  Integers offsets = read_integers(indices);
  Shape position = Shape::filled(data.rank(), 0);
  for (std::int64_t& offset : offsets) {
    offset = offset_of(position, strides) + (checked_index(offset, data, along) - position[along]) * strides[along];
    advance(position, indices.shape());
  }
  return offsets;
}

/// The shape of what the tuples select.
Shape selected_shape(const Facts& in, std::int64_t batch_axes) {
  const Shape& data = in.shape(0);
  const Shape& indices = in.shape(1);
  in.expect_integer(1, "indices");
  in.expect_rank_at_least(1, 1, "indices");
  if (batch_axes < 0 || batch_axes >= indices.rank() ||
      std::max<std::int64_t>(indices[-1], 0) > data.rank() - batch_axes) {
    fail(ErrorCode::invalid_shape,
         join("indices of shape ", indices, " with ", batch_axes, " batch axes do not fit data of shape ", data),
         "their last extent may be at most the number of the data's axes after the batch");
  }
  for (int axis = 0; axis < batch_axes; ++axis) expect_same_extent(data[axis], indices[axis], "batch extents");
  if (!is_known(indices[-1])) return Shape::unranked();
  Shape shape(std::span(indices.begin(), indices.end() - 1));
  for (auto axis = static_cast<int>(batch_axes + indices[-1]); axis < data.rank(); ++axis) shape.push_back(data[axis]);
  return shape;
}

/// The data as a matrix with a row for each slice that a tuple can select, and the row of each tuple.
std::pair<Shape, Integers> selected_rows(const Shape& data, const Tensor& indices, int batch_axes) {
  const Shape& shape = indices.shape();
  const int last = batch_axes + static_cast<int>(shape[-1]);
  const std::int64_t each_batch = extent_product(shape, batch_axes, shape.rank() - 1);
  const Integers tuples = read_integers(indices);
  auto next = tuples.begin();
  Integers rows(extent_product(shape, 0, shape.rank() - 1));
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i] = i / each_batch;
    for (int axis = batch_axes; axis < last; ++axis)
      rows[i] = rows[i] * data[axis] + checked_index(*next++, data, axis);
  }
  return {{extent_product(data, 0, last), extent_product(data, last, data.rank())}, rows};
}

void check_updates(const Facts& in, const Shape& expected) {
  expect_at_most_inputs(in, 3);
  in.expect_dtype(2, in.dtype(0), "updates");
  if (!expected.has_rank() || std::ranges::equal(in.shape(2), expected, may_equal)) return;
  fail(ErrorCode::invalid_shape, join("the updates have the shape ", in.shape(2)),
       join("the indices call for ", expected));
}

/// `apply(x, y, function)` combines two elements.
template <class T, class Apply>
void combine_rows(ScatterMode mode, std::vector<T>& x, const std::vector<T>& updates, const Integers& rows,
                  const Apply& apply) {
  constexpr std::array functions = {Function::identity, Function::add, Function::mul,
                                    Function::max,      Function::min, Function::add};
  const std::size_t width = updates.size() / rows.size();
  std::vector<T> counts(mode == ScatterMode::mean ? x.size() : 0, 1);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const std::size_t at = rows[i / width] * width + i % width;
    x[at] = apply(x[at], updates[i], functions.at(static_cast<std::size_t>(mode)));
    if (!counts.empty()) ++counts[at];
  }
  constexpr Function division = std::is_integral_v<T> ? Function::floor_div : Function::div;
  for (std::size_t i = 0; i < counts.size(); ++i) x[i] = apply(x[i], counts[i], division);
}

/// The updates are one equal run of elements for each of `rows`.
void scatter(ScatterMode mode, const Tensor& data, const Integers& rows, const Tensor& updates, const Tensor& result) {
  copy_elements(data, result);
  if (updates.count() == 0) return;
  if (mode == ScatterMode::replace) {
    const std::size_t bytes = updates.byte_count() / rows.size();
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(static_cast<char*>(result.data()) + rows[i] * bytes, static_cast<char*>(updates.data()) + i * bytes,
                  bytes);
    }
  } else if (is_float(data.dtype())) {
    Reals x = read_reals(data);
    combine_rows(mode, x, read_reals(updates), rows, [](double a, double b, Function function) {
      apply_to_reals({function}, {&a, 1}, {&b, 1});
      return a;
    });
    write_reals(x, result);
  } else {
    Integers x = read_integers(data);
    combine_rows(mode, x, read_integers(updates), rows, [&](std::int64_t a, std::int64_t b, Function function) {
      return apply_to_integers({function}, data.dtype(), a, b).value_or(0);
    });
    write_integers(x, result);
  }
}

}  // namespace

void GatherElements::fields(Fields& field) { field("axis", axis); }

Types GatherElements::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  check_element_indices(in, axis);
  return {{in.dtype(0), in.shape(1)}};
}

void GatherElements::evaluate(const Arguments& in, Results out) const {
  const Integers offsets = element_offsets(in[0].shape(), in[1], axis);
  out[0] = take_along(in[0].reshaped({in[0].count()}), 0, offsets).reshaped(out[0].shape());
}

FERRULE_DEFINE_OP(GatherElements)

void GatherND::fields(Fields& field) { field("batch_axes", batch_axes); }

Types GatherND::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  return {{in.dtype(0), selected_shape(in, batch_axes)}};
}

void GatherND::evaluate(const Arguments& in, Results out) const {
  const auto [matrix, rows] = selected_rows(in[0].shape(), in[1], static_cast<int>(batch_axes));
  out[0] = take_along(in[0].reshaped(matrix), 0, rows).reshaped(out[0].shape());
}

FERRULE_DEFINE_OP(GatherND)

void ScatterElements::fields(Fields& field) {
  field("axis", axis);
  field("mode", mode, mode_names);
}

Types ScatterElements::infer(const Facts& in) const {
  check_element_indices(in, axis);
  check_updates(in, in.shape(1));
  return {in.type(0)};
}

void ScatterElements::evaluate(const Arguments& in, Results out) const {
  scatter(mode, in[0], element_offsets(in[0].shape(), in[1], axis), in[2], out[0]);
}

FERRULE_DEFINE_OP(ScatterElements)

void ScatterND::fields(Fields& field) { field("mode", mode, mode_names); }

Types ScatterND::infer(const Facts& in) const {
  check_updates(in, selected_shape(in, 0));
  return {in.type(0)};
}

void ScatterND::evaluate(const Arguments& in, Results out) const {
  scatter(mode, in[0], selected_rows(in[0].shape(), in[1], 0).second, in[2], out[0]);
}

FERRULE_DEFINE_OP(ScatterND)

}  // namespace ferrule
