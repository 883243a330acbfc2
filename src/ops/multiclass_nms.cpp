#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/detection.hpp"

namespace ferrule {
namespace {

using Box = MulticlassNms::Box;

struct Pair {
  float score = 0;
  std::int64_t label = 0;
  Box box{};
};

bool reached(std::int64_t count, std::int64_t limit) { return limit != MulticlassNms::no_limit && count >= limit; }

bool exceeds(const MulticlassNms& nms, float value, float threshold) {
  return nms.inclusive ? value >= threshold : value > threshold;
}

/// One image's pairs, in the order of the walk.
std::vector<Pair> sorted_pairs(const MulticlassNms& nms, const Tensor& boxes, const Tensor& scores,
                               std::int64_t image) {
  const std::int64_t count = scores.shape()[1];
  const std::int64_t classes = scores.shape()[2];
  const std::int64_t variants = boxes.shape()[2];
  const float* const all_scores = scores.values<float>().data();
  const float* const all_boxes = boxes.values<float>().data();
  std::vector<Pair> pairs;
  for (std::int64_t label = 0; label < classes && count > 0; ++label) {
    for (std::int64_t index = image * count; index < (image + 1) * count; ++index) {
      Pair pair{.score = all_scores[index * classes + label], .label = label};
      if (label == nms.background_class || !exceeds(nms, pair.score, static_cast<float>(nms.score_threshold))) continue;
      std::copy_n(all_boxes + (index * variants + (variants == 1 ? 0 : label)) * 4, 4, pair.box.begin());
      if (nms.clip == MulticlassNms::Clip::before) {
        pair.box = nms.clipped(pair.box);
        if (!MulticlassNms::has_area(pair.box)) continue;
      }
      pairs.push_back(pair);
    }
  }
  std::ranges::stable_sort(pairs, [](const Pair& a, const Pair& b) { return a.score > b.score; });
  if (reached(std::ssize(pairs), nms.candidates)) pairs.resize(static_cast<std::size_t>(nms.candidates));
  return pairs;
}

std::vector<Pair> suppress(const MulticlassNms& nms, const std::vector<Pair>& pairs, std::int64_t classes,
                           std::int64_t rows) {
  struct Tally {
    std::int64_t seen = 0;
    std::int64_t kept = 0;
    float threshold = 0;
    std::vector<Box> boxes;
  };
  if (pairs.empty()) return {};
  std::vector<Tally> tallies(static_cast<std::size_t>(classes), {.threshold = static_cast<float>(nms.iou_threshold)});
  std::vector<Pair> written;
  for (Pair pair : pairs) {
    if (std::ssize(written) == rows) break;
    Tally& tally = tallies[static_cast<std::size_t>(pair.label)];
    if (reached(tally.seen++, nms.candidates_per_class) || reached(tally.kept, nms.kept_per_class)) continue;
    std::vector<Box>& rivals = nms.class_agnostic ? tallies[0].boxes : tally.boxes;
    const Box box = nms.ordered(pair.box);
    const auto overlaps = [&](const Box& rival) { return exceeds(nms, nms.iou(box, rival), tally.threshold); };
    if (std::ranges::any_of(rivals, overlaps)) continue;
    rivals.push_back(box);
    ++tally.kept;
    if (tally.threshold > 0.5F) tally.threshold *= static_cast<float>(nms.eta);
    if (nms.clip != MulticlassNms::Clip::never) pair.box = nms.clipped(pair.box);
    if (nms.clip != MulticlassNms::Clip::after || MulticlassNms::has_area(pair.box)) written.push_back(pair);
  }
  return written;
}

void check_attributes(const MulticlassNms& nms) {
  constexpr std::int64_t largest = std::numeric_limits<std::int32_t>::max();
  for (const std::int64_t number : {nms.rows, nms.candidates, nms.candidates_per_class, nms.kept_per_class,
                                    nms.background_class, nms.padding_class}) {
    if (number < -1 || number > largest) {
      fail(ErrorCode::invalid_model, join("a limit or a class of the suppression is ", number),
           "use a number from 0 to 2147483647, or -1 for none");
    }
  }
  if (std::isnan(nms.score_threshold) || std::isnan(nms.iou_threshold) || !(nms.eta > 0 && nms.eta <= 1)) {
    fail(ErrorCode::invalid_model,
         join("the score threshold is ", nms.score_threshold, ", the IoU threshold ", nms.iou_threshold, " and eta ",
              nms.eta),
         "the thresholds must be numbers, and eta above 0 and at most 1");
  }
  if (nms.window.size() != 4 || !(nms.window[0] <= nms.window[2] && nms.window[1] <= nms.window[3])) {
    fail(ErrorCode::invalid_model, "the clipping window is not a box", "give its lower corner, then its upper one");
  }
}

std::int64_t output_rows(const MulticlassNms& nms, std::int64_t boxes, std::int64_t classes) {
  if (nms.rows != MulticlassNms::no_limit) {
    if (!nms.pad_per_class || nms.kept_per_class == MulticlassNms::no_limit) return nms.rows;
    return is_known(classes) ? std::min(nms.rows, checked_product(nms.kept_per_class, classes)) : unknown_extent;
  }
  if (!is_known(boxes) || !is_known(classes)) return unknown_extent;
  for (const std::int64_t limit : {nms.candidates_per_class, nms.kept_per_class}) {
    if (reached(boxes, limit)) boxes = limit;
  }
  const bool has_background = nms.background_class >= 0 && nms.background_class < classes;
  const std::int64_t most = checked_product(boxes, classes - (has_background ? 1 : 0));
  return reached(most, nms.candidates) ? nms.candidates : most;
}

}  // namespace

Box MulticlassNms::clipped(const Box& box) const {
  Box result;
  for (std::size_t i = 0; i < 4; ++i) {
    result[i] = std::clamp(box[i], static_cast<float>(window[i % 2]), static_cast<float>(window[2 + i % 2]));
  }
  return result;
}

Box MulticlassNms::ordered(const Box& box) const {
  if (!order_corners) return box;
  return {std::min(box[0], box[2]), std::min(box[1], box[3]), std::max(box[2], box[0]), std::max(box[3], box[1])};
}

float MulticlassNms::iou(const Box& a, const Box& b) const {
  const float margin = pixels == Pixels::areas_and_overlap ? 1 : 0;
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]) + margin;
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]) + margin;
  if (!(width > 0 && height > 0)) return 0;
  const float extra = pixels == Pixels::nowhere ? 0 : 1;
  const auto area = [&](const Box& box) { return (box[2] - box[0] + extra) * (box[3] - box[1] + extra); };
  const float shared = width * height;
  return shared / (area(a) + area(b) - shared);
}

