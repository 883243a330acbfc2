#include "core/support.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace ferrule::tensorrt {
namespace {

constexpr std::array data_types = {DType::f32, DType::f16,    DType::i8,   DType::i32, DType::boolean,
                                   DType::u8,  DType::f8e4m3, DType::bf16, DType::i64, DType::i4};

}  // namespace

void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, const Shape& shape) { text += to_string(shape); }
void append(std::string& text, DType dtype) { text += to_string(dtype); }

std::string in_quotes(std::string_view name) {
  std::string shown(name);
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, '?');
  return text("\"", shown, "\"");
}

std::vector<std::string> split(std::string_view list, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start < list.size();) {
    const std::size_t end = std::min(list.find(separator, start), list.size());
    parts.emplace_back(list.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

void refuse(ErrorCode code, std::string message, std::string hint) {
  throw Exception(Error{.code = code, .message = std::move(message), .hint = std::move(hint)});
}

Shape with_batch(std::int64_t batch, const Shape& shape) {
  Shape result{batch};
  for (const std::int64_t extent : shape) result.push_back(extent);
  return result;
}

Shape without_batch(const Shape& shape) {
  return shape.rank() == 0 ? shape : Shape(std::span(shape.begin() + 1, shape.end()));
}

Shape permuted(const Shape& shape, const Integers& order) {
  if (order.empty()) return shape;
  Shape result;
  for (const std::int64_t axis : order) result.push_back(shape[static_cast<int>(axis)]);
  return result;
}

void open_differences(Shape& shape, const Shape& other) {
  for (int axis = 0; axis < std::min(shape.rank(), other.rank()); ++axis) {
    if (shape[axis] != other[axis]) shape[axis] = unknown_extent;
  }
}

Tensor integer_vector(const Integers& values) {
  Tensor tensor(DType::i64, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<std::int64_t>().begin());
  return tensor;
}

Tensor copy_of(const Tensor& tensor) {
  const Tensor dense = tensor.as(tensor.dtype());
  Tensor copy(tensor.type());
  if (copy.count() > 0) std::memcpy(copy.data(), dense.data(), copy.byte_count());
  return copy;
}

// The kernel does the access, so a wild pointer gives an error and not a signal.
bool is_host_memory(const Tensor& tensor, bool is_written) {
  if (tensor.count() == 0) return true;
  std::array<char, 2> ends{};
  char* const first = static_cast<char*>(tensor.data());
  const iovec here{ends.data(), 2};
  const std::array<iovec, 2> there = {{{first, 1}, {first + tensor.byte_count() - 1, 1}}};
  const auto passed = [](ssize_t moved) { return moved == 2 || (moved < 0 && errno != EFAULT); };
  const ssize_t read = process_vm_readv(getpid(), &here, 1, there.data(), 2, 0);
  if (read != 2 || !is_written) return passed(read);
  return passed(process_vm_writev(getpid(), &here, 1, there.data(), 2, 0));
}

DType dtype_numbered(int number) {
  if (number >= 0 && number < std::ssize(data_types)) return data_types[static_cast<std::size_t>(number)];
  const std::string name = number == 10 ? "kFP4" : number == 11 ? "kE8M0" : text(number);
  refuse(ErrorCode::invalid_type, text("Ferrule has no DataType ", name), "use kFLOAT, kHALF, kFP8 or kINT4");
}

int data_type_number(DType dtype) {
  const auto* const found = std::ranges::find(data_types, dtype);
  if (found != data_types.end()) return static_cast<int>(found - data_types.begin());
  refuse(ErrorCode::invalid_type, text("TensorRT's interface has no name for ", dtype),
         "choose another type with the tensor's setType");
}

Tensor weights_at(const void* values, int data_type, std::int64_t count, Memory memory) {
  if (count == 0) return {};
  if (count < 0 || values == nullptr) {
    refuse(ErrorCode::missing_weights, text("the weights count ", count, " values, and point to none"),
           "check that they were loaded");
  }
  const TensorType type{dtype_numbered(data_type), {count}};
  if (type.dtype != DType::i4 || memory != Memory::host)
    return Tensor::wrap(const_cast<void*>(values), type, {.memory = memory});
  const Tensor unpacked(type);
  for (std::int64_t i = 0; i < count; ++i) {
    const int nibble = static_cast<const std::uint8_t*>(values)[i / 2] >> (i % 2 * 4) & 15;
    static_cast<std::int8_t*>(unpacked.data())[i] = static_cast<std::int8_t>((nibble ^ 8) - 8);
  }
  return unpacked;
}

std::int64_t onnx_type(DType dtype) {
  constexpr std::array<std::int64_t, 17> numbers = {1, 10, 16, 11, 3, 5, 6, 7, 2, 4, 12, 13, 9, 17, 19, 22, 21};
  return numbers.at(static_cast<std::size_t>(dtype));
}

std::string default_device() {
  const char* chosen = secure_getenv("FERRULE_DEVICE");
  return chosen != nullptr && *chosen != 0 ? chosen : "auto";
}

}  // namespace ferrule::tensorrt
