// From a row of a YOLO's table to a box, and which boxes yield to which.
#pragma once

#include "vision/fragments/host_device.hpp"

namespace ferrule {
namespace fragments {

struct Box {
  float left, top, right, bottom;
};

struct CentredBox {
  float x, y, width, height;

  HOST_DEVICE Box corners() const { return Box{x - width / 2, y - height / 2, x + width / 2, y + height / 2}; }
};

HOST_DEVICE bool is_finite(const Box& box, float angle) {
  return is_finite(box.left + box.top + box.right + box.bottom + angle);
}
/// No box worth having is less than two pixels from the corner, so such boxes are in fractions of the input.
HOST_DEVICE bool is_in_fractions(const Box& box) { return box.right < 2 && box.bottom < 2; }

/// Quantisation and FP16 can take a probability this far out of its range.
constexpr float score_slack = 0.01F;
HOST_DEVICE bool is_probability(float score) { return score >= -score_slack && score <= 1 + score_slack; }
/// False for the zeros and negative numbers of padding.
HOST_DEVICE bool passes(float score, float threshold) { return score >= threshold && score > 0; }

struct BestClass {
  float score;
  int label;
  /// The first score that is no probability, or 0.
  float fault;

  /// Of equal scores, the first class wins.
  HOST_DEVICE void offer(float other_score, int other_label) {
    const bool wins = other_score > score || (other_score == score && other_label < label);
    score = wins ? other_score : score;
    label = wins ? other_label : label;
  }
};

/// A centre and a size, perhaps an objectness, a score for each class, and any other fields, of which an angle is the
/// last. Its functions take `field`, which gives a row's fields by their number.
struct RowFormat {
  int fields, classes;
  bool has_objectness, has_angle;
  /// As YOLOX leaves them: offsets from the row's cell and logarithms of sizes, in cells.
  bool is_relative_to_cells;
  int input_height, input_width;

  HOST_DEVICE int first_score() const { return has_objectness ? 5 : 4; }

  /// What the best class's score is multiplied by.
  template <class Field>
  HOST_DEVICE float objectness(const Field& field) const {
    return has_objectness ? field(4) : 1;
  }

  /// Among every `step`th class from `first` on.
  template <class Field>
  HOST_DEVICE BestClass best_class(const Field& field, int first, int step) const {
    BestClass best = {0, 0, 0};
#ifdef __CUDACC_RTC__
#pragma unroll 10
#endif
    for (int label = first; label < classes; label += step) {
      const float score = field(first_score() + label);
      if (best.fault == 0 && !is_probability(score)) best.fault = score;
      best.offer(score, label);
    }
    return best;
  }

  template <class Field>
  HOST_DEVICE CentredBox box(const Field& field, int row) const {
    const CentredBox given = {field(0), field(1), field(2), field(3)};
    if (!is_relative_to_cells) return given;
    for (int stride = 8, cell = row;; stride *= 2) {
      const int across = (input_width + stride - 1) / stride;
      const int cells = across * ((input_height + stride - 1) / stride);
      if (cell < cells || stride == 128) {
        const int y = cell / across;
        const auto pixels = static_cast<float>(stride);
        return CentredBox{(given.x + static_cast<float>(cell % across)) * pixels,
                          (given.y + static_cast<float>(y)) * pixels, expf(given.width) * pixels,
                          expf(given.height) * pixels};
      }
      cell -= cells;
    }
  }

  template <class Field>
  HOST_DEVICE float angle(const Field& field) const {
    return has_angle ? field(fields - 1) : 0;
  }

  /// Without objectness a side is a sum of two distances, which a poor row may make negative.
  HOST_DEVICE bool has_impossible_side(const CentredBox& box) const {
    return has_objectness && lesser(box.width, box.height) < 0;
  }
};

/// A low threshold lets thousands of doubtful boxes through, of which evaluations take 300. A box with a likely score
/// is never cut. `kept` counts the better boxes that were.
HOST_DEVICE bool is_surplus(float score, int kept) { return kept >= 300 && score < 0.25F; }

/// An upright box, as suppression compares it.
struct Upright {
  Box box;
  float area;
};

HOST_DEVICE Upright upright(const Box& box) {
  return Upright{box, rounded_product(box.right - box.left, box.bottom - box.top)};
}

/// Whether their IoU is above `limit`. It has no branch, so that loops over it are vectorised.
HOST_DEVICE bool overlap(const Upright& a, const Upright& b, float limit) {
  const float width = lesser(a.box.right, b.box.right) - greater(a.box.left, b.box.left);
  const float height = lesser(a.box.bottom, b.box.bottom) - greater(a.box.top, b.box.top);
  const float common = rounded_product(width, height);
  return (int{width > 0} & int{height > 0} & int{common > limit * (a.area + b.area - common)}) != 0;
}

/// A rotated box as the Gaussian with its moments. `area` is the root of the covariance's determinant.
struct Gaussian {
  float x, y, xx, yy, xy, area;
};

HOST_DEVICE Gaussian gaussian(const Box& box, float angle) {
  const float along = (box.right - box.left) * (box.right - box.left) / 12;
  const float across = (box.bottom - box.top) * (box.bottom - box.top) / 12;
  const float cosine = cosf(angle);
  const float sine = sinf(angle);
  return Gaussian{(box.left + box.right) / 2,
                  (box.top + box.bottom) / 2,
                  along * cosine * cosine + across * sine * sine,
                  along * sine * sine + across * cosine * cosine,
                  (along - across) * cosine * sine,
                  sqrtf(along * across)};
}

/// The Bhattacharyya distance at which two Gaussians have this ProbIoU, which is 1 less their Hellinger distance.
HOST_DEVICE float distance_limit(float iou) { return static_cast<float>(-log1p(-(1.0 - iou) * (1.0 - iou))); }

/// Whether their Bhattacharyya distance is below `limit`.
HOST_DEVICE bool overlap(const Gaussian& a, const Gaussian& b, float limit) {
  const float dx = a.x - b.x;
  const float dy = a.y - b.y;
  const float xx = a.xx + b.xx;
  const float yy = a.yy + b.yy;
  const float xy = a.xy + b.xy;
  const float determinant = xx * yy - xy * xy;
  const float apart = xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy;
  if (apart >= 4 * limit * determinant) return false;
  return apart / (4 * determinant) + logf(determinant / (4 * a.area * b.area)) / 2 < limit;
}

}  // namespace fragments
}  // namespace ferrule
