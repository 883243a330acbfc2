#pragma once

#include "ops/window.hpp"

namespace ferrule {

/// Pools [N, C, spatial...]. Global pooling is a Reduce.
struct Pool {
  static constexpr std::string_view name = "Pool";
  /// `average` divides by the cells inside the input; `average_padded` also counts declared padding, though not
  /// the overhang that rounding up causes.
  enum class Mode : std::uint8_t { max, average, average_padded };
  Mode mode = Mode::max;
  Integers kernel;
  Window window;

  std::vector<WindowAxis> axes(const Shape& input) const { return window.axes(input, kernel); }

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
