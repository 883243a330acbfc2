// Operators that move elements of any type without computing on them.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

struct Concat {
  static constexpr std::string_view name = "Concat";
  std::int64_t axis = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data; the amounts before each axis and then after each, of which a negative one crops; and optionally
/// the one value to fill with.
struct Pad {
  static constexpr std::string_view name = "Pad";
  static constexpr std::uint32_t shape_inputs = 0b10;
  /// `reflect` leaves out the edge element and `symmetric` repeats it.
  enum class Mode : std::uint8_t { constant, reflect, symmetric, edge, wrap };
  Mode mode = Mode::constant;

  /// For each position along a padded axis, the input position it copies, or -1 for the fill.
  Integers sources(std::int64_t extent, std::int64_t before, std::int64_t after) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data, and indices along `axis`. A negative index counts from the end; one out of range is an error.
struct Gather {
  static constexpr std::string_view name = "Gather";
  std::int64_t axis = 0;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  std::optional<Partial> propagate(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
