// What a head gives for each object beside its box: masks and key points.
#pragma once

#include <algorithm>

#include "vision/fragments/masks.hpp"
#include "vision/heads/head.hpp"

namespace ferrule::vision {

/// An output with a row of fields for each candidate. Its last two axes are the rows and the fields, in either order.
struct Table {
  TensorInfo output;
  bool is_transposed = false;

  std::int64_t rows() const { return output.type.shape[is_transposed ? -1 : -2]; }
  std::int64_t fields() const { return output.type.shape[is_transposed ? -2 : -1]; }
  /// What BoxSelector gives in its place: float32[1, boxes, fields], with the corners, the score, the class, and then
  /// the fields that follow the classes.
  std::string kept_name() const { return output.name + " (kept)"; }
};

/// A Table in one run's outputs, or its kept rows.
class TableValues {
 public:
  TableValues(const Outputs& outputs, const Table& table);

  std::int64_t rows() const { return rows_; }
  std::int64_t fields() const { return fields_; }
  const float& at(std::int64_t row, std::int64_t field) const { return values_[row * row_step_ + field * field_step_]; }
  std::array<float, 4> box(std::int64_t row) const { return {at(row, 0), at(row, 1), at(row, 2), at(row, 3)}; }

 private:
  Tensor tensor_;
  const float* values_;
  std::int64_t rows_;
  std::int64_t fields_;
  std::int64_t row_step_;
  std::int64_t field_step_;
};

using fragments::Sample;

/// For a plane of `size` that covers the input: one for each column of the image, and then one for each row.
std::vector<Sample> samples_over_input(const Outputs& outputs, Size size);

class GpuMasks;

/// Each mask is a sum of the prototypes, with the last fields of the candidate's row as weights, cut to its box.
struct PrototypeMasks {
  Table table;
  TensorInfo prototypes;
  bool channels_last = false;
  /// With this, the prototypes may be on the GPU.
  std::shared_ptr<const GpuMasks> on_gpu;

  void operator()(const Outputs& outputs, std::span<const Candidate> boxes, std::span<Detection> found) const;
};

/// The last fields of a row are `points` key points, each with x, y and, if it has 3 `fields`, a score.
Completion table_keypoints(const Table& table, std::int64_t points, std::int64_t fields);
/// A plane of probabilities for each candidate, which covers the input if it has its size, and else the box.
Completion plane_masks(const TensorInfo& planes);
/// [candidates, points, 3], whose third column gives way to `scores` if there are any.
Completion listed_keypoints(const TensorInfo& points, const std::optional<TensorInfo>& scores);

/// From the input's pixels to the image's, and within it.
inline float image_x(const Outputs& outputs, double x) {
  const double moved = (x - outputs.placement.offset_x) / outputs.placement.scale_x;
  return static_cast<float>(std::clamp(moved, 0.0, static_cast<double>(outputs.image.width)));
}
inline float image_y(const Outputs& outputs, double y) {
  const double moved = (y - outputs.placement.offset_y) / outputs.placement.scale_y;
  return static_cast<float>(std::clamp(moved, 0.0, static_cast<double>(outputs.image.height)));
}

}  // namespace ferrule::vision
