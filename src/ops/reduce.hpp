#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// Combines elements along `axes`. No axes leaves the input as it is.
struct Reduce {
  static constexpr std::string_view name = "Reduce";
  enum class Mode : std::uint8_t { sum, mean, max, min, product };
  Mode mode = Mode::sum;
  Integers axes;
  bool keep_axes = true;

  /// For each axis of an input of this rank, whether it is reduced.
  std::vector<bool> reduced(int rank) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// The int64 index of the largest or smallest element along `axis`.
struct ArgReduce {
  static constexpr std::string_view name = "ArgReduce";
  static constexpr bool accepts_unranked = true;
  std::int64_t axis = 0;
  bool largest = true;
  bool keep_axis = true;
  /// Among equal elements the first wins, unless this is set.
  bool last_wins = false;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
