#include "ferrule/tensor.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule {
namespace {

const ElementTraits& checked_traits(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index < element_traits.size()) return element_traits[index];
  fail(ErrorCode::invalid_type, join(index, " is not an element type"), "use a DType value");
}

std::int64_t checked_bytes(const TensorType& type) {
  if (!type.shape.is_concrete()) {
    fail(ErrorCode::invalid_shape, join("a tensor cannot have the shape ", type.shape), "give every extent a value");
  }
  return checked_product(type.shape.count(), static_cast<std::int64_t>(size_of(type.dtype)));
}

/// glibc maps so large a block anew each time, and small pages would take longer to fault in than to fill.
void advise_huge_pages(void* data, std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (bytes < 16 * huge_page) return;
  std::align(huge_page, 0, data, bytes);
  madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace

std::size_t size_of(DType dtype) { return static_cast<std::size_t>(checked_traits(dtype).bytes); }
std::string_view to_string(DType dtype) { return checked_traits(dtype).name; }
std::string to_string(const TensorType& type) { return join(type.dtype, type.shape); }

Tensor uninitialised_tensor(const TensorType& type) {
  constexpr std::int64_t alignment = 64;
  const std::int64_t bytes = checked_bytes(type);
  // glibc's aligned_alloc does not reuse a block that it gave for the same size, so each output would be fresh pages.
  auto space = static_cast<std::size_t>(checked_sum(bytes, 2 * alignment));
  void* const block = std::malloc(space);
  if (block == nullptr) {
    fail(ErrorCode::out_of_memory, join("cannot allocate ", format_bytes(bytes), " of host memory for ", type),
         "use a smaller batch or input size");
  }
  void* data = block;
  std::align(alignment, bytes, data, space);
  advise_huge_pages(data, bytes);
  return Tensor::wrap(data, type, {.owner = std::shared_ptr<void>(block, std::free)});
}

Tensor::Tensor(const TensorType& type) : Tensor(uninitialised_tensor(type)) { std::memset(data_, 0, byte_count()); }

Tensor Tensor::wrap(void* data, const TensorType& type, WrapOptions options) {
  if (checked_bytes(type) > 0 && data == nullptr) {
    fail(ErrorCode::invalid_argument, join("the data of a ", type, " tensor is a null pointer"),
         "pass the address of its first element");
  }
  Tensor tensor;
  tensor.type_ = type;
  tensor.strides_ = options.strides ? *options.strides : dense_strides(type.shape);
  if (tensor.strides_.rank() != type.shape.rank()) {
    fail(ErrorCode::invalid_argument, join("a ", type, " tensor was given ", tensor.strides_.rank(), " strides"),
         "give one stride for each axis, in elements");
  }
  tensor.data_ = data;
  tensor.owner_ = std::move(options.owner);
  tensor.memory_ = options.memory;
  tensor.present_ = true;
  return tensor;
}

bool Tensor::is_dense() const {
  std::int64_t expected = 1;
  for (int axis = shape().rank() - 1; axis >= 0; --axis) {
    if (shape()[axis] != 1 && strides_[axis] != expected) return count() == 0;
    expected *= shape()[axis];
  }
  return true;
}

Tensor Tensor::reshaped(const Shape& shape) const {
  if (!present_ || !is_dense() || shape.count() != count()) {
    fail(ErrorCode::invalid_shape,
         join("a ", is_dense() ? "" : "strided ", type_, " tensor cannot be viewed as ", shape),
         "the tensor must be dense, and the number of elements must stay the same");
  }
  return wrap(data_, {dtype(), shape}, {.memory = memory_, .owner = owner_});
}

Tensor Tensor::as(DType dtype) const {
  if (!present_ || memory_ != Memory::host) {
    fail(ErrorCode::invalid_argument, present_ ? "the tensor is in GPU memory" : "the tensor is empty",
         "convert a tensor that is in host memory");
  }
  if (dtype == type_.dtype && is_dense()) return *this;
  Tensor result = uninitialised_tensor({dtype, shape()});
  copy_elements(*this, result);
  return result;
}

void* Tensor::checked_data(DType expected) const {
  if (dtype() != expected) {
    fail(ErrorCode::invalid_type, join("a ", type_, " tensor was read as ", expected),
         "read it as its own type, or convert it with as()");
  }
  if (memory_ != Memory::host || !is_dense()) {
    fail(ErrorCode::invalid_argument, memory_ != Memory::host ? "the tensor is in GPU memory" : "the tensor is strided",
         "values() needs a dense host tensor; as() makes a strided one dense");
  }
  return data_;
}

}  // namespace ferrule
