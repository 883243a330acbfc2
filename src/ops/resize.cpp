#include "ops/resize.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

using Coordinates = Resize::Coordinates;
constexpr double largest_extent = std::numeric_limits<std::int32_t>::max();

/// How one axis changes.
struct Stretch {
  std::int64_t input = 1;
  std::int64_t output = 1;
  /// The scale is `above / below`, kept apart so that whole extents give exact positions.
  double above = 1;
  double below = 1;
  /// The output's extent before it is rounded.
  double length = 1;
  /// The region of `crop`.
  double start = 0;
  double end = 1;
};

Integers resized_axes(const Resize& op, int rank) {
  Integers all(rank);
  for (int axis = 0; axis < rank; ++axis) all[axis] = axis;
  return op.axes.empty() ? all : distinct_axes(op.axes, rank);
}

void set_length(Stretch& axis, double length, double rounding) {
  if (!(length >= 0 && length <= largest_extent) || static_cast<double>(axis.input) > largest_extent ||
      (axis.input == 0 && length > 0)) {
    fail(ErrorCode::invalid_shape, join("an extent of ", axis.input, " cannot be resized to ", length),
         "both must be from 1 to 2147483647; check the scales or sizes");
  }
  axis.length = length;
  axis.output = static_cast<std::int64_t>(std::floor(length + rounding));
}

void stretch_by_scale(Stretch& axis, double scale) {
  if (!(scale > 0)) fail(ErrorCode::invalid_model, join("a scale is ", scale), "scales must be positive");
  if (scale == 1) return;
  axis.above = scale;
  axis.output = unknown_extent;
  // In single precision, 10 times 0.7 is the 7 that was meant.
  if (is_known(axis.input)) set_length(axis, static_cast<float>(scale * static_cast<double>(axis.input)), 0);
}

/// Gives every resized axis the smallest or the largest of their scales.
void keep_aspect(std::vector<Stretch>& all, const Integers& axes, bool smallest) {
  if (std::ranges::any_of(axes, [&](std::int64_t axis) { return all[axis].input <= 0; })) {
    for (const std::int64_t axis : axes) all[axis].output = all[axis].input == 0 ? 0 : unknown_extent;
    return;
  }
  const auto scale_of = [&](std::int64_t axis) { return all[axis].above / all[axis].below; };
  const Stretch chosen = all[smallest ? std::ranges::min(axes, {}, scale_of) : std::ranges::max(axes, {}, scale_of)];
  for (const std::int64_t axis : axes) {
    all[axis].above = chosen.above;
    all[axis].below = chosen.below;
    set_length(all[axis], static_cast<double>(all[axis].input) * chosen.above / chosen.below, 0.5);
  }
}

std::vector<Stretch> stretches(const Resize& op, const Shape& input, const Reals& target, bool are_scales) {
  std::vector<Stretch> all;
  for (const std::int64_t extent : input) {
    all.push_back({.input = extent, .output = extent, .length = static_cast<double>(extent)});
  }
  const Integers axes = resized_axes(op, input.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& axis = all[axes[i]];
    if (are_scales) {
      stretch_by_scale(axis, target[i]);
    } else {
      axis.above = target[i];
      axis.below = static_cast<double>(axis.input);
      set_length(axis, target[i], 0);
    }
  }
  if (!are_scales && op.aspect != Resize::Aspect::stretch)
    keep_aspect(all, axes, op.aspect == Resize::Aspect::not_larger);
  return all;
}

/// Where in the input the output `o` lies.
double source_position(Coordinates coordinates, const Stretch& axis, double o) {
  const auto input = static_cast<double>(axis.input);
  // A scale is given in single precision, and dividing in the same lands on the whole numbers that were meant.
  const auto unscaled = [&](double at) {
    return axis.below == 1 ? static_cast<float>(at / axis.above) : at * axis.below / axis.above;
  };
  switch (coordinates) {
    case Coordinates::half_pixel:
      return unscaled(o + 0.5) - 0.5;
    case Coordinates::half_pixel_symmetric:
      return input / 2 * (1 - static_cast<double>(axis.output) / axis.length) + unscaled(o + 0.5) - 0.5;
    case Coordinates::pytorch_half_pixel:
      return axis.output > 1 ? unscaled(o + 0.5) - 0.5 : 0;
    case Coordinates::align_corners:
      return axis.output > 1 ? o * (input - 1) / static_cast<double>(axis.output - 1) : 0;
    case Coordinates::asymmetric:
      return unscaled(o);
    case Coordinates::tf_half_pixel:
      return unscaled(o + 0.5);
    default:
      return (axis.start +
              (axis.end - axis.start) * (axis.output > 1 ? o / static_cast<double>(axis.output - 1) : 0.5)) *
             (input - 1);
  }
}

