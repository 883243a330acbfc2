// Integer arithmetic that refuses to overflow, and its counterpart for extents that may be unknown.
#pragma once

#include <cstdint>

#include "ferrule/shape.hpp"

namespace ferrule {

std::int64_t checked_sum(std::int64_t a, std::int64_t b);
std::int64_t checked_product(std::int64_t a, std::int64_t b);

/// For `value` >= 0 and `divisor` > 0.
constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// An extent is a constant (>= 0), `unknown_extent`, or a symbol (< -1). Equal symbols stand for equal extents.
constexpr bool is_known(std::int64_t extent) { return extent >= 0; }
constexpr bool may_equal(std::int64_t a, std::int64_t b) { return a == b || !is_known(a) || !is_known(b); }
/// The more informative of two extents that must be equal.
constexpr std::int64_t merge_extents(std::int64_t a, std::int64_t b) {
  return is_known(a) || (!is_known(b) && a != unknown_extent) ? a : b;
}
std::int64_t extent_sum(std::int64_t a, std::int64_t b);
std::int64_t extent_product(std::int64_t a, std::int64_t b);
/// The product of the extents of axes [first, last).
std::int64_t extent_product(const Shape& shape, int first, int last);

/// `axis` in [0, rank); a negative one counts from the end. Throws if it is out of range.
int normalise_axis(std::int64_t axis, int rank);
/// NumPy's broadcasting rule. Throws if the shapes do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace ferrule
