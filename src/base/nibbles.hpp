// 4-bit elements, two to a byte with the first in the low half.
#pragma once

#include "ferrule/tensor.hpp"

namespace ferrule {

/// The bytes that a tensor of this type takes when it is packed. Wider elements take what they always do.
std::int64_t packed_bytes(const TensorType& type);
/// A dense host tensor's elements as a vector of `packed_bytes` bytes. One of a wider type is returned as it is.
Tensor pack_nibbles(const Tensor& tensor);
/// The reverse, for a 4-bit `type`.
Tensor unpack_nibbles(const Tensor& bytes, const TensorType& type);

}  // namespace ferrule