double tensorflow_position(const Resize& op, const Stretch& axis, float o) {
  const std::int64_t corner = op.coordinates == Coordinates::align_corners && axis.output > 1 ? 1 : 0;
  const float ratio = static_cast<float>(axis.input - corner) / static_cast<float>(axis.output - corner);
  const bool is_centred = op.coordinates == Coordinates::half_pixel || op.coordinates == Coordinates::tf_half_pixel;
  const float scaled = (is_centred ? o + 0.5F : o) * ratio;
  const double at = op.coordinates == Coordinates::half_pixel ? scaled - 0.5 : scaled;
  constexpr double table_size = 1024;
  return op.mode == Resize::Mode::cubic ? std::nearbyint(at * table_size) / table_size : at;
}

double nearest_position(Resize::Nearest rule, double at) {
  if (rule == Resize::Nearest::round_down) return std::ceil(at - 0.5);
  if (rule == Resize::Nearest::round_up) return std::floor(at + 0.5);
  return rule == Resize::Nearest::floor ? std::floor(at) : std::ceil(at);
}

double filter(const Resize& op, double distance) {
  if (op.mode == Resize::Mode::nearest) return 1;
  if (op.mode == Resize::Mode::linear) return std::max(1 - distance, 0.0);
  const double a = op.cubic_coefficient;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Resize::Taps taps_of(const Resize& op, const Stretch& axis) {
  const bool is_nearest = op.mode == Resize::Mode::nearest;
  // Against aliasing, the filter widens as the image shrinks.
  const double narrowing = op.antialias ? std::min(axis.above / axis.below, 1.0) : 1;
  const double radius = (op.mode == Resize::Mode::cubic ? 2 : 1) / narrowing;
  const auto last = static_cast<double>(axis.input - 1);
  Resize::Taps taps{.width = is_nearest ? 1 : static_cast<std::int64_t>(std::ceil(2 * radius))};
  Reals weights(taps.width);
  for (std::int64_t o = 0; o < axis.output; ++o) {
    const double at = op.rounds_as_tensorflow ? tensorflow_position(op, axis, static_cast<float>(o))
                                              : source_position(op.coordinates, axis, static_cast<double>(o));
    const bool is_outside = op.coordinates == Coordinates::crop && !(at >= 0 && at <= last);
    const double first = is_nearest ? nearest_position(op.nearest, at) : std::floor(at - radius) + 1;
    double sum = 0;
    for (std::int64_t t = 0; t < taps.width; ++t) {
      const double source = first + static_cast<double>(t);
      const bool is_excluded = op.exclude_outside && !is_nearest && (source < 0 || source > last);
      weights[t] = is_outside ? 1 : filter(op, std::abs(source - at) * narrowing);
      if (is_excluded && !is_outside) weights[t] = 0;
      sum += weights[t];
      taps.sources.push_back(is_outside ? -1 : static_cast<std::int32_t>(std::clamp(source, 0.0, last)));
    }
    for (const double weight : weights) taps.weights.push_back(static_cast<float>(sum != 0 ? weight / sum : 0));
  }
  return taps;
}

Tensor interpolate(const Tensor& data, int axis, const Resize::Taps& taps, double outside_value) {
  Shape shape = data.shape();
  const std::int64_t extent = shape[axis];
  const std::int64_t outputs = shape[axis] = std::ssize(taps.sources) / taps.width;
  const std::int64_t inner = extent_product(shape, axis + 1, shape.rank());
  const std::int64_t lines = extent_product(shape, 0, axis + 1);
  Tensor result(DType::f64, shape);
  const std::span x = data.values<const double>();
  const std::span y = result.values<double>();
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t t = 0; t < taps.width; ++t) {
      const std::int64_t tap = line % outputs * taps.width + t;
      const std::int64_t source = taps.sources[tap];
      const std::int64_t from = (line / outputs * extent + source) * inner;
      for (std::int64_t i = 0; i < inner; ++i) {
        y[line * inner + i] = source < 0 ? outside_value : y[line * inner + i] + taps.weights[tap] * x[from + i];
      }
    }
  }
  return result;
}

}  // namespace

