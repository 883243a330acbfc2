#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "ferrule/export.hpp"
#include "ferrule/shape.hpp"

namespace ferrule {

/// Element types. The numbers are stored in engine files.
enum class DType : std::uint8_t {
  f32,
  f16,
  bf16,
  f64,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean,
  // These occur only inside quantised networks. In a Tensor, a 4-bit element takes a byte.
  f8e4m3,
  f8e5m2,
  i4,
  u4,
};

FERRULE_API std::size_t size_of(DType dtype);
/// NumPy's name, such as `float32`.
FERRULE_API std::string_view to_string(DType dtype);

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_const_t<T>;
  static_assert(std::is_arithmetic_v<U> && sizeof(U) <= 8, "not an element type");
  if (std::is_same_v<U, bool>) return DType::boolean;
  if (std::is_floating_point_v<U>) return sizeof(U) == 4 ? DType::f32 : DType::f64;
  constexpr int doublings = (sizeof(U) > 1 ? 1 : 0) + (sizeof(U) > 2 ? 1 : 0) + (sizeof(U) > 4 ? 1 : 0);
  return static_cast<DType>(static_cast<int>(std::is_signed_v<U> ? DType::i8 : DType::u8) + doublings);
}

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// Such as `float32[1, 3, 224, 224]`.
FERRULE_API std::string to_string(const TensorType& type);

/// Where a tensor's elements are.
enum class Memory : std::uint8_t { host, cuda };

/// How memory that Ferrule does not own is laid out and kept alive.
struct WrapOptions {
  Memory memory = Memory::host;
  /// Row-major with no gaps if absent.
  std::optional<Strides> strides;
  /// Held for as long as any copy of the tensor lives.
  std::shared_ptr<void> owner;
};

/// A handle to an array. Copies share the elements.
class FERRULE_API Tensor {
 public:
  /// No tensor at all; it tests false.
  Tensor() = default;
  /// Zeros in host memory.
  explicit Tensor(const TensorType& type);
  Tensor(DType dtype, const Shape& shape) : Tensor(TensorType{dtype, shape}) {}
  /// Refers to `data` without copying it.
  static Tensor wrap(void* data, const TensorType& type, WrapOptions options = {});

  explicit operator bool() const { return present_; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  const Strides& strides() const { return strides_; }
  Memory memory() const { return memory_; }
  std::int64_t count() const { return present_ ? type_.shape.count() : 0; }
  std::size_t byte_count() const { return static_cast<std::size_t>(count()) * size_of(dtype()); }
  /// Whether it is row-major with no gaps.
  bool is_dense() const;
  void* data() const { return data_; }

  /// The elements of a dense host tensor. Throws for any other tensor, or if T is not its type.
  template <class T>
  std::span<T> values() const {
    return {static_cast<T*>(checked_data(dtype_of<T>())), static_cast<std::size_t>(count())};
  }

  /// The same elements of a dense tensor, under another shape.
  Tensor reshaped(const Shape& shape) const;
  /// A dense host tensor with these values as `dtype`: this very one if it already is that. Floats become
  /// integers by truncation, saturating at the ends of the range.
  Tensor as(DType dtype) const;

 private:
  void* checked_data(DType expected) const;

  TensorType type_;
  Strides strides_;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
  Memory memory_ = Memory::host;
  bool present_ = false;
};

/// Tensors and shapes go by the names the model gives them.
using Tensors = std::map<std::string, Tensor, std::less<>>;
using Shapes = std::map<std::string, Shape, std::less<>>;

}  // namespace ferrule
