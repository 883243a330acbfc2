// What detectors do after their network. Box decoding is not here: it is ordinary elementwise arithmetic.
#pragma once

#include <array>

#include "graph/op.hpp"

namespace ferrule {

/// Greedy non-maximum suppression for many classes, with outputs of a fixed shape.
///
/// Inputs: boxes [N, B, 1 or C, 4] as two corners, (x, y, x, y) or (y, x, y, x); scores [N, B, C].
/// Outputs: boxes [N, M, 4]; scores [N, M]; int32 classes [N, M]; the int32 number of detections [N].
/// The best come first. Unused rows hold zeros and `padding_class`. All arithmetic is in FP32.
///
/// Each image is one walk over its (box, class) pairs, by falling score, then rising class, then rising box. Pairs
/// of the background class, those that fail the score test (as NaN does) and, under `Clip::before`, those whose
/// clipped box is empty take no part. For each of the first `candidates` others:
///
/// 1. Skip it if its class has already seen `candidates_per_class` pairs or kept `kept_per_class`.
/// 2. Skip it if it overlaps a kept box of its class (of any class if `class_agnostic`) by more than `iou_threshold`.
/// 3. Keep it, and write it to the next row unless `Clip::after` leaves it empty. Stop once M rows are written.
///
/// This equals suppressing each class apart and merging the survivors, but it seldom needs more than the best few
/// hundred pairs in order, however low the score threshold is.
struct MulticlassNms {
  static constexpr std::string_view name = "MulticlassNms";
  static constexpr bool accepts_unranked = true;
  static constexpr std::int64_t no_limit = -1;
  using Box = std::array<float, 4>;

  /// Where 1 is added to widths and heights, for coordinates that count whole pixels.
  enum class Pixels : std::uint8_t { nowhere, areas, areas_and_overlap };
  /// When boxes are clamped to `window`. `output` drops none; the others drop a box whose area is then not above 0.
  enum class Clip : std::uint8_t { never, output, before, after };

  /// M. With `no_limit` it is the most that the other limits allow.
  std::int64_t rows = 100;
  /// Lowers M to `kept_per_class` * C where that is less.
  bool pad_per_class = false;
  std::int64_t candidates = no_limit;
  std::int64_t candidates_per_class = no_limit;
  std::int64_t kept_per_class = no_limit;
  /// A pair needs a score above this.
  double score_threshold = 0;
  double iou_threshold = 0.5;
  /// Makes both tests hold at equality too.
  bool inclusive = false;
  /// After each box it keeps, a class multiplies its IoU threshold by this, for as long as that is above 0.5.
  double eta = 1;
  /// A class that is never reported, or -1.
  std::int64_t background_class = -1;
  std::int64_t padding_class = 0;
  bool class_agnostic = false;
  /// Whether a box with swapped corners is put right for the overlap test. If not, it overlaps nothing.
  bool order_corners = true;
  Pixels pixels = Pixels::nowhere;
  Clip clip = Clip::never;
  /// A box, in the boxes' own order of coordinates.
  Reals window = {0, 0, 1, 1};

  Box clipped(const Box& box) const;
  /// The box that `iou` takes.
  Box ordered(const Box& box) const;
  /// The intersection over the union; 0 unless the intersection's sides are both above 0.
  float iou(const Box& a, const Box& b) const;
  static bool has_area(const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]) > 0; }

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The same boxes around every cell of a feature map, as fractions of the image: float32 [H * W * boxes, 4], by row,
/// column and box, each as (xmin, ymin, xmax, ymax). Inputs: the map's (H, W) and the image's (H, W), as integers.
/// It depends on shapes alone, so a plan holds it as a constant.
struct AnchorGrid {
  static constexpr std::string_view name = "AnchorGrid";
  static constexpr std::uint32_t shape_inputs = 0b11;
  /// A width and a height for each box, in the image's units.
  Reals sizes;
  /// The distance between cells; 0 means the image's extent over the map's.
  double step_y = 0;
  double step_x = 0;
  /// Where in its cell a box is centred.
  double offset = 0.5;
  bool clip = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// DIGITS DetectNet's clustering. Inputs: coverage [N, C, H, W] and corner offsets [N, 4, H, W]. There is one output
/// for each of the first `classes` classes, [N, rows, 5], with rows (x1, y1, x2, y2, ln(members)) and then zeros.
///
/// Each cell with enough coverage proposes its offsets plus its own position, truncated to whole pixels. Proposals
/// are grouped as OpenCV's groupRectangles does when it is handed corners in the place of (x, y, width, height).
struct ClusterBoxes {
  static constexpr std::string_view name = "ClusterBoxes";
  static constexpr bool accepts_unranked = true;
  std::int64_t classes = 1;
  std::int64_t rows = 50;
  std::int64_t cell_width = 16;
  std::int64_t cell_height = 16;
  /// Only this many rows of cells propose boxes; -1 means all.
  std::int64_t grid_rows = -1;
  double coverage_threshold = 0.6;
  /// A group needs more members than this.
  std::int64_t group_threshold = 3;
  double epsilon = 0.02;
  std::int64_t least_height = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
