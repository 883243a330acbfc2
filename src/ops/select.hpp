// Operators that pick elements by their values. Among equals, the lower index comes first.
#pragma once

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

/// The int64 indices [rank, count] of the elements that are not zero, in row-major order.
struct NonZero {
  static constexpr std::string_view name = "NonZero";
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
