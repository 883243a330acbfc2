// What a head gives for each object beside its box: masks and key points.
#pragma once

#include "vision/head.hpp"

namespace ferrule::vision {

/// An output with a row of fields for each candidate. Its last two axes are the rows and the fields, in either order.
struct Table {
  TensorInfo output;
  bool is_transposed = false;

  std::int64_t rows() const { return output.type.shape[is_transposed ? -1 : -2]; }
  std::int64_t fields() const { return output.type.shape[is_transposed ? -2 : -1]; }
};

/// A Table in one run's outputs.
class TableValues {
 public:
  TableValues(const Outputs& outputs, const Table& table)
      : tensor_(outputs.reals(table.output, table.is_transposed ? -2 : -1)),
        values_(tensor_.values<const float>().data()),
        rows_(tensor_.count() / table.fields()),
        row_step_(table.is_transposed ? 1 : table.fields()),
        field_step_(table.is_transposed ? rows_ : 1) {}

  std::int64_t rows() const { return rows_; }
  const float& at(std::int64_t row, std::int64_t field) const { return values_[row * row_step_ + field * field_step_]; }
  std::array<float, 4> box(std::int64_t row) const { return {at(row, 0), at(row, 1), at(row, 2), at(row, 3)}; }

 private:
  Tensor tensor_;
  const float* values_;
  std::int64_t rows_;
  std::int64_t row_step_;
  std::int64_t field_step_;
};

/// Each mask is a sum of the prototypes, with the last fields of the candidate's row as weights, cut to its box.
Completion prototype_masks(const Table& table, const TensorInfo& prototypes, bool channels_last);
/// The last fields of a row are `points` key points, each with x, y and, if it has 3 `fields`, a score.
Completion table_keypoints(const Table& table, std::int64_t points, std::int64_t fields);
/// A plane of probabilities for each candidate, which covers the input if it has its size, and else the box.
Completion plane_masks(const TensorInfo& planes);
/// [candidates, points, 3], whose third column gives way to `scores` if there are any.
Completion listed_keypoints(const TensorInfo& points, const std::optional<TensorInfo>& scores);

/// From the input's pixels to the image's, and within it.
float image_x(const Outputs& outputs, double x);
float image_y(const Outputs& outputs, double y);

}  // namespace ferrule::vision
