#include <algorithm>
#include <cmath>

#include "base/half.hpp"
#include "graph/define_op.hpp"
#include "ops/detection.hpp"

namespace ferrule {
namespace {

/// Corners, which the grouping reads as (x, y, width, height).
using Rectangle = std::array<double, 4>;

struct Group {
  Rectangle mean{};
  std::int64_t members = 0;
};

bool are_alike(const Rectangle& a, const Rectangle& b, double epsilon) {
  const double delta = epsilon * (std::min(a[2], b[2]) + std::min(a[3], b[3])) / 2;
  return std::abs(a[0] - b[0]) <= delta && std::abs(a[1] - b[1]) <= delta &&
         std::abs(a[0] + a[2] - b[0] - b[2]) <= delta && std::abs(a[1] + a[3] - b[1] - b[3]) <= delta;
}

/// The connected components, in the order of their first members.
std::vector<Group> connect(std::vector<Rectangle> rest, double epsilon) {
  std::vector<Group> groups;
  while (!rest.empty()) {
    std::vector<Rectangle> members = {rest.front()};
    rest.erase(rest.begin());
    Group group;
    for (std::size_t next = 0; next < members.size(); ++next) {
      const Rectangle member = members[next];
      for (std::size_t i = 0; i < 4; ++i) group.mean[i] += member[i];
      std::erase_if(rest, [&](const Rectangle& other) {
        const bool joins = are_alike(member, other, epsilon);
        if (joins) members.push_back(other);
        return joins;
      });
    }
    group.members = std::ssize(members);
    // OpenCV multiplies by a reciprocal in FP32, which decides the halves.
    const float share = 1.0F / static_cast<float>(group.members);
    for (double& sum : group.mean) sum = std::nearbyint(static_cast<float>(sum) * share);
    groups.push_back(group);
  }
  return groups;
}

bool swallows(const Group& outer, const Group& inner, double epsilon) {
  if (&outer == &inner || (outer.members <= std::max<std::int64_t>(3, inner.members) && inner.members >= 3)) {
    return false;
  }
  const auto holds = [&](std::size_t axis) {
    const double margin = std::nearbyint(epsilon * outer.mean[axis + 2]);
    return inner.mean[axis] >= outer.mean[axis] - margin &&
           inner.mean[axis] + inner.mean[axis + 2] <= outer.mean[axis] + outer.mean[axis + 2] + margin;
  };
  return holds(0) && holds(1);
}

std::vector<Group> group_rectangles(const ClusterBoxes& op, const std::vector<Rectangle>& proposals) {
  std::vector<Group> result;
  if (op.group_threshold <= 0) {
    for (const Rectangle& proposal : proposals) result.push_back({proposal, 1});
    return result;
  }
  std::vector<Group> groups = connect(proposals, op.epsilon);
  std::erase_if(groups, [&](const Group& group) { return group.members <= op.group_threshold; });
  for (const Group& group : groups) {
    const auto is_outer = [&](const Group& other) { return swallows(other, group, op.epsilon); };
    if (std::ranges::none_of(groups, is_outer)) result.push_back(group);
  }
  return result;
}

/// `coverage` is one plane of `shape`, and `offsets` four.
std::vector<Rectangle> propose(const ClusterBoxes& op, const float* coverage, const float* offsets,
                               const Shape& shape) {
  const std::int64_t plane = shape[2] * shape[3];
  const std::int64_t cells = op.grid_rows < 0 ? plane : std::min(op.grid_rows, shape[2]) * shape[3];
  std::vector<Rectangle> proposals;
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    if (!(coverage[cell] >= static_cast<float>(op.coverage_threshold))) continue;
    const std::int64_t row = cell / shape[3];
    const double x = static_cast<double>(cell % shape[3]) * static_cast<double>(op.cell_width);
    const double y = static_cast<double>(row) * static_cast<double>(op.cell_height);
    proposals.push_back({std::trunc(offsets[cell] + x), std::trunc(offsets[plane + cell] + y),
                         std::trunc(offsets[2 * plane + cell] + x), std::trunc(offsets[3 * plane + cell] + y)});
  }
  return proposals;
}

/// DIGITS passes its results through FP16.
double as_digits_stores(double value) { return f16_to_float(float_to_f16(static_cast<float>(value))); }

}  // namespace

void ClusterBoxes::fields(Fields& field) {
  field("classes", classes);
  field("rows", rows);
  field("cell_width", cell_width);
  field("cell_height", cell_height);
  field("grid_rows", grid_rows);
  field("coverage_threshold", coverage_threshold);
  field("group_threshold", group_threshold);
  field("epsilon", epsilon);
  field("least_height", least_height);
}

Types ClusterBoxes::infer(const Facts& in) const {
  constexpr std::int64_t most_classes = 4096;
  if (classes < 1 || classes > most_classes || rows < 1) {
    fail(ErrorCode::invalid_model, join("the clustering has ", classes, " classes and ", rows, " rows"),
         join("use 1 to ", most_classes, " classes and at least one row"));
  }
  in.expect_float(0, "coverage");
  in.expect_float(1, "boxes");
  in.expect_rank(0, 4, "coverage");
  in.expect_rank(1, 4, "boxes");
  const Shape coverage = in.shape(0).has_rank() ? in.shape(0) : Shape::filled(4, unknown_extent);
  const Shape offsets = in.shape(1).has_rank() ? in.shape(1) : Shape::filled(4, unknown_extent);
  if (!may_equal(coverage[0], offsets[0]) || !may_equal(coverage[2], offsets[2]) ||
      !may_equal(coverage[3], offsets[3]) || !may_equal(offsets[1], 4) ||
      (is_known(coverage[1]) && coverage[1] < classes)) {
    fail(ErrorCode::invalid_shape,
         join("the coverage ", coverage, " and the boxes ", offsets, " do not suit ", classes, " classes"),
         "pass the coverage [N, classes, H, W] first and the boxes [N, 4, H, W] second");
  }
  return Types(static_cast<std::size_t>(classes), {in.dtype(1), {merge_extents(coverage[0], offsets[0]), rows, 5}});
}

void ClusterBoxes::evaluate(const Arguments& in, Results out) const {
  const Tensor coverage = in[0].as(DType::f32);
  const Tensor offsets = in[1].as(DType::f32);
  const Shape& shape = coverage.shape();
  const std::int64_t plane = shape[2] * shape[3];
  for (std::int64_t label = 0; label < classes; ++label) {
    Reals table;
    for (std::int64_t image = 0; image < shape[0]; ++image) {
      const float* const scores = coverage.values<float>().data() + (image * shape[1] + label) * plane;
      const float* const corners = offsets.values<float>().data() + image * 4 * plane;
      for (const Group& group : group_rectangles(*this, propose(*this, scores, corners, shape))) {
        if (group.mean[3] - group.mean[1] < static_cast<double>(least_height)) continue;
        for (const double corner : group.mean) table.push_back(as_digits_stores(corner));
        table.push_back(as_digits_stores(std::log(static_cast<double>(group.members))));
      }
      table.resize(static_cast<std::size_t>((image + 1) * rows * 5));
    }
    write_reals(table, out[static_cast<std::size_t>(label)]);
  }
}

FERRULE_DEFINE_OP(ClusterBoxes)

}  // namespace ferrule
