#include "ops/views.hpp"

#include <algorithm>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

Slice::Range range_of(std::int64_t extent, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0) fail(ErrorCode::invalid_model, "a slice has a step of 0", "use a positive or a negative step");
  if (!is_known(extent)) {
    const bool is_whole = start == 0 && step == 1 && end >= std::numeric_limits<std::int32_t>::max();
    return {0, is_whole ? extent : unknown_extent, step};
  }
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto place = [&](std::int64_t at) { return std::clamp(at < 0 ? at + extent : at, lowest, extent + lowest); };
  const std::int64_t distance = place(end) - place(start);
  if (step > 0 ? distance <= 0 : distance >= 0) return {0, 0, 1};
  const std::int64_t count = (distance - (step > 0 ? 1 : -1)) / step + 1;
  return {place(start), count, count > 1 ? step : 1};
}

Integers sliced_axes(const Integers& axes, std::size_t count, int rank) {
  Integers leading(axes.empty() ? count : 0);
  for (std::int64_t i = 0; i < std::ssize(leading); ++i) leading[i] = i;
  return distinct_axes(axes.empty() ? leading : axes, rank);
}

std::optional<Integers> optional_list(const Facts& in, std::size_t input) {
  return in.has(input) ? in.integers(input) : Integers{};
}

/// None unless every bound is known.
std::optional<std::vector<Slice::Range>> known_ranges(const Facts& in) {
  const auto starts = in.integers(1);
  const auto ends = in.integers(2);
  const auto axes = optional_list(in, 3);
  const auto steps = optional_list(in, 4);
  if (!starts || !ends || !axes || !steps) return std::nullopt;
  return Slice::ranges(in.shape(0), *starts, *ends, *axes, *steps);
}

[[noreturn]] void refuse_parts(std::int64_t extent, const std::string& parts) {
  fail(ErrorCode::invalid_shape, join("an extent of ", extent, " cannot be split into ", parts),
       "the parts must add up to the whole; check the shapes of the network's inputs");
}

Integers equal_parts(std::int64_t extent, std::int64_t parts) {
  Integers extents(parts, is_known(extent) ? divide_up(extent, parts) : unknown_extent);
  if (!is_known(extent)) return extents;
  extents.back() = extent - checked_product(extents[0], parts - 1);
  if (extents.back() < 0) refuse_parts(extent, join(parts, " equal parts"));
  return extents;
}

Integers given_parts(std::int64_t extent, const Integers& given) {
  Integers extents = given;
  const auto open = std::ranges::find(extents, -1);
  if (open != extents.end()) *open = 0;
  std::int64_t sum = 0;
  for (const std::int64_t part : extents) {
    if (part < 0) refuse_parts(extent, join(given));
    sum = checked_sum(sum, part);
  }
  if (open != extents.end()) *open = is_known(extent) ? extent - sum : unknown_extent;
  if (is_known(extent) && (open != extents.end() ? sum > extent : sum != extent)) refuse_parts(extent, join(given));
  return extents;
}

}  // namespace

void Transpose::fields(Fields& field) { field("order", order); }

Types Transpose::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  const Shape& input = in.shape(0);
  if (std::ssize(order) != input.rank() || distinct_axes(order, input.rank()) != order) {
    fail(ErrorCode::invalid_shape, join(order, " is not an order for the axes of the shape ", input),
         "list every axis once, counting from 0");
  }
  Shape shape;
  for (const std::int64_t axis : order) shape.push_back(input[static_cast<int>(axis)]);
  return {{in.dtype(0), shape}};
}

void Transpose::evaluate(const Arguments& in, Results out) const {
  const Tensor source = permuted_view(in[0], order);
  const Shape& shape = source.shape();
  // Bands of the last axis keep the cache lines that are read in use until all of each has been copied.
  constexpr std::int64_t band = 64;
  if (shape.rank() < 2 || source.strides()[-1] == 1) return copy_elements(source, out[0]);
  Shape part = shape;
  for (std::int64_t first = 0; first < shape[-1]; first += band) {
    part[-1] = std::min(band, shape[-1] - first);
    copy_elements(strided_view(source, part, source.strides(), first * source.strides()[-1]),
                  strided_view(out[0], part, out[0].strides(), first));
  }
}

FERRULE_DEFINE_OP(Transpose)

Types Expand::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  const std::int64_t rank = list_length(in, 1, "extents");
  if (!is_known(rank)) return {{in.dtype(0), Shape::unranked()}};
  Shape target;
  for (const PartialElement& element : in.partial(1).value_or(Partial(rank))) {
    if (element.known && element.value < 0) {
      fail(ErrorCode::invalid_shape, join("a tensor cannot be expanded to an extent of ", element.value),
           "use 1 to keep an axis as it is");
    }
    target.push_back(element.value);
  }
  return {{in.dtype(0), broadcast_shapes(in.shape(0), target)}};
}