std::vector<Resize::Taps> Resize::taps(const Shape& input, const Tensor& target, const Tensor& region) const {
  std::vector<Stretch> all = stretches(*this, input, read_reals(target), is_float(target.dtype()));
  if (coordinates == Coordinates::crop && region.count() > 0) {
    const Integers resized = resized_axes(*this, input.rank());
    const Reals bounds = read_reals(region);
    for (std::size_t i = 0; i < resized.size(); ++i) {
      all[resized[i]].start = bounds[i];
      all[resized[i]].end = bounds[resized.size() + i];
    }
  }
  std::vector<Taps> result;
  for (const Stretch& axis : all) {
    const bool is_same = axis.above == axis.below && axis.start == 0 && axis.end == 1;
    result.push_back(is_same || axis.output == 0 ? Taps{} : taps_of(*this, axis));
  }
  return result;
}

void Resize::fields(Fields& field) {
  field("mode", mode, {"nearest", "linear", "cubic"});
  field("coordinates", coordinates,
        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel",
         "crop"});
  field("nearest", nearest, {"round_down", "round_up", "floor", "ceil"});
  field("aspect", aspect, {"stretch", "not_larger", "not_smaller"});
  field("axes", axes);
  field("cubic_coefficient", cubic_coefficient);
  field("outside_value", outside_value);
  field("exclude_outside", exclude_outside);
  field("antialias", antialias);
  field("rounds_as_tensorflow", rounds_as_tensorflow);
}

Types Resize::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  in.expect_rank_at_least(0, 1, "input");
  if (mode != Mode::nearest && !is_integer(in.dtype(0))) in.expect_float(0, "input");
  Shape shape = in.shape(0);
  const Integers resized = resized_axes(*this, shape.rank());
  if (!is_float(in.dtype(1))) in.expect_integer(1, "sizes");
  expect_same_extent(in.shape(1).count(), std::ssize(resized), "numbers of scales or sizes and of axes");
  if (coordinates == Coordinates::crop && in.has(2) && in.shape(2).count() != 0) {
    expect_same_extent(in.shape(2).count(), 2 * std::ssize(resized), "region's length and twice the number of axes");
  }
  if (const std::optional<Reals> target = in.reals(1)) {
    const std::vector<Stretch> all = stretches(*this, shape, *target, is_float(in.dtype(1)));
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = all[axis].output;
    return {{in.dtype(0), shape}};
  }
  const std::optional<Partial> sizes = aspect == Aspect::stretch ? in.partial(1) : std::nullopt;
  for (std::size_t i = 0; i < resized.size(); ++i) {
    const PartialElement size = sizes ? (*sizes)[i] : PartialElement{};
    shape[static_cast<int>(resized[i])] = size.known && size.value < 0 ? unknown_extent : size.value;
  }
  return {{in.dtype(0), shape}};
}

void Resize::evaluate(const Arguments& in, Results out) const {
  const DType dtype = in[0].dtype();
  const bool copies = mode == Mode::nearest;
  const Tensor fill = coordinates == Coordinates::crop ? scalar_tensor(dtype, outside_value) : Tensor();
  Tensor data = copies ? in[0] : in[0].as(DType::f64);
  const std::vector<Taps> all = taps(data.shape(), in[1], in[2]);
  for (int axis = 0; axis < data.shape().rank(); ++axis) {
    const Taps& along = all[axis];
    if (along.sources.empty()) continue;
    data = copies ? take_along(data, axis, Integers(along.sources.begin(), along.sources.end()), fill)
                  : interpolate(data, axis, along, outside_value);
  }
  if (!copies && is_integer(dtype)) {
    for (double& element : data.values<double>()) element = std::nearbyint(element);
  }
  copy_elements(data, out[0]);
}

FERRULE_DEFINE_OP(Resize)

}  // namespace ferrule
