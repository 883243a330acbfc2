// Nodes that take another size without complaint, though a constant of theirs may have been worked out from the
// declared one. Small offsets from an axis's ends are the network's own, as a convolution's padding is.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "ops/convolution.hpp"
#include "ops/detection.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/sampling.hpp"
#include "passes/match.hpp"
#include "passes/size_trial.hpp"

namespace ferrule {
namespace {

/// Neighbouring fixed axes, which a reshape may regroup at any size. `before` is the product of the extents ahead.
struct FixedRun {
  std::int64_t declared_before = 1;
  std::int64_t other_before = 1;
  std::int64_t length = 1;
};

std::vector<FixedRun> fixed_runs(const Twins& value) {
  std::vector<FixedRun> runs(1);
  for (int axis = 0; axis < value.shape().rank(); ++axis) {
    const auto [outer, inner] = value.margins[axis];
    runs.back().length *= value.changes(axis) ? outer : value.shape()[axis];
    if (!value.changes(axis)) continue;
    runs.push_back({extent_product(value.shape(), 0, axis + 1) / inner,
                    extent_product(value.other.type.shape, 0, axis + 1) / inner, inner});
  }
  return runs;
}

/// How the start of the result's `axis` divides the fixed run that it lies in at both sizes, if there is one.
std::optional<Margins> cut_before(const std::vector<FixedRun>& runs, const Twins& result, int axis) {
  const std::int64_t declared = extent_product(result.shape(), 0, axis);
  const std::int64_t other = extent_product(result.other.type.shape, 0, axis);
  for (const FixedRun& run : runs) {
    const std::int64_t ahead = declared / run.declared_before;
    if (ahead * run.declared_before == declared && ahead * run.other_before == other && run.length % ahead == 0) {
      return Margins{.outer = run.length / ahead, .inner = ahead};
    }
  }
  return std::nullopt;
}

Integers list_of(const Twins* value, Fact Twins::* size = &Twins::declared) {
  return value != nullptr && (value->*size).constant ? read_integers((value->*size).constant.tensor()) : Integers{};
}

const Twins* input_of(const SizedNode& node, std::size_t input) {
  return input < node.inputs.size() ? node.inputs[input] : nullptr;
}

bool is_small_offset(std::int64_t offset, std::int64_t extent) {
  return offset == 0 || (offset > -extent && offset < extent &&
                         (4 * std::abs(offset) < extent || (std::abs(offset) == 1 && extent > 2)));
}

std::string in_reshape(const SizedNode& node) {
  const Twins& result = node.result;
  const Integers target = list_of(node.inputs[1]);
  const auto rest = static_cast<int>(std::ranges::find(target, -1) - target.begin());
  if (!node.has_fixed(1) && (rest == std::ssize(target) || !result.changes(rest))) return {};
  const std::vector<FixedRun> runs = fixed_runs(*node.inputs[0]);
  for (int axis = 0; axis < result.shape().rank(); ++axis) {
    if (result.changes(axis) || result.shape()[axis] == 1) continue;
    const std::optional<Margins> cut = cut_before(runs, result, axis);
    if (!cut || cut->outer % result.shape()[axis] != 0) return join("reshapes to ", target);
  }
  return {};
}

std::string in_slice(const SizedNode& node) {
  const Twins& data = *node.inputs[0];
  const Integers starts = list_of(node.inputs[1]);
  const Integers ends = list_of(node.inputs[2]);
  const Integers other_starts = list_of(node.inputs[1], &Twins::other);
  const Integers other_ends = list_of(node.inputs[2], &Twins::other);
  const Integers axes = list_of(input_of(node, 3));
  if (ends.size() != starts.size() || other_starts.size() != starts.size() || other_ends.size() != starts.size())
    return {};
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = i < axes.size() ? normalise_axis(axes[i], data.shape().rank()) : static_cast<int>(i);
    if (!data.changes(axis) || starts[i] != other_starts[i] || ends[i] != other_ends[i]) continue;
    const std::int64_t extent = data.shape()[axis];
    // Exporters write "to the end" as a number of nine digits or more.
    const auto is_open = [](std::int64_t bound) { return bound >= 99'999'999 || bound <= -99'999'999; };
    const bool is_one_end = extent > 1 && node.result.shape()[axis] == 1 && (starts[i] == 0 || starts[i] == -1);
    const bool follows = node.result.changes(axis)
                             ? (is_open(starts[i]) || is_small_offset(starts[i], extent)) &&
                                   (is_open(ends[i]) || (ends[i] <= 0 && is_small_offset(ends[i], extent)))
                             : is_one_end;
    if (!follows) return join("slices from ", starts[i], " to ", ends[i], " of ", extent);
  }
  return {};
}

std::string in_pad(const SizedNode& node) {
  const Twins& data = *node.inputs[0];
  const Integers pads = list_of(node.inputs[1]);
  const Integers other = list_of(node.inputs[1], &Twins::other);
  const int rank = data.shape().rank();
  for (int axis = 0; axis < rank && node.has_fixed(1) && pads == other; ++axis) {
    constexpr std::int64_t half_a_filter = 4;
    const std::int64_t before = pads[axis];
    const std::int64_t after = pads[rank + axis];
    const auto is_border = [&](std::int64_t amount) {
      return (amount >= 0 && amount <= half_a_filter) || is_small_offset(amount, data.shape()[axis]);
    };
    // More at the end than a window needs rounds the extent up.
    if (data.changes(axis) &&
        (!is_border(before) || !is_border(after) || after > std::max<std::int64_t>(before, 0) + 1)) {
      return join("pads ", data.shape()[axis], " to ", node.result.shape()[axis]);
    }
  }
  return {};
}

/// Global and adaptive pools are exported as windows that divide the map. Caffe has no adaptive ones: the author
/// of its Pooling chose the window.
std::string in_pool(const SizedNode& node, const Pool& pool) {
  constexpr std::int64_t most_bins = 7;
  const Twins& data = *node.inputs[0];
  int axis = 2;
  for (const WindowAxis& window : pool.axes(data.shape())) {
    const bool is_global = window.output == 1 && window.kernel > 1;
    const bool is_adaptive = node.origin.kind != "Pooling" && window.stride > 3 && window.output <= most_bins;
    if (data.changes(axis++) && (is_global || is_adaptive)) {
      return join("pools ", window.input, " to ", window.output, " with a window of ", window.kernel);
    }
  }
  return {};
}

/// The first and the last are the only places that mean the same at every size.
std::string in_indices(const SizedNode& node) {
  const Twins& data = *node.inputs[0];
  const Twins& indices = *node.inputs[1];
  int first = 0;
  int count = data.shape().rank();
  if (const auto* gather = node.op.as<Gather>()) {
    first = normalise_axis(gather->axis, count);
    count = 1;
  } else if (node.op.is<GatherND>() || node.op.is<ScatterND>()) {
    first = node.op.is<GatherND>() ? static_cast<int>(node.op.as<GatherND>()->batch_axes) : 0;
    count = static_cast<int>(indices.shape()[-1]);
  }
  for (int axis = first; axis < first + count; ++axis) {
    const std::int64_t extent = data.shape()[axis];
    if (indices.holds_positions && !data.is_derived && node.extents.contains(extent)) {
      return join("looks positions up in a table of ", extent);
    }
    if (!indices.is_fixed() || !data.changes(axis)) continue;
    const double index = indices.shape().count() == 1 ? uniform_value(indices.declared.constant).value_or(1) : 1;
    if (extent == 1 || (index != 0 && index != -1)) return join("has constant indices into ", extent);
  }
  return {};
}

/// Whether `number` is `extent` or its reciprocal, as a float would hold them.
bool stands_for(double number, std::int64_t extent) {
  return number == static_cast<double>(extent) || std::abs(number * static_cast<double>(extent) - 1) < 1e-6;
}

/// Coordinates are scaled by the image's size, positions divided by a map's width, and sums by their terms.
bool is_size(double number, const SizedNode& node, const Twins& operand) {
  // Smaller numbers are as likely to be strides and scales, and so is any that scales the pixels themselves.
  constexpr std::int64_t least_telling = 16;
  const auto is_input = [&](std::int64_t extent) {
    return extent >= least_telling && (stands_for(number, extent) || (extent != 256 && stands_for(number, extent - 1)));
  };
  const auto is_map = [&](std::int64_t extent) { return stands_for(number, extent); };
  const bool is_image = operand.shape().rank() >= 4 && std::ranges::any_of(operand.shape(), [&](std::int64_t extent) {
                          return node.input_extents.contains(extent);
                        });
  return (operand.terms > 1 && stands_for(number, operand.terms)) ||
         (operand.holds_positions && std::ranges::any_of(node.extents, is_map)) ||
         (!is_image && std::ranges::any_of(node.input_extents, is_input));
}

std::string in_arithmetic(const SizedNode& node, const Elementwise& op) {
  const bool reads_change = std::ranges::any_of(node.inputs, [](const Twins* input) { return input->changes(); });
  if (reads_change && node.result.shape().is_concrete() && !node.result.changes())
    return "has an operand that fits no other size";
  const bool scales = op.function >= Function::mul && op.function <= Function::fmod;
  if (op.function == Function::clamp && is_size(op.beta, node, *node.inputs[0])) return join("clips at ", op.beta);
  for (std::size_t side = 0; scales && side < 2; ++side) {
    constexpr std::int64_t corners = 4;
    if (!node.has_fixed(side) || node.inputs[side]->shape().count() > corners) continue;
    for (const double number : read_reals(node.inputs[side]->declared.constant.tensor())) {
      if (is_size(number, node, *node.inputs[1 - side])) return join("computes with the constant ", number);
    }
  }
  return {};
}

/// A constant target of extents, where scales or a shape would have followed.
std::string in_target(const SizedNode& node) {
  const Twins& data = *node.inputs[0];
  const Twins& result = node.result;
  const bool expands = node.op.is<Expand>();
  const std::size_t target = node.op.is<ConvTranspose>() ? 3 : 1;
  if (!node.has_fixed(target) || !is_integer(node.inputs[target]->declared.type.dtype)) return {};
  const Shape source = with_rank(data.shape(), result.shape().rank());
  for (int axis = node.op.is<ConvTranspose>() ? 2 : 0; axis < source.rank(); ++axis) {
    const bool is_made_up = source[axis] != result.shape()[axis] && node.extents.contains(result.shape()[axis]);
    if (!result.changes(axis) && (is_made_up || (!expands && data.changes(axis)))) {
      return join("has the constant target ", list_of(node.inputs[target]));
    }
  }
  return {};
}

std::string in_control(const SizedNode& node) {
  const Integers trips = node.has_fixed(0) ? list_of(node.inputs[0]) : Integers{};
  const auto is_as_long = [&](const Twins* input) {
    for (int axis = 0; input != nullptr && axis < input->shape().rank(); ++axis) {
      if (input->changes(axis) && trips == Integers{input->shape()[axis]}) return true;
    }
    return false;
  };
  return std::ranges::any_of(node.inputs, is_as_long) ? join("makes ", trips[0], " trips") : "";
}

std::string in_grid(const SizedNode& node) {
  const Twins& grid = *node.inputs[1];
  const bool covers_map = !grid.changes() && grid.shape()[1] == node.inputs[0]->shape()[2];
  return node.inputs[0]->changes() && (grid.is_fixed() || covers_map) ? join("samples on a grid of ", grid.shape())
                                                                      : "";
}

}  // namespace

