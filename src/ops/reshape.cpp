#include "ops/reshape.hpp"

#include <algorithm>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

std::pair<int, int> axis_range(std::int64_t first, std::int64_t last, int rank) {
  const auto place = [&](std::int64_t bound) {
    return static_cast<int>(std::clamp<std::int64_t>(bound < 0 ? bound + rank : bound, 0, rank));
  };
  return {place(first), std::max(place(first), place(last))};
}

void copy_in_order(const Arguments& in, Results out) { copy_elements(in[0].reshaped(out[0].shape()), out[0]); }

/// The extent that gives `others` as many elements as `input`, where symbols on both sides cancel.
std::int64_t remaining_extent(const Shape& input, const Shape& others) {
  if (!input.has_rank()) return unknown_extent;
  std::int64_t have = 1;
  std::int64_t taken = 1;
  Integers symbols;
  for (const std::int64_t extent : input) {
    if (is_known(extent)) have = checked_product(have, extent);
    if (!is_known(extent)) symbols.push_back(extent);
  }
  for (const std::int64_t extent : others) {
    const auto match = std::ranges::find(symbols, extent);
    if (is_known(extent)) {
      taken = checked_product(taken, extent);
    } else if (extent == unknown_extent || match == symbols.end()) {
      return unknown_extent;
    } else {
      symbols.erase(match);
    }
  }
  if (symbols.empty() && taken != 0) return have / taken;
  return symbols.size() == 1 && have == taken ? symbols[0] : unknown_extent;
}

/// For an empty input whose -1 the count cannot decide: the extent it would have if no axis were empty.
std::int64_t remaining_extent_of_empty(Shape input, Shape others) {
  for (Shape* shape : {&input, &others}) {
    for (int axis = 0; axis < shape->rank(); ++axis) (*shape)[axis] = std::max<std::int64_t>((*shape)[axis], 1);
  }
  return remaining_extent(input, others);
}

[[noreturn]] void refuse_target(const Shape& input, const Partial& target, std::string hint) {
  std::string text;
  for (const PartialElement& element : target) {
    text += join(text.empty() ? "" : ", ", element.known ? join(element.value) : "?");
  }
  fail(ErrorCode::invalid_shape, join("the shape ", input, " cannot be reshaped to [", text, "]"), std::move(hint));
}

Shape reshaped(const Shape& input, const Partial& target, bool allow_zero) {
  Shape shape;
  int open_axis = -1;
  for (const PartialElement& element : target) {
    const int axis = shape.rank();
    shape.push_back(element.value);
    if (!element.known) continue;
    if (element.value < -1 || (element.value == -1 && open_axis >= 0)) {
      refuse_target(input, target, "one extent may be -1, and no other may be negative");
    }
    if (element.value == -1) {
      open_axis = axis;
      shape[axis] = 1;
    } else if (element.value == 0 && !allow_zero) {
      if (input.has_rank() && axis >= input.rank()) refuse_target(input, target, "a 0 needs an input axis to copy");
      shape[axis] = input.has_rank() ? input[axis] : unknown_extent;
    }
  }
  if (open_axis >= 0) {
    const bool is_empty = input.count() == 0 && shape.count() == 0;
    shape[open_axis] = is_empty ? remaining_extent_of_empty(input, shape) : remaining_extent(input, shape);
  }
  if (!may_equal(input.count(), shape.count())) {
    refuse_target(input, target,
                  "the number of elements must stay the same; if the model fixes a size here, give it inputs of the "
                  "shapes it declares, or export it with dynamic axes");
  }
  return shape;
}

}  // namespace

void ShapeOf::fields(Fields& field) {
  field("first", first);
  field("last", last);
}

Types ShapeOf::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  const auto [from, to] = axis_range(first, last, in.shape(0).rank());
  return {{DType::i64, {in.shape(0).has_rank() ? to - from : unknown_extent}}};
}

std::optional<Partial> ShapeOf::propagate(const Facts& in) const {
  const Shape& shape = in.shape(0);
  const auto [from, to] = axis_range(first, last, shape.rank());
  Partial extents;
  for (int axis = from; axis < to; ++axis) extents.push_back({is_known(shape[axis]), shape[axis]});
  return extents;
}

