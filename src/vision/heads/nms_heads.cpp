// Heads whose graphs have chosen their boxes already.
#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/heads/instances.hpp"

namespace ferrule::vision {
namespace {

Preprocessing ssd_preprocessing(const Evidence& evidence) {
  const Preprocessing centred{.mean = "127.5", .scale = "1/127.5"};
  if (evidence.info.source.find("Caffe") == std::string::npos) return centred;
  // A prototxt does not say. MobileNets name their depthwise layers thus, and are trained on centred values.
  const std::vector<StepInfo> steps = evidence.engine.plan().steps;
  if (std::ranges::any_of(steps, [](const StepInfo& step) { return step.name.find("/dw") != std::string::npos; })) {
    return {.channels = "bgr", .mean = centred.mean, .scale = centred.scale};
  }
  return {.channels = "bgr", .mean = "104,117,123"};
}

/// The outputs of a graph that ends in NMS. With five columns, `boxes` holds the scores too.
struct NmsOutputs {
  TensorInfo boxes;
  std::optional<TensorInfo> scores;
  TensorInfo classes;
  std::optional<TensorInfo> count;
  std::optional<TensorInfo> masks;
  std::optional<TensorInfo> keypoints;
  std::optional<TensorInfo> keypoint_scores;
};

/// Finds what Mask R-CNN and Keypoint R-CNN add for each box. Where a size depends on the data, it is unknown.
void match_instances(const std::vector<TensorInfo>& outputs, NmsOutputs& match) {
  const Shape& boxes = match.boxes.type.shape;
  const int leading = boxes.rank() - 1;
  std::vector<TensorInfo> vectors;
  for (const TensorInfo& output : outputs) {
    const Shape& shape = output.type.shape;
    if (output.name == match.boxes.name || !is_float(output.type.dtype) || shape.rank() <= leading) continue;
    const auto agree = [](std::int64_t a, std::int64_t b) { return a == b || a < 0 || b < 0; };
    if (!std::equal(boxes.begin(), boxes.end() - 1, shape.begin(), agree)) continue;
    const int own = shape.rank() - leading;
    if (own == 1) {
      vectors.push_back(output);
    } else if (own == 2 && (shape[-1] == 3 || (shape[-1] < 0 && name_has(output, "keypoints")))) {
      match.keypoints = output;
    } else if ((own == 3 && shape[leading] <= 1) || (own == 2 && name_has(output, "masks"))) {
      match.masks = output;
    }
  }
  if (match.keypoints && vectors.size() == 1) match.keypoint_scores = vectors[0];
}

std::optional<NmsOutputs> match_nms(const std::vector<TensorInfo>& outputs, const TensorInfo& boxes) {
  const Shape& shape = boxes.type.shape;
  if (!is_float(boxes.type.dtype) || shape.rank() < 2 || shape.rank() > 3 || shape[-1] < 4 || shape[-1] > 5) return {};
  NmsOutputs match{.boxes = boxes};
  std::vector<TensorInfo> columns;
  for (const TensorInfo& output : outputs) {
    const Shape& other = output.type.shape;
    const bool is_count = other.count() == 1 && (shape[-2] != 1 || name_has(output, "num"));
    if (is_count) {
      match.count = output;
    } else if (std::equal(other.begin(), other.end(), shape.begin(), shape.end() - 1) && !name_has(output, "indices")) {
      columns.push_back(output);
    }
  }
  if (std::ssize(columns) != 6 - shape[-1]) return {};
  // With nothing else to go by, scores come before classes, as they do from every NMS operator.
  const TensorInfo& first = columns.front();
  const bool classes_first = !is_float(first.type.dtype) || name_has(columns.back(), "score") ||
                             (!name_has(first, "score") && (name_has(first, "class") || name_has(first, "label")));
  match.classes = classes_first ? first : columns.back();
  if (columns.size() == 2) match.scores = classes_first ? columns.back() : first;
  match_instances(outputs, match);
  return match;
}

Candidates decode_nms(const Outputs& outputs, const NmsOutputs& names, bool y_first) {
  const Tensor boxes = outputs.reals(names.boxes, -1);
  const Tensor classes = outputs.reals(names.classes);
  const Tensor scores = names.scores ? outputs.reals(*names.scores) : classes;
  const std::int64_t width = names.boxes.type.shape[-1];
  const std::int64_t rows = std::min({boxes.count() / width, classes.count(), scores.count()});
  const Reals count = names.count ? read_reals(outputs.reals(*names.count)) : Reals{};
  if (!count.empty()) outputs.class_number(static_cast<float>(count[0]));
  Candidates found;
  for (std::int64_t i = 0; i < rows && (count.empty() || static_cast<double>(i) < count[0]); ++i) {
    const float* row = &boxes.values<const float>()[i * width];
    const float score = names.scores ? scores.values<const float>()[i] : row[4];
    const std::array swapped = {row[1], row[0], row[3], row[2]};
    if (!outputs.passes(score)) continue;
    const int class_id = outputs.class_number(classes.values<const float>()[i]);
    found.push_back(from_corners(y_first ? swapped.data() : row, score, class_id, i));
  }
  if (are_in_fractions(found)) scale_fractions(found, outputs);
  check_corners(found, outputs);
  return found;
}

/// Reads a table with a detection in each row.
struct Rows {
  TensorInfo table;
  int corners = 0;
  int score = 0;
  /// With no such column, every row is of `fixed_class`.
  int class_id = -1;
  int fixed_class = 0;
  bool in_fractions = false;
  /// Whether rows below the threshold must have a class number too. YOLO-NAS's score lies where YOLOv7's class does.
  bool checks_every_class = false;
  float most_score = 1 + fragments::score_slack;