void MulticlassNms::fields(Fields& field) {
  field("rows", rows);
  field("pad_per_class", pad_per_class);
  field("candidates", candidates);
  field("candidates_per_class", candidates_per_class);
  field("kept_per_class", kept_per_class);
  field("score_threshold", score_threshold);
  field("iou_threshold", iou_threshold);
  field("inclusive", inclusive);
  field("eta", eta);
  field("background_class", background_class);
  field("padding_class", padding_class);
  field("class_agnostic", class_agnostic);
  field("order_corners", order_corners);
  field("pixels", pixels, {"nowhere", "areas", "areas_and_overlap"});
  field("clip", clip, {"never", "output", "before", "after"});
  field("window", window);
}

Types MulticlassNms::infer(const Facts& in) const {
  check_attributes(*this);
  in.expect_float(0, "boxes");
  in.expect_float(1, "scores");
  in.expect_rank(0, 4, "boxes");
  in.expect_rank(1, 3, "scores");
  const Shape boxes = in.shape(0).has_rank() ? in.shape(0) : Shape::filled(4, unknown_extent);
  const Shape scores = in.shape(1).has_rank() ? in.shape(1) : Shape::filled(3, unknown_extent);
  if (!may_equal(boxes[0], scores[0]) || !may_equal(boxes[1], scores[1]) || !may_equal(boxes[3], 4) ||
      !(boxes[2] == 1 || may_equal(boxes[2], scores[2]))) {
    fail(ErrorCode::invalid_shape, join("the boxes ", boxes, " do not go with the scores ", scores),
         "boxes are [images, boxes, 1 or classes, 4] and scores [images, boxes, classes]; check the number of classes");
  }
  const std::int64_t images = merge_extents(boxes[0], scores[0]);
  const std::int64_t count = merge_extents(boxes[1], scores[1]);
  if (extent_product(count, scores[2]) > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::limit_exceeded, join("the scores ", scores, " hold more than 2^31 values for one image"),
         "use a smaller input");
  }
  const std::int64_t height = output_rows(*this, count, scores[2]);
  return {{in.dtype(0), {images, height, 4}},
          {in.dtype(1), {images, height}},
          {DType::i32, {images, height}},
          {DType::i32, {images}}};
}

void MulticlassNms::evaluate(const Arguments& in, Results out) const {
  const Tensor boxes = in[0].as(DType::f32);
  const Tensor scores = in[1].as(DType::f32);
  const std::int64_t height = out[1].shape()[1];
  Reals corners;
  Reals best;
  Integers labels;
  Integers counts;
  for (std::int64_t image = 0; image < scores.shape()[0]; ++image) {
    std::vector<Pair> found = suppress(*this, sorted_pairs(*this, boxes, scores, image), scores.shape()[2], height);
    counts.push_back(std::ssize(found));
    found.resize(static_cast<std::size_t>(height), {.label = padding_class});
    for (const Pair& pair : found) {
      corners.insert(corners.end(), pair.box.begin(), pair.box.end());
      best.push_back(pair.score);
      labels.push_back(pair.label);
    }
  }
  write_reals(corners, out[0]);
  write_reals(best, out[1]);
  write_integers(labels, out[2]);
  write_integers(counts, out[3]);
}

FERRULE_DEFINE_OP(MulticlassNms)

}  // namespace ferrule
