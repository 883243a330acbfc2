// NonMaxSuppression and PaddedNms.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/define_op.hpp"
#include "ops/select.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

/// The low corner, then the high one.
using Corners = std::array<float, 4>;

std::vector<Corners> read_boxes(const Tensor& tensor, bool centred) {
  const Tensor floats = tensor.as(DType::f32);
  const std::span<const float> x = floats.values<const float>();
  std::vector<Corners> boxes;
  for (std::size_t i = 0; i < x.size(); i += 4) {
    Corners box{x[i], x[i + 1], x[i + 2], x[i + 3]};
    if (centred) box = {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
    boxes.push_back(
        {std::min(box[0], box[2]), std::min(box[1], box[3]), std::max(box[0], box[2]), std::max(box[1], box[3])});
  }
  return boxes;
}

float overlap(const Corners& a, const Corners& b) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (height <= 0 || width <= 0) return 0;
  const float shared = height * width;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

/// The boxes kept so far, listed under each strip of the first axis that they touch, so that a box meets only its
/// neighbours. Exporters move each class's boxes apart and suppress tens of thousands at once.
class KeptBoxes {
 public:
  KeptBoxes(const Corners* boxes, const Integers& candidates, float most_overlap) : most_overlap_(most_overlap) {
    double high = -HUGE_VAL;
    double heights = 0;
    for (const std::int64_t box : candidates) {
      low_ = std::min<double>(low_, boxes[box][0]);
      high = std::max<double>(high, boxes[box][2]);
      heights += double{boxes[box][2]} - boxes[box][0];
    }
    // Under a negative threshold, boxes that lie apart suppress each other too.
    if (most_overlap < 0 || !std::isfinite(heights) || heights == 0) return;
    const auto count = static_cast<double>(candidates.size());
    strip_ = std::max(heights, high - low_) / count;
    strips_.resize(static_cast<std::size_t>((high - low_) / strip_) + 1);
  }

  /// False if a kept box suppresses it.
  bool try_keep(const Corners& box) {
    const auto touched = std::span(strips_).first(strip_of(box[2]) + 1).subspan(strip_of(box[0]));
    const auto suppresses = [&](const Corners& other) { return overlap(box, other) > most_overlap_; };
    if (std::ranges::any_of(touched, [&](const auto& strip) { return std::ranges::any_of(strip, suppresses); }))
      return false;
    for (std::vector<Corners>& strip : touched) strip.push_back(box);
    return true;
  }

 private:
  std::size_t strip_of(double place) const {
    return strips_.size() == 1 ? 0 : static_cast<std::size_t>((place - low_) / strip_);
  }

  float most_overlap_;
  double low_ = HUGE_VAL;
  double strip_ = 1;
  std::vector<std::vector<Corners>> strips_{1};
};

/// The boxes that one class keeps, best first.
Integers suppress(const Corners* boxes, std::span<const float> scores, std::int64_t most, float most_overlap,
                  float least_score) {
  Integers candidates;
  for (std::int64_t box = 0; box < std::ssize(scores); ++box) {
    if (scores[box] > least_score) candidates.push_back(box);
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](std::int64_t a, std::int64_t b) { return scores[a] > scores[b]; });
  KeptBoxes rivals(boxes, candidates, most_overlap);
  Integers kept;
  for (const std::int64_t box : candidates) {
    if (std::ssize(kept) >= most) break;
    if (rivals.try_keep(boxes[box])) kept.push_back(box);
  }
  return kept;
}

void expect_boxes_and_scores(const Facts& in) {
  in.expect_float(0, "boxes");
  in.expect_float(1, "scores");
  in.expect_rank(0, 3, "boxes");
  in.expect_rank(1, 3, "scores");
  if (!in.shape(0).has_rank() || !in.shape(1).has_rank()) return;
  expect_same_extent(in.shape(0)[0], in.shape(1)[0], "batch sizes of the boxes and the scores");
  expect_same_extent(in.shape(0)[1], in.shape(1)[2], "numbers of boxes and of scores");
  expect_same_extent(in.shape(0)[2], 4, "number of coordinates of a box and the number required");
}

}  // namespace

void NonMaxSuppression::fields(Fields& field) { field("centred", centred); }

Types NonMaxSuppression::infer(const Facts& in) const {
  expect_at_most_inputs(in, 5);
  expect_boxes_and_scores(in);
  in.expect_integer(2, "most boxes to keep");
  for (std::size_t i = 2; i < in.size(); ++i) {
    if (in.has(i)) expect_same_extent(in.shape(i).count(), 1, "number of values in a threshold and the number allowed");
  }
  return {{DType::i64, {unknown_extent, 3}}};
}

void NonMaxSuppression::evaluate(const Arguments& in, Results out) const {
  const std::vector<Corners> boxes = read_boxes(in[0], centred);
  const Tensor all_scores = in[1].as(DType::f32);
  const std::int64_t most = read_integers(in[2])[0];
  const auto most_overlap = static_cast<float>(in[3] ? read_reals(in[3])[0] : 0);
  const auto least_score = static_cast<float>(in[4] ? read_reals(in[4])[0] : -HUGE_VAL);
  const std::int64_t classes = in[1].shape()[1];
  const std::int64_t count = in[1].shape()[2];
  Integers rows;
  for (std::int64_t list = 0; list * count < all_scores.count(); ++list) {
    const auto scores = all_scores.values<const float>().subspan(list * count, count);
    for (const std::int64_t box : suppress(&boxes[list / classes * count], scores, most, most_overlap, least_score))
      rows.insert(rows.end(), {list / classes, list % classes, box});
  }
  out[0] = integer_tensor(rows).reshaped({std::ssize(rows) / 3, 3});
}

FERRULE_DEFINE_OP(NonMaxSuppression)

void PaddedNms::fields(Fields& field) {
  field("rows", rows);
  field("iou_threshold", iou_threshold);
  field("score_threshold", score_threshold);
}

Types PaddedNms::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  expect_boxes_and_scores(in);
  const Shape scores = in.shape(1).has_rank() ? in.shape(1) : Shape::filled(3, unknown_extent);
  if (rows < 0 || std::max(rows, scores[2]) > INT32_MAX || std::isnan(iou_threshold) || std::isnan(score_threshold)) {
    fail(ErrorCode::invalid_model,
         join("a suppression keeps ", rows, " of ", scores[2], " boxes, with the thresholds ", iou_threshold, " and ",
              score_threshold),
         "the counts must be from 0 to 2147483647, and the thresholds numbers");
  }
  return {{DType::i32, {scores[0], scores[1], rows}}};
}

void PaddedNms::evaluate(const Arguments& in, Results out) const {
  const std::vector<Corners> boxes = read_boxes(in[0], false);
  const Tensor scores = in[1].as(DType::f32);
  const std::int64_t count = scores.shape()[2];
  Integers table;
  for (std::int64_t list = 0; list * rows < out[0].count(); ++list) {
    const Integers kept = suppress(boxes.data() + list / scores.shape()[1] * count,
                                   scores.values<const float>().subspan(list * count, count), rows,
                                   static_cast<float>(iou_threshold), static_cast<float>(score_threshold));
    table.insert(table.end(), kept.begin(), kept.end());
    table.resize((list + 1) * rows, -1);
  }
  write_integers(table, out[0]);
}

FERRULE_DEFINE_OP(PaddedNms)

}  // namespace ferrule