  Candidates operator()(const Outputs& outputs) const {
    const Tensor rows = outputs.reals(table, -1);
    const std::int64_t width = table.type.shape[-1];
    Candidates found;
    for (std::int64_t i = 0; i + width <= rows.count(); i += width) {
      const float* row = &rows.values<const float>()[i];
      if (checks_every_class) outputs.class_number(row[class_id]);
      if (!outputs.passes(row[score], most_score)) continue;
      const int number = class_id < 0 ? fixed_class : outputs.class_number(row[class_id]);
      found.push_back(from_corners(row + corners, row[score], number, i / width));
    }
    if (in_fractions) scale_fractions(found, outputs);
    check_corners(found, outputs);
    return found;
  }
};

/// Each covered cell proposes corners, in pixels from its own.
Candidates decode_coverage(const Outputs& outputs, const TensorInfo& coverage_name, const TensorInfo& offsets_name) {
  const Tensor coverage = outputs.reals(coverage_name);
  const Tensor offsets = outputs.reals(offsets_name);
  const std::int64_t height = coverage.shape()[2];
  const std::int64_t width = coverage.shape()[3];
  const std::int64_t cells = height * width;
  if (offsets.count() != 4 * cells) {
    fail(ErrorCode::invalid_shape, join("the coverage is ", coverage.shape(), " but the boxes are ", offsets.shape()),
         "pass the outputs for one image");
  }
  const auto scores = coverage.values<const float>();
  Candidates found;
  for (std::int64_t i = 0; i < coverage.count(); ++i) {
    if (!outputs.passes(scores[i])) continue;
    const std::int64_t cell = i % cells;
    const std::int64_t class_id = i / cells;
    const std::array origin = {cell % width * (outputs.placement.width / width),
                               cell / width * (outputs.placement.height / height)};
    std::array<float, 4> corners{};
    for (int k = 0; k < 4; ++k) {
      corners[k] = offsets.values<const float>()[k * cells + cell] + static_cast<float>(origin[k % 2]);
    }
    found.push_back(from_corners(corners.data(), scores[i], static_cast<int>(class_id), i));
  }
  return found;
}

std::optional<Head> unclustered_detectnet_head(const Evidence& evidence) {
  const auto find = [&](std::string_view word) {
    return std::ranges::find_if(evidence.outputs, [&](const TensorInfo& output) {
      return output.type.shape.rank() == 4 && name_has(output, word);
    });
  };
  const auto coverage = find("cov");
  const auto offsets = find("bbox");
  if (coverage == evidence.outputs.end() || offsets == evidence.outputs.end() || offsets->type.shape[1] != 4) return {};
  return Head{.name = "DetectNet without its clustering",
              .decode = [a = *coverage, b = *offsets](const Outputs& run) { return decode_coverage(run, a, b); },
              .preprocessing = {.channels = "bgr"},
              .needs_suppression = true};
}

/// An R-CNN resizes inside its graph, so it takes the image at its own size.
void add_instances(const NmsOutputs& names, Head& head) {
  if (names.masks) head.completions.push_back(plane_masks(*names.masks));
  if (names.keypoints) head.completions.push_back(listed_keypoints(*names.keypoints, names.keypoint_scores));
  if (head.completions.empty()) return;
  head.name = names.masks ? "Mask R-CNN" : "Keypoint R-CNN";
  if (names.boxes.type.shape.rank() == 2) head.usual_side = 0;
}

}  // namespace

std::optional<Head> ssd_head(const Evidence& evidence) {
  for (const TensorInfo& output : evidence.outputs) {
    const Shape& shape = output.type.shape;
    if (shape.rank() != 4 || shape[1] != 1 || shape[3] != 7) continue;
    return Head{.name = "SSD",
                .decode = Rows{.table = output, .corners = 3, .score = 2, .class_id = 1, .in_fractions = true},
                .preprocessing = ssd_preprocessing(evidence),
                .usual_side = 300};
  }
  return {};
}

std::optional<Head> nms_head(const Evidence& evidence) {
  const bool y_first = evidence.options.y_first.value_or(evidence.channels_last);
  for (const TensorInfo& output : evidence.outputs) {
    const std::optional<NmsOutputs> names = match_nms(evidence.outputs, output);
    if (!names) continue;
    // TensorFlow's Object Detection API resizes and scales inside the graph.
    const bool is_whole = evidence.channels_last && output.name.starts_with("detection_boxes");
    Head head{.name = is_whole ? "TensorFlow Object Detection" : "NMS",
              .decode = [names = *names, y_first](const Outputs& run) { return decode_nms(run, names, y_first); },
              .preprocessing = {.scale = is_whole ? "" : "1/255"},
              .usual_side = is_whole ? 0 : 416};
    add_instances(*names, head);
    return head;
  }
  // YOLOv7's exporter gathers what ONNX's NonMaxSuppression keeps into rows of image, corners, class and score.
  const Shape& shape = evidence.outputs[0].type.shape;
  if (evidence.outputs.size() != 1 || shape.rank() != 2 || shape[0] >= 0 || shape[1] != 7) return {};
  return Head{
      .name = "YOLOv7 with NMS",
      .decode = Rows{.table = evidence.outputs[0], .corners = 1, .score = 6, .class_id = 5, .checks_every_class = true},
      .preprocessing = {.resize = "letterbox", .scale = "1/255"},
      .threshold = 0.25F,
      .usual_side = 640};
}

std::optional<Head> detectnet_head(const Evidence& evidence) {
  std::vector<Rows> lists;
  for (const TensorInfo& output : evidence.outputs) {
    if (output.type.shape != Shape{1, 50, 5}) continue;
    lists.push_back({.table = output, .score = 4, .fixed_class = static_cast<int>(lists.size()), .most_score = 20});
  }
  if (lists.empty()) return unclustered_detectnet_head(evidence);
  const auto decode = [lists](const Outputs& run) {
    Candidates found;
    for (const Rows& list : lists) std::ranges::copy(list(run), std::back_inserter(found));
    return found;
  };
  // Its score is the logarithm of a cluster's size, and the graph has applied its own thresholds.
  return Head{.name = "DetectNet", .decode = decode, .preprocessing = {.channels = "bgr"}, .threshold = 0};
}

}  // namespace ferrule::vision
