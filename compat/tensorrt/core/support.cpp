#include "core/support.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace ferrule::tensorrt {

void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, const Shape& shape) { text += to_string(shape); }
void append(std::string& text, DType dtype) { text += to_string(dtype); }

std::string in_quotes(std::string_view name) {
  std::string shown(name);
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, '?');
  return text("\"", shown, "\"");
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

std::int64_t onnx_type(DType dtype) {
  constexpr std::array<std::int64_t, 13> numbers = {1, 10, 16, 11, 3, 5, 6, 7, 2, 4, 12, 13, 9};
  return numbers.at(static_cast<std::size_t>(dtype));
}

std::string default_device() {
  const char* chosen = secure_getenv("FERRULE_DEVICE");
  return chosen != nullptr && *chosen != 0 ? chosen : "auto";
}

}  // namespace ferrule::tensorrt