std::optional<Partial> Expand::propagate(const Facts& in) const {
  std::optional<Partial> elements = in.partial(0);
  if (elements && elements->size() == 1) return Partial(infer(in)[0].shape.count(), elements->front());
  return elements;
}

void Expand::evaluate(const Arguments& in, Results out) const {
  copy_elements(broadcast_view(in[0], out[0].shape()), out[0]);
}

FERRULE_DEFINE_OP(Expand)

std::vector<Slice::Range> Slice::ranges(const Shape& input, const Integers& starts, const Integers& ends,
                                        const Integers& axes, const Integers& steps) {
  const std::size_t count = starts.size();
  if (ends.size() != count || (!axes.empty() && axes.size() != count) || (!steps.empty() && steps.size() != count)) {
    fail(ErrorCode::invalid_model,
         join("a slice has ", count, " starts, ", ends.size(), " ends, ", axes.size(), " axes and ", steps.size(),
              " steps"),
         "give as many of each");
  }
  std::vector<Range> result;
  result.reserve(input.rank());
  for (const std::int64_t extent : input) result.push_back({0, extent, 1});
  const Integers sliced = sliced_axes(axes, count, input.rank());
  for (std::size_t i = 0; i < count; ++i) {
    Range& range = result[sliced[i]];
    range = range_of(range.count, starts[i], ends[i], steps.empty() ? 1 : steps[i]);
  }
  return result;
}

Types Slice::infer(const Facts& in) const {
  expect_at_most_inputs(in, 5);
  const std::int64_t count = list_length(in, 1, "starts");
  list_length(in, 2, "ends");
  if (in.has(3)) list_length(in, 3, "axes");
  if (in.has(4)) list_length(in, 4, "steps");
  Shape shape = in.shape(0);
  if (const auto known = known_ranges(in)) {
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = (*known)[axis].count;
  } else if (const auto axes = optional_list(in, 3); axes && is_known(count)) {
    for (const std::int64_t axis : sliced_axes(*axes, count, shape.rank())) {
      shape[static_cast<int>(axis)] = unknown_extent;
    }
  } else {
    shape = Shape::filled(shape.rank(), unknown_extent);
  }
  return {{in.dtype(0), shape}};
}

std::optional<Partial> Slice::propagate(const Facts& in) const {
  if (in.shape(0).rank() != 1) return std::nullopt;
  const std::optional<Partial> data = in.partial(0);
  const auto known = known_ranges(in);
  if (!data || !known) return std::nullopt;
  const Range& range = known->front();
  Partial result;
  for (std::int64_t i = 0; i < range.count; ++i) result.push_back((*data)[range.start + i * range.step]);
  return result;
}

void Slice::evaluate(const Arguments& in, Results out) const {
  const auto list = [&](std::size_t input) { return in[input] ? read_integers(in[input]) : Integers{}; };
  Strides strides = in[0].strides();
  std::int64_t offset = 0;
  int axis = 0;
  for (const Range& range : ranges(in[0].shape(), list(1), list(2), list(3), list(4))) {
    offset += range.start * strides[axis];
    strides[axis++] *= range.step;
  }
  copy_elements(strided_view(in[0], out[0].shape(), strides, offset), out[0]);
}

FERRULE_DEFINE_OP(Slice)

void Split::fields(Fields& field) {
  field("axis", axis);
  field("parts", parts);
}

Types Split::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  constexpr std::int64_t most = 1 << 16;
  if (parts < 1 || parts > most) {
    fail(ErrorCode::invalid_model, join("a tensor is split into ", parts, " parts"), join("use from 1 to ", most));
  }
  if (in.has(1)) expect_same_extent(list_length(in, 1, "extents"), parts, "numbers of extents and of outputs");
  Types types(parts, in.type(0));
  if (!in.shape(0).has_rank()) return types;
  const int along = normalise_axis(axis, in.shape(0).rank());
  Integers extents(parts, unknown_extent);
  if (!in.has(1)) {
    extents = equal_parts(in.shape(0)[along], parts);
  } else if (const std::optional<Integers> given = in.integers(1)) {
    extents = given_parts(in.shape(0)[along], *given);
  }
  for (std::int64_t i = 0; i < parts; ++i) types[i].shape[along] = extents[i];
  return types;
}

void Split::evaluate(const Arguments& in, Results out) const {
  const Strides& strides = in[0].strides();
  const int along = normalise_axis(axis, strides.rank());
  std::int64_t start = 0;
  for (const Tensor& part : out) {
    copy_elements(strided_view(in[0], part.shape(), strides, start * strides[along]), part);
    start += part.shape()[along];
  }
}

FERRULE_DEFINE_OP(Split)

}  // namespace ferrule
