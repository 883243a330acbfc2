// Operators whose result is the input seen through other strides. A plan runs no kernel for them.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// Axis i of the result is axis `order[i]` of the input.
struct Transpose {
  static constexpr std::string_view name = "Transpose";
  Integers order;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and a shape to broadcast it with.
struct Expand {
  static constexpr std::string_view name = "Expand";
  static constexpr std::uint32_t shape_inputs = 0b10;

  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, starts, ends, and optionally axes and steps. Bounds are read and clamped as in Python.
struct Slice {
  static constexpr std::string_view name = "Slice";
  static constexpr std::uint32_t shape_inputs = 0b11110;

  struct Range {
    std::int64_t start = 0;
    std::int64_t count = 0;
    std::int64_t step = 1;
  };
  /// One range for every axis of `input`. `axes` and `steps` may be empty.
  static std::vector<Range> ranges(const Shape& input, const Integers& starts, const Integers& ends,
                                   const Integers& axes, const Integers& steps);

  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and optionally the parts' extents, of which one may be -1. Without them the parts are equal,
/// except that the last may be shorter.
struct Split {
  static constexpr std::string_view name = "Split";
  static constexpr std::uint32_t shape_inputs = 0b10;
  static constexpr bool accepts_unranked = true;
  std::int64_t axis = 0;
  std::int64_t parts = 2;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
