// Operators whose result's shape depends on data. Each becomes steps of fixed shapes, the last of which counts, and
// steps for the next stage, which knows that count. So only the count goes to the host.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "graph/open_graph.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/select.hpp"
#include "ops/views.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// Whether each row of the result comes from that row of input 0 alone.
bool keeps_rows(const Graph& graph, const Node& node) {
  const auto follows_rows = [&](std::int64_t axis) {
    return axis > 0 || (axis == -1 && graph.shape(node.input(0)).rank() > 1);
  };
  if (const auto* gather = node.op.as<Gather>()) return follows_rows(gather->axis);
  if (!node.op.is<Squeeze>() && !node.op.is<Slice>()) return node.op.is<Cast>();
  const ValueId list = node.input(node.op.is<Slice>() ? 3 : 1);
  const std::optional<Integers> axes = list != ValueId::none ? integers_of(graph, list) : std::nullopt;
  return axes && !axes->empty() && std::ranges::all_of(*axes, follows_rows);
}

/// k, for a node that gives input[:k].
std::optional<std::int64_t> leading_rows(const Graph& graph, const Node& node) {
  const auto is_absent_or = [&](std::size_t input, std::int64_t value) {
    return node.input(input) == ValueId::none || integers_of(graph, node.input(input)) == Integers{value};
  };
  if (!node.op.is<Slice>() || !is_absent_or(1, 0) || !is_absent_or(3, 0) || !is_absent_or(4, 1)) return std::nullopt;
  const std::optional<Integers> end = integers_of(graph, node.input(2));
  return end && end->size() == 1 && end->front() >= 0 ? std::optional(end->front()) : std::nullopt;
}

/// No row of `value` past so many reaches an output.
std::int64_t rows_used(const Graph& graph, ValueId value) {
  while (graph.use_count(value) == 1 && !graph.is_output(value) && graph[value].input_indices[0] == 0) {
    const Node& reader = graph[graph[value].readers[0]];
    if (const std::optional<std::int64_t> rows = leading_rows(graph, reader)) return *rows;
    if (!keeps_rows(graph, reader)) break;
    value = reader.output();
  }
  return INT64_MAX;
}

ValueId last_axis_part(Patch& patch, ValueId value, std::int64_t first, std::int64_t last) {
  const auto list = [&](std::int64_t number) { return patch.constant(integer_tensor({number})); };
  return patch.add(Slice{}, {value, list(first), list(last), list(-1)});
}

ValueId corners_of(Patch& patch, ValueId centred) {
  const ValueId boxes = patch.add(Cast{DType::f32}, {centred});
  const ValueId centre = last_axis_part(patch, boxes, 0, 2);
  const ValueId half = patch.add(Elementwise{Function::mul},
                                 {last_axis_part(patch, boxes, 2, 4), patch.constant(scalar_tensor(DType::f32, 0.5))});
  return patch.add(Concat{-1}, {patch.add(Elementwise{Function::sub}, {centre, half}),
                                patch.add(Elementwise{Function::add}, {centre, half})});
}

}  // namespace

bool count_before_listing(const Site& site) {
  if (!site.node.op.is<NonZero>() || site.node.input(1) != ValueId::none) return false;
  if (site.input_shape().rank() == 0 || site.input_shape().count() == 0) return false;
  Patch patch(site.graph, site.id);
  const ValueId mask = patch.add(Cast{DType::boolean}, {site.node.input(0)});
  return patch.commit({patch.add(NonZero{}, {mask, patch.add(CountNonZero{}, {mask})})});
}

bool pad_suppression(const Site& site) {
  const auto* nms = site.node.op.as<NonMaxSuppression>();
  if (nms == nullptr) return false;
  const auto setting = [&](std::size_t input, double otherwise) {
    const ValueId value = site.node.input(input);
    return value == ValueId::none ? otherwise : scalar_of(site.graph, value).value_or(NAN);
  };
  const Shape& scores = site.input_shape(1);
  const double most = setting(2, 0);
  PaddedNms padded{.iou_threshold = setting(3, 0), .score_threshold = setting(4, -HUGE_VAL)};
  if (!(most >= 1) || std::isnan(padded.iou_threshold) || std::isnan(padded.score_threshold)) return false;
  if (scores.count() == 0 || scores[2] > INT32_MAX) return false;
  // The table has room for every box that may be kept. Where their number varies, it has some to spare.
  const double used =
      std::min(most, static_cast<double>(std::max<std::int64_t>(rows_used(site.graph, site.node.output()), 1)));
  const bool varies = !is_known(site.graph.extents(site.node.input(1))[2]);
  const std::int64_t room = varies ? std::min<std::int64_t>(3 * scores[2] + 1, INT32_MAX) : scores[2];
  padded.rows = static_cast<std::int64_t>(std::min(used, static_cast<double>(room)));
  if (static_cast<double>(room) < used)
    guard(site.graph, site.node.input(1), [room](const Shape& shape) { return shape[2] <= room; });

  Patch patch(site.graph, site.id);
  const ValueId boxes = nms->centred ? corners_of(patch, site.node.input(0)) : site.node.input(0);
  const ValueId table = patch.add(padded, {boxes, site.node.input(1)});
  // Floats are what every device compares in vectors, and rounding keeps the sign.
  const ValueId is_kept = patch.add(Elementwise{Function::less}, {patch.constant(scalar_tensor(DType::f32, -1)),
                                                                  patch.add(Cast{DType::f32}, {table})});
  // Rows of image, class and rank.
  const ValueId places = patch.add(Transpose{{1, 0}}, {patch.add(NonZero{}, {is_kept})});
  const ValueId kept = patch.add(Cast{DType::i64}, {patch.add(GatherND{}, {table, places})});
  const ValueId column = patch.add(Unsqueeze{}, {kept, patch.constant(integer_tensor({1}))});
  return patch.commit({patch.add(Concat{1}, {last_axis_part(patch, places, 0, 2), column})});
}

}  // namespace ferrule
