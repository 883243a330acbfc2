// Operators that count or accumulate along one axis.
#pragma once

#include "ops/reduce.hpp"

namespace ferrule {

/// Inputs: start, limit and step, each one element of the same type. The result is start + i * step, short of limit.
struct Range {
  static constexpr std::string_view name = "Range";
  static constexpr std::uint32_t shape_inputs = 0b111;
  static constexpr bool accepts_unranked = true;

  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and the one axis along which each element becomes the total of those up to it.
struct Cumulative {
  static constexpr std::string_view name = "Cumulative";
  enum class Mode : std::uint8_t { sum, product, log_sum_exp };
  Mode mode = Mode::sum;
  /// Leaves each element out of its own total.
  bool exclusive = false;
  bool reverse = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and the axes to reduce. It becomes a Reduce as soon as the axes are constant.
struct ReduceOver {
  static constexpr std::string_view name = "ReduceOver";
  static constexpr std::uint32_t shape_inputs = 0b10;
  Reduce::Mode mode = Reduce::Mode::sum;
  bool keep_axes = true;
  /// Else no axes leave the input as it is.
  bool none_means_all = false;

  Reduce fixed(Integers axes, int rank) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
