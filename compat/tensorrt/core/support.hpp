// Wording and raising errors, with nothing but Ferrule's public API.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/error.hpp"
#include "ferrule/options.hpp"
#include "ferrule/tensor.hpp"

namespace ferrule::tensorrt {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;

void append(std::string& text, std::string_view part);
void append(std::string& text, const Shape& shape);
void append(std::string& text, DType dtype);
template <std::integral T>
void append(std::string& text, T number) {
  text += std::to_string(number);
}

/// The arguments, one after another.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string all;
  (append(all, parts), ...);
  return all;
}

std::string in_quotes(std::string_view name);
std::vector<std::string> split(std::string_view list, char separator);

/// `message` says what was found; `hint` says what would work.
[[noreturn]] void refuse(ErrorCode code, std::string message, std::string hint);

/// `shape` behind a new first axis, and without its first axis.
Shape with_batch(std::int64_t batch, const Shape& shape);
Shape without_batch(const Shape& shape);
/// Axis i of the result is axis `order[i]` of `shape`. An empty order changes nothing.
Shape permuted(const Shape& shape, const Integers& order);
/// Opens the extents of `shape` that `other` contradicts.
void open_differences(Shape& shape, const Shape& other);
Tensor integer_vector(const Integers& values);
/// A dense host tensor that shares nothing with `tensor`.
Tensor copy_of(const Tensor& tensor);

/// Whether the process may read the first and last byte, and write them if `is_written`. How large a host buffer is,
/// nothing can tell.
bool is_host_memory(const Tensor& tensor, bool is_written);

/// A float of 16 bits or more, and one of just 16.
constexpr bool is_real(DType dtype) { return dtype <= DType::f64; }
constexpr bool is_narrow(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// To and from the numbers of TensorRT's DataType. They throw for a type that the other side lacks.
DType dtype_numbered(int number);
int data_type_number(DType dtype);
/// A program's Weights. It shares their memory, unless they have 4 bits.
Tensor weights_at(const void* values, int data_type, std::int64_t count, Memory memory = Memory::host);

/// ONNX's number for an element type, as its Cast takes it.
std::int64_t onnx_type(DType dtype);

/// What the variable FERRULE_DEVICE names, else `auto`. TensorRT's interface has no way to ask for the CPU.
std::string default_device();

}  // namespace ferrule::tensorrt
