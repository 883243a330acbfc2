// Reading and writing elements at indices that come from data. A negative index counts from the end; one out of
// range is an error.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// Inputs: data, and indices of the same rank. Each index replaces its own position along `axis`.
struct GatherElements {
  static constexpr std::string_view name = "GatherElements";
  std::int64_t axis = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and indices whose last axis holds positions along the axes of the data that follow the
/// `batch_axes` the two share.
struct GatherND {
  static constexpr std::string_view name = "GatherND";
  std::int64_t batch_axes = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// How an update meets what is there. With `replace` the last one wins; `mean` counts the original too, and
/// rounds integers down.
enum class ScatterMode : std::uint8_t { replace, add, multiply, max, min, mean };

/// Inputs: data, indices and updates. The result is the data, updated where GatherElements would read.
struct ScatterElements {
  static constexpr std::string_view name = "ScatterElements";
  std::int64_t axis = 0;
  ScatterMode mode = ScatterMode::replace;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, indices and updates. The result is the data, updated where GatherND would read.
struct ScatterND {
  static constexpr std::string_view name = "ScatterND";
  ScatterMode mode = ScatterMode::replace;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
