#include "ops/shared.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule {

void expect_at_most_inputs(const Facts& in, std::size_t most) {
  if (in.size() <= most) return;
  fail(ErrorCode::invalid_model, join("the node has ", in.size(), " inputs"), join("it takes at most ", most));
}

std::int64_t expect_same_extent(std::int64_t a, std::int64_t b, std::string_view what) {
  if (!may_equal(a, b)) {
    fail(ErrorCode::invalid_shape, join("the ", what, " differ: ", a, " and ", b),
         "they must be equal; check the shapes of the network's inputs");
  }
  return merge_extents(a, b);
}

void expect_broadcasts_to(const Facts& in, std::size_t input, const Shape& shape, std::string_view role) {
  if (!in.has(input)) return;
  in.expect_dtype(input, in.dtype(0), role);
  const Shape& own = in.shape(input);
  bool fits = own.rank() <= shape.rank();
  for (int back = 1; fits && back <= own.rank(); ++back) fits = own[-back] == 1 || may_equal(own[-back], shape[-back]);
  if (fits) return;
  fail(ErrorCode::invalid_shape, join("the ", role, " has the shape ", own, ", which does not broadcast to ", shape),
       "counting from the last axis, each of its extents must be the same or 1");
}

void expect_bias(const Facts& in, std::size_t input, std::int64_t length) {
  if (!in.has(input)) return;
  in.expect_dtype(input, in.dtype(0), "bias");
  in.expect_rank(input, 1, "bias");
  expect_same_extent(in.shape(input)[0], length, "bias's length and the number of output channels");
}

std::int64_t list_length(const Facts& in, std::size_t input, std::string_view role) {
  in.expect_integer(input, role);
  if (in.shape(input).rank() > 1) in.expect_rank(input, 1, role);
  const std::int64_t length = in.shape(input).count();
  constexpr std::int64_t longest = 1 << 16;
  if (length > longest) {
    fail(ErrorCode::limit_exceeded, join("the list of ", role, " has ", length, " elements"),
         join("the limit is ", longest));
  }
  return length;
}

Integers distinct_axes(const Integers& axes, int rank) {
  Integers result;
  for (const std::int64_t given : axes) {
    const int axis = normalise_axis(given, rank);
    if (std::ranges::find(result, axis) != result.end()) {
      fail(ErrorCode::invalid_model, join("axis ", axis, " is listed twice"), "name each axis once");
    }
    result.push_back(axis);
  }
  return result;
}

Tensor take_along(const Tensor& data, int axis, const Integers& sources, const Tensor& fill) {
  Shape shape = data.shape();
  shape[axis] = std::ssize(sources);
  Tensor result(data.dtype(), shape);
  if (result.count() == 0) return result;
  if (fill) copy_elements(broadcast_view(fill.reshaped({}), shape), result);
  const std::int64_t outer = extent_product(shape, 0, axis);
  const std::int64_t extent = data.shape()[axis];
  const std::size_t bytes = extent_product(shape, axis + 1, shape.rank()) * size_of(data.dtype());
  const auto* from = static_cast<const char*>(data.data());
  auto* to = static_cast<char*>(result.data());
  for (std::int64_t block = 0; block < outer; ++block) {
    for (const std::int64_t source : sources) {
      if (source >= 0) std::memcpy(to, from + (block * extent + source) * bytes, bytes);
      to += bytes;
    }
  }
  return result;
}

Tensor with_axes_last(const Tensor& tensor, const std::vector<bool>& marked) {
  Integers order;
  for (const bool last : {false, true}) {
    for (int axis = 0; axis < tensor.shape().rank(); ++axis) {
      if (marked[axis] == last) order.push_back(axis);
    }
  }
  return permuted_view(tensor, order);
}

Tensor with_axis_last(const Tensor& tensor, int axis) {
  std::vector<bool> marked(tensor.shape().rank());
  marked[axis] = true;
  return with_axes_last(tensor, marked);
}

void softmax_in_place(std::span<double> row, bool logarithm) {
  if (row.empty()) return;
  const double* top = &*std::ranges::max_element(row);
  const double largest = *top;
  // The largest element's own 1 is kept out of the sum, where it would swallow the logarithm of a near certainty.
  double rest = std::isfinite(largest) ? 0 : std::nan("");
  for (const double& x : row) rest += &x == top ? 0 : std::exp(x - largest);
  const double shift = std::log1p(rest);
  for (double& x : row) x = logarithm ? x - largest - shift : std::exp(x - largest) / (1 + rest);
}

}  // namespace ferrule