void follow_reshape(const Twins& input, Twins& result) {
  const std::vector<FixedRun> runs = fixed_runs(input);
  for (int axis = 0; axis < result.shape().rank(); ++axis) {
    result.margins[axis] = {cut_before(runs, result, axis).value_or(Margins{}).outer,
                            cut_before(runs, result, axis + 1).value_or(Margins{}).inner};
  }
}

std::string baked_size(const SizedNode& node) {
  const Op& op = node.op;
  if (op.is<Loop>()) return in_control(node);
  const auto is_ordinary = [](const Twins* value) {
    return value == nullptr || (value->shape().is_concrete() && value->other.type.shape.is_concrete());
  };
  if (const auto* elementwise = op.as<Elementwise>(); elementwise != nullptr && !node.result.declared.constant) {
    return in_arithmetic(node, *elementwise);
  }
  if (!is_ordinary(node.inputs[0]) || !node.result.shape().has_rank()) return {};
  if (op.is<Gather>() || op.is<GatherElements>() || op.is<GatherND>() || op.is<ScatterElements>() ||
      op.is<ScatterND>()) {
    return in_indices(node);
  }
  if (!is_ordinary(&node.result) || node.result.shape().count() == 0 || node.result.other.type.shape.count() == 0)
    return {};
  if (node.result.shape().rank() != node.result.other.type.shape.rank()) return "would give another number of axes";
  if (op.is<Resize>() || op.is<Expand>() || op.is<ConvTranspose>()) return in_target(node);
  if (op.is<AnchorGrid>() && node.has_fixed(1)) return join("states the image's size as ", list_of(node.inputs[1]));
  if (node.inputs[0] == nullptr || !node.inputs[0]->changes()) return {};
  if (const auto* cluster = op.as<ClusterBoxes>(); cluster != nullptr && cluster->grid_rows >= 0 &&
                                                   node.inputs[0]->other.type.shape[2] > node.inputs[0]->shape()[2]) {
    return join("reads only ", cluster->grid_rows, " rows of cells");
  }
  if (op.is<Reshape>()) return node.result.holds_data ? in_reshape(node) : "";
  if (op.is<Slice>()) return in_slice(node);
  if (op.is<Pad>()) return in_pad(node);
  if (op.is<GridSample>()) return in_grid(node);
  if (op.is<Split>() && node.has_fixed(1) &&
      node.inputs[0]->changes(normalise_axis(op.as<Split>()->axis, node.result.shape().rank()))) {
    return join("splits into ", list_of(node.inputs[1]));
  }
  const auto* pool = op.as<Pool>();
  return pool != nullptr ? in_pool(node, *pool) : "";
}

}  // namespace ferrule
