#include "ferrule/shape.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule {

Shape::Shape(std::span<const std::int64_t> extents) {
  for (const std::int64_t extent : extents) push_back(extent);
}

Shape Shape::filled(int rank, std::int64_t extent) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(extent);
  return shape;
}

Shape Shape::unranked() {
  Shape shape;
  shape.has_rank_ = false;
  return shape;
}

bool Shape::is_concrete() const { return has_rank_ && std::all_of(begin(), end(), is_known); }

std::int64_t Shape::count() const {
  if (!is_concrete()) return unknown_extent;
  return extent_product(*this, 0, rank_);
}

void Shape::push_back(std::int64_t extent) {
  if (rank_ == max_rank) {
    fail(ErrorCode::limit_exceeded, join("a tensor has more than the limit of ", max_rank, " axes"),
         "merge neighbouring axes with a reshape");
  }
  has_rank_ = true;
  extents_[static_cast<std::size_t>(rank_++)] = extent;
}

void Shape::refuse_axis(int axis) const {
  fail(ErrorCode::invalid_shape, join("shape ", *this, " has no axis ", axis),
       "check the number of axes of the network's inputs");
}

Strides dense_strides(const Shape& shape) {
  Strides strides = Shape::filled(shape.rank(), 1);
  for (int axis = shape.rank() - 2; axis >= 0; --axis) {
    strides[axis] = checked_product(strides[axis + 1], std::max<std::int64_t>(shape[axis + 1], 1));
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  if (!shape.has_rank()) return "[...]";
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += is_known(extent) ? std::to_string(extent) : "?";
  }
  return text + "]";
}

}  // namespace ferrule
