// Reading and writing the elements of host tensors of any type, so that plain code is written once.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/element_traits.hpp"

namespace ferrule {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;

/// Converts `count` neighbouring elements. Floats truncate and saturate into integers (NaN gives 0); integers wrap.
/// Everything saturates into FP8 and 4 bits.
void convert_elements(const void* source, DType from, void* target, DType to, std::int64_t count);
/// Copies between host tensors of one shape and any types and strides. Source strides may be zero or negative.
void copy_elements(const Tensor& source, const Tensor& target);

/// Like `Tensor(type)`, without the cost of the zeros.
Tensor uninitialised_tensor(const TensorType& type);
/// A view that shares `tensor`'s memory and keeps it alive. `offset` is in elements. Bounds are the caller's duty.
Tensor strided_view(const Tensor& tensor, const Shape& shape, const Strides& strides, std::int64_t offset = 0);
/// A view whose axis `i` is axis `order[i]` of `tensor`.
Tensor permuted_view(const Tensor& tensor, std::span<const std::int64_t> order);
/// A view that repeats `tensor` by NumPy's rule to fill `shape`.
Tensor broadcast_view(const Tensor& tensor, const Shape& shape);

/// Every element, in row-major order.
Reals read_reals(const Tensor& tensor);
Integers read_integers(const Tensor& tensor);
void write_reals(std::span<const double> values, const Tensor& tensor);
void write_integers(std::span<const std::int64_t> values, const Tensor& tensor);

Tensor real_tensor(const TensorType& type, std::span<const double> values);
Tensor integer_tensor(const TensorType& type, std::span<const std::int64_t> values);
/// An int64 vector.
Tensor integer_tensor(const Integers& values);
Tensor scalar_tensor(DType dtype, double value);

/// Moves `index` to the next position of `shape` in row-major order. False once it has wrapped round to zeros.
bool advance(Shape& index, const Shape& shape);
std::int64_t offset_of(const Shape& index, const Strides& strides);

}  // namespace ferrule
