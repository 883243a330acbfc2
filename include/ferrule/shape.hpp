#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "ferrule/export.hpp"

namespace ferrule {

/// An extent that is not known until the network is given its inputs.
inline constexpr std::int64_t unknown_extent = -1;

/// The extents of a tensor, outermost first. A negative extent is not yet known. The default is a scalar's shape.
class FERRULE_API Shape {
 public:
  static constexpr int max_rank = 8;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> extents) : Shape(std::span(extents.begin(), extents.size())) {}
  explicit Shape(std::span<const std::int64_t> extents);
  static Shape filled(int rank, std::int64_t extent);
  /// A shape of which not even the number of axes is known. It iterates as empty.
  static Shape unranked();

  bool has_rank() const { return has_rank_; }
  int rank() const { return rank_; }
  /// Whether the rank and every extent are known.
  bool is_concrete() const;
  /// The number of elements, or `unknown_extent`. Throws if it overflows.
  std::int64_t count() const;

  /// A negative `axis` counts from the end. Throws if there is no such axis.
  std::int64_t operator[](int axis) const { return extents_[index(axis)]; }
  std::int64_t& operator[](int axis) { return extents_[index(axis)]; }
  void push_back(std::int64_t extent);

  const std::int64_t* begin() const { return extents_.data(); }
  const std::int64_t* end() const { return extents_.data() + rank_; }

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::size_t index(int axis) const {
    if (axis < -rank_ || axis >= rank_) refuse_axis(axis);
    return static_cast<std::size_t>(axis < 0 ? axis + rank_ : axis);
  }
  [[noreturn]] void refuse_axis(int axis) const;

  std::array<std::int64_t, max_rank> extents_{};
  int rank_ = 0;
  bool has_rank_ = true;
};

/// The distance, in elements, between neighbours along each axis.
using Strides = Shape;

/// The strides of a row-major array with no gaps.
FERRULE_API Strides dense_strides(const Shape& shape);

/// Such as `[?, 3, 224, 224]`.
FERRULE_API std::string to_string(const Shape& shape);

}  // namespace ferrule
