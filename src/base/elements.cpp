#include "base/elements.hpp"

#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule {
namespace {

template <std::size_t size>
void copy_line(const char* source, std::int64_t from_step, char* target, std::int64_t to_step, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(target + i * to_step, source + i * from_step, size);
}

/// One copy with axes of extent 1 dropped, and neighbouring axes merged where both sides allow it.
struct CopyAxes {
  Shape shape;
  Strides from;
  Strides to;
};

CopyAxes merge_axes(const Tensor& source, const Tensor& target) {
  CopyAxes axes{{1}, {1}, {1}};
  for (int axis = 0; axis < source.shape().rank(); ++axis) {
    const std::int64_t extent = source.shape()[axis];
    const std::int64_t from = source.strides()[axis];
    const std::int64_t to = target.strides()[axis];
    if (extent == 1) continue;
    if (axes.shape[-1] != 1 && (axes.from[-1] != from * extent || axes.to[-1] != to * extent)) {
      axes.shape.push_back(1);
      axes.from.push_back(0);
      axes.to.push_back(0);
    }
    axes.shape[-1] *= extent;
    axes.from[-1] = from;
    axes.to[-1] = to;
  }
  return axes;
}

template <class T>
Tensor wrap_values(std::span<const T> values, const Shape& shape) {
  FERRULE_ASSERT(std::ssize(values) == shape.count());
  return Tensor::wrap(const_cast<T*>(values.data()), {dtype_of<T>(), shape});
}

template <class T>
std::vector<T> read_as(const Tensor& tensor) {
  std::vector<T> values(static_cast<std::size_t>(tensor.count()));
  if (!values.empty()) copy_elements(tensor, wrap_values<T>(values, tensor.shape()));
  return values;
}

}  // namespace

void copy_elements(const Tensor& source, const Tensor& target) {
  FERRULE_ASSERT(source.shape() == target.shape());
  FERRULE_ASSERT(source.memory() == Memory::host && target.memory() == Memory::host);
  if (source.count() == 0) return;
  CopyAxes axes = merge_axes(source, target);
  const bool neighbours = axes.from[-1] == 1 && axes.to[-1] == 1;
  if (source.dtype() != target.dtype() && !neighbours) {
    return copy_elements(source.as(source.dtype()).as(target.dtype()), target);
  }
  const auto from_size = static_cast<std::int64_t>(size_of(source.dtype()));
  const auto to_size = static_cast<std::int64_t>(size_of(target.dtype()));
  const auto copy = to_size == 1   ? copy_line<1>
                    : to_size == 2 ? copy_line<2>
                    : to_size == 4 ? copy_line<4>
                                   : copy_line<8>;
  const std::int64_t length = axes.shape[-1];
  axes.shape[-1] = 1;
  Shape index = Shape::filled(axes.shape.rank(), 0);
  do {
    const char* from = static_cast<const char*>(source.data()) + offset_of(index, axes.from) * from_size;
    char* to = static_cast<char*>(target.data()) + offset_of(index, axes.to) * to_size;
    if (neighbours) {
      convert_elements(from, source.dtype(), to, target.dtype(), length);
    } else {
      copy(from, axes.from[-1] * from_size, to, axes.to[-1] * to_size, length);
    }
  } while (advance(index, axes.shape));
}

Tensor strided_view(const Tensor& tensor, const Shape& shape, const Strides& strides, std::int64_t offset) {
  const std::int64_t skipped = shape.count() == 0 ? 0 : offset * static_cast<std::int64_t>(size_of(tensor.dtype()));
  return Tensor::wrap(static_cast<char*>(tensor.data()) + skipped, {tensor.dtype(), shape},
                      {.memory = tensor.memory(), .strides = strides, .owner = std::make_shared<Tensor>(tensor)});
}

Tensor permuted_view(const Tensor& tensor, std::span<const std::int64_t> order) {
  Shape shape;
  Strides strides;
  for (const std::int64_t axis : order) {
    shape.push_back(tensor.shape()[static_cast<int>(axis)]);
    strides.push_back(tensor.strides()[static_cast<int>(axis)]);
  }
  return strided_view(tensor, shape, strides);
}

Tensor broadcast_view(const Tensor& tensor, const Shape& shape) {
  FERRULE_ASSERT(broadcast_shapes(tensor.shape(), shape) == shape);
  Strides strides = Shape::filled(shape.rank(), 0);
  for (int back = 1; back <= tensor.shape().rank(); ++back) {
    if (tensor.shape()[-back] != 1) strides[-back] = tensor.strides()[-back];
  }
  return strided_view(tensor, shape, strides);
}

Reals read_reals(const Tensor& tensor) { return read_as<double>(tensor); }
Integers read_integers(const Tensor& tensor) { return read_as<std::int64_t>(tensor); }

void write_reals(std::span<const double> values, const Tensor& tensor) {
  copy_elements(wrap_values(values, tensor.shape()), tensor);
}

void write_integers(std::span<const std::int64_t> values, const Tensor& tensor) {
  copy_elements(wrap_values(values, tensor.shape()), tensor);
}

Tensor real_tensor(const TensorType& type, std::span<const double> values) {
  Tensor tensor = uninitialised_tensor(type);
  write_reals(values, tensor);
  return tensor;
}

Tensor integer_tensor(const TensorType& type, std::span<const std::int64_t> values) {
  Tensor tensor = uninitialised_tensor(type);
  write_integers(values, tensor);
  return tensor;
}

Tensor integer_tensor(const Integers& values) { return integer_tensor({DType::i64, {std::ssize(values)}}, values); }

Tensor scalar_tensor(DType dtype, double value) { return real_tensor({dtype, {}}, {&value, 1}); }

bool advance(Shape& index, const Shape& shape) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

std::int64_t offset_of(const Shape& index, const Strides& strides) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

}  // namespace ferrule
