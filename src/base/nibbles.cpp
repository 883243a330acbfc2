#include "base/nibbles.hpp"

#include "base/arithmetic.hpp"
#include "base/elements.hpp"

namespace ferrule {

std::int64_t packed_bytes(const TensorType& type) {
  const ElementTraits& traits = traits_of(type.dtype);
  return traits.bits == 4 ? divide_up(type.shape.count(), 2) : checked_product(type.shape.count(), traits.bytes);
}

Tensor pack_nibbles(const Tensor& tensor) {
  if (traits_of(tensor.dtype()).bits != 4) return tensor;
  const Tensor bytes(DType::u8, {packed_bytes(tensor.type())});
  const auto* elements = static_cast<const std::uint8_t*>(tensor.data());
  const std::span packed = bytes.values<std::uint8_t>();
  for (std::int64_t i = 0, count = tensor.count(); i < count; ++i) packed[i / 2] |= (elements[i] & 0xFU) << i % 2 * 4;
  return bytes;
}

Tensor unpack_nibbles(const Tensor& bytes, const TensorType& type) {
  const Tensor tensor = uninitialised_tensor(type);
  const auto* packed = static_cast<const std::uint8_t*>(bytes.data());
  auto* elements = static_cast<std::uint8_t*>(tensor.data());
  const unsigned sign = is_unsigned(type.dtype) ? 0 : 8;
  const auto widened = [sign](unsigned nibble) { return static_cast<std::uint8_t>(((nibble & 0xFU) ^ sign) - sign); };
  const std::int64_t count = tensor.count();
  for (std::int64_t i = 0; i < count / 2; ++i) {
    elements[2 * i] = widened(packed[i]);
    elements[2 * i + 1] = widened(packed[i] >> 4U);
  }
  if (count % 2 != 0) elements[count - 1] = widened(packed[count / 2]);
  return tensor;
}

}  // namespace ferrule
