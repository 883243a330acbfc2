// Operators that pick elements by their values. Among equals, the lower index comes first.
#pragma once

#include "ops/detection.hpp"
#include "ops/window.hpp"

namespace ferrule {

/// Inputs: data, and k. Outputs: the k largest or smallest along `axis`, in order, and their int64 indices.
/// NaN counts as the largest value.
struct TopK {
  static constexpr std::string_view name = "TopK";
  static constexpr std::uint32_t shape_inputs = 0b10;
  static constexpr bool accepts_unranked = true;
  std::int64_t axis = -1;
  bool largest = true;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The number of elements that are not zero, as int64 [1].
struct CountNonZero {
  static constexpr std::string_view name = "CountNonZero";
  static constexpr bool accepts_unranked = true;

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The int64 indices [rank, count] of the elements that are not zero, in row-major order. An optional second input
/// states `count`, which makes it the first so many, padded with zeros.
struct NonZero {
  static constexpr std::string_view name = "NonZero";
  static constexpr std::uint32_t shape_inputs = 0b10;
  static constexpr bool accepts_unranked = true;

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The distinct slices of its input along axis 0. It gives three int64 vectors: where each first occurs, which of
/// them each slice is, and how often each occurs.
struct Unique {
  static constexpr std::string_view name = "Unique";
  static constexpr bool accepts_unranked = true;
  /// Else they keep the order in which they first occur.
  bool sorted = true;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: boxes [N, B, 4], scores [N, C, B], the most to keep for each class, and optionally the overlap above
/// which a box is suppressed (default 0) and the score that a box must exceed. The result is int64 [count, 3], with
/// rows of image, class and box, ordered by image, class and falling score.
struct NonMaxSuppression {
  static constexpr std::string_view name = "NonMaxSuppression";
  static constexpr bool accepts_unranked = true;
  /// A box is its centre and size, else any two opposite corners.
  bool centred = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// NonMaxSuppression with a result of a fixed shape. Inputs: boxes [N, B, 4] as opposite corners, and scores
/// [N, C, B]. The result is int32 [N, C, rows]: the boxes that each class keeps, best first, and then -1.
struct PaddedNms {
  static constexpr std::string_view name = "PaddedNms";
  static constexpr bool accepts_unranked = true;
  std::int64_t rows = 0;
  double iou_threshold = 0;
  double score_threshold = 0;

  /// What finds the boxes of one class.
  MulticlassNms walk() const {
    return {.rows = rows, .score_threshold = score_threshold, .iou_threshold = iou_threshold};
  }

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// For each window of a max Pool, the int64 row-major position of its largest element within its own channel.
struct ArgMaxPool {
  static constexpr std::string_view name = "ArgMaxPool";
  static constexpr bool accepts_unranked = true;
  Integers kernel;
  Window window;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
