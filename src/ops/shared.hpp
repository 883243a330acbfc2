// What several operators' shape rules and references have in common.
#pragma once

#include "graph/op.hpp"

namespace ferrule {

void expect_at_most_inputs(const Facts& in, std::size_t most);
/// Throws unless the extents may be equal, and gives the more informative. `what` names them, as "batch sizes".
std::int64_t expect_same_extent(std::int64_t a, std::int64_t b, std::string_view what);
/// Throws unless the input, if present, has input 0's element type and broadcasts to `shape` without enlarging it.
void expect_broadcasts_to(const Facts& in, std::size_t input, const Shape& shape, std::string_view role);
/// Throws unless the input, if present, is a vector of `length` elements of input 0's type.
void expect_bias(const Facts& in, std::size_t input, std::int64_t length);
/// Checks that the input is a list of integers, and gives its length, which may be unknown.
std::int64_t list_length(const Facts& in, std::size_t input, std::string_view role);
/// The axes counted from the front. Throws if one is out of range or is named twice.
Integers distinct_axes(const Integers& axes, int rank);

/// The slices of a dense tensor along `axis` that `sources` lists. A source of -1 gives `fill`, or else zeros.
Tensor take_along(const Tensor& data, int axis, const Integers& sources, const Tensor& fill = {});
/// A view in which the marked axes come last.
Tensor with_axes_last(const Tensor& tensor, const std::vector<bool>& marked);
Tensor with_axis_last(const Tensor& tensor, int axis);

/// A row-major matrix, `pitch` elements from one row to the next.
template <class T>
struct Rows {
  T* first = nullptr;
  std::int64_t pitch = 0;

  T* operator[](std::int64_t row) const { return first + row * pitch; }
};

/// c [rows, columns] += a [rows, depth] times b [depth, columns].
void add_product(Rows<const double> a, Rows<const double> b, Rows<double> c, std::int64_t rows, std::int64_t depth,
                 std::int64_t columns);
void softmax_in_place(std::span<double> row, bool logarithm);

}  // namespace ferrule
