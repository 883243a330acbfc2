// Operators that change a shape and leave the elements in their order, and the one that reads a shape.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// The extents of axes [first, last) as int64. Negative bounds count from the end; both are clamped.
struct ShapeOf {
  static constexpr std::string_view name = "ShapeOf";
  static constexpr bool accepts_unranked = true;
  std::int64_t first = 0;
  std::int64_t last = Shape::max_rank;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and the new extents. One may be -1; 0 copies the input's extent unless `allow_zero`.
struct Reshape {
  static constexpr std::string_view name = "Reshape";
  static constexpr std::uint32_t shape_inputs = 0b10;
  static constexpr bool accepts_unranked = true;
  bool allow_zero = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Merges the axes [first, last) into one; an empty range inserts an axis of 1. Bounds are as for ShapeOf.
struct MergeAxes {
  static constexpr std::string_view name = "MergeAxes";
  std::int64_t first = 1;
  std::int64_t last = Shape::max_rank;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and optionally the axes to remove. Without them, every axis of extent 1 goes.
struct Squeeze {
  static constexpr std::string_view name = "Squeeze";
  static constexpr std::uint32_t shape_inputs = 0b10;

  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and the axes of the result that are new.
struct Unsqueeze {
  static constexpr std::string_view name = "Unsqueeze";
  static constexpr std::uint32_t shape_inputs = 0b10;

  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Whether `op` is a Reshape, MergeAxes, Squeeze or Unsqueeze.
bool only_reshapes(const Op& op);

}  // namespace ferrule
