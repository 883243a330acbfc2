#include "base/arithmetic.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ferrule {
namespace {

[[noreturn]] void refuse_overflow(std::int64_t a, const char* operation, std::int64_t b) {
  fail(ErrorCode::limit_exceeded, join("the size ", a, operation, b, " does not fit in 64 bits"),
       "check the shapes and attributes; the file may be damaged");
}

}  // namespace

std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) refuse_overflow(a, " + ", b);
  return result;
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) refuse_overflow(a, " * ", b);
  return result;
}

std::int64_t extent_sum(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return a + b;
  return is_known(a) && is_known(b) ? checked_sum(a, b) : unknown_extent;
}

std::int64_t extent_product(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  if (a == 1 || b == 1) return a * b;
  return is_known(a) && is_known(b) ? checked_product(a, b) : unknown_extent;
}

std::int64_t extent_product(const Shape& shape, int first, int last) {
  std::int64_t product = 1;
  for (int axis = first; axis < last; ++axis) product = extent_product(product, shape[axis]);
  return product;
}

int normalise_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::invalid_shape, join("there is no axis ", axis, " in a tensor of ", rank, " axes"),
         "check the node's axis, and the number of axes of the network's inputs");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::unranked();
  Shape result = Shape::filled(std::max(a.rank(), b.rank()), 1);
  for (int back = 1; back <= result.rank(); ++back) {
    const std::int64_t x = back <= a.rank() ? a[-back] : 1;
    const std::int64_t y = back <= b.rank() ? b[-back] : 1;
    if (x == 1 || y == 1 || x == y) {
      result[-back] = x == 1 ? y : x;
    } else if (is_known(x) && is_known(y)) {
      fail(ErrorCode::invalid_shape, join("shapes ", a, " and ", b, " cannot be broadcast together"),
           "counting from the last axis, extents must be equal or 1; check the shapes of the network's inputs");
    } else {
      result[-back] = std::max({x, y, unknown_extent});  // either symbol may turn out to be 1
    }
  }
  return result;
}

}  // namespace ferrule
