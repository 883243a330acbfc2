// Rearranging weights on the host. Each gives false for arguments that it cannot take.
#pragma once

#include "NvInfer.h"

namespace nvinfer1 {
namespace utils {

/// Transposes weights into `data`, which gets this shape. The order must only exchange pairs of axes.
TENSORRTAPI bool reshapeWeights(const Weights& input, const int32_t* shape, const int32_t* shapeOrder, void* data,
                                int32_t nbDims) noexcept;
/// Moves the i-th of `count` parts, each of `size` bytes, to the place `order[i]`.
TENSORRTAPI bool reorderSubBuffers(void* input, const int32_t* order, int32_t count, int32_t size) noexcept;
/// Transposes each of `count` matrices.
TENSORRTAPI bool transposeSubBuffers(void* input, DataType type, int32_t count, int32_t height, int32_t width) noexcept;

}  // namespace utils
}  // namespace nvinfer1