void ShapeOf::evaluate(const Arguments& in, Results out) const {
  const auto [from, to] = axis_range(first, last, in[0].shape().rank());
  write_integers({in[0].shape().begin() + from, in[0].shape().begin() + to}, out[0]);
}

FERRULE_DEFINE_OP(ShapeOf)

void Reshape::fields(Fields& field) { field("allow_zero", allow_zero); }

Types Reshape::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  const std::int64_t rank = list_length(in, 1, "extents");
  if (!is_known(rank)) return {{in.dtype(0), Shape::unranked()}};
  return {{in.dtype(0), reshaped(in.shape(0), in.partial(1).value_or(Partial(rank)), allow_zero)}};
}

std::optional<Partial> Reshape::propagate(const Facts& in) const { return in.partial(0); }
void Reshape::evaluate(const Arguments& in, Results out) const { copy_in_order(in, out); }

FERRULE_DEFINE_OP(Reshape)

void MergeAxes::fields(Fields& field) {
  field("first", first);
  field("last", last);
}

Types MergeAxes::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  const Shape& input = in.shape(0);
  const auto [from, to] = axis_range(first, last, input.rank());
  Shape shape(std::span(input.begin(), from));
  shape.push_back(extent_product(input, from, to));
  for (int axis = to; axis < input.rank(); ++axis) shape.push_back(input[axis]);
  return {{in.dtype(0), shape}};
}

void MergeAxes::evaluate(const Arguments& in, Results out) const { copy_in_order(in, out); }

FERRULE_DEFINE_OP(MergeAxes)

Types Squeeze::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  const Shape& input = in.shape(0);
  Shape shape;
  if (!in.has(1)) {
    for (const std::int64_t extent : input) {
      if (extent != 1) shape.push_back(extent);
    }
    return {{in.dtype(0), input.is_concrete() ? shape : Shape::unranked()}};
  }
  const std::int64_t count = list_length(in, 1, "axes");
  const std::optional<Integers> given = in.integers(1);
  if (!given) {
    if (!is_known(count) || count > input.rank()) return {{in.dtype(0), Shape::unranked()}};
    return {{in.dtype(0), Shape::filled(input.rank() - static_cast<int>(count), unknown_extent)}};
  }
  const Integers axes = distinct_axes(*given, input.rank());
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      shape.push_back(input[axis]);
    } else if (!may_equal(input[axis], 1)) {
      fail(ErrorCode::invalid_shape, join("axis ", axis, " of the shape ", input, " cannot be removed"),
           "its extent must be 1; check the shapes of the network's inputs");
    }
  }
  return {{in.dtype(0), shape}};
}

std::optional<Partial> Squeeze::propagate(const Facts& in) const { return in.partial(0); }
void Squeeze::evaluate(const Arguments& in, Results out) const { copy_in_order(in, out); }

FERRULE_DEFINE_OP(Squeeze)

Types Unsqueeze::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  const Shape& input = in.shape(0);
  const std::int64_t count = list_length(in, 1, "axes");
  if (!is_known(count)) return {{in.dtype(0), Shape::unranked()}};
  Shape shape = Shape::filled(input.rank() + static_cast<int>(count), unknown_extent);
  if (const std::optional<Integers> given = in.integers(1)) {
    const Integers axes = distinct_axes(*given, shape.rank());
    for (int axis = 0, next = 0; axis < shape.rank(); ++axis) {
      shape[axis] = std::ranges::find(axes, axis) != axes.end() ? 1 : input[next++];
    }
  }
  return {{in.dtype(0), shape}};
}

std::optional<Partial> Unsqueeze::propagate(const Facts& in) const { return in.partial(0); }
void Unsqueeze::evaluate(const Arguments& in, Results out) const { copy_in_order(in, out); }

FERRULE_DEFINE_OP(Unsqueeze)

bool only_reshapes(const Op& op) {
  return op.is<Reshape>() || op.is<MergeAxes>() || op.is<Squeeze>() || op.is<Unsqueeze>();
}

}  // namespace ferrule
