// IRefitter, and the functions that rearrange weights.
#include "library/refitter.hpp"

#include <algorithm>
#include <cstring>

#include "NvUtils.h"

namespace ferrule::tensorrt {
namespace {

Tensor tensor_of(const nv::Weights& weights, Memory memory = Memory::host) {
  return weights_at(weights.values, static_cast<int>(weights.type), weights.count, memory);
}

/// Writes the elements at `source`, seen through these strides, densely to `target`. False if that fails.
bool rearrange(const void* source, void* target, nv::DataType type, const Shape& shape,
               const Strides& strides) noexcept {
  try {
    if (source == nullptr || target == nullptr || !shape.is_concrete()) return false;
    const Tensor dense =
        copy_of(Tensor::wrap(const_cast<void*>(source), {to_dtype(type), shape}, {.strides = strides}));
    std::memcpy(target, dense.data(), dense.byte_count());
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace
}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;

IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return attempt<EngineObject, IRefitter*>(&engine, __func__, nullptr, [&](auto& self) {
    return make<RefitterObject>(Reporter(maybe_null(&logger)), self.plan);
  });
}

bool IRefitter::setWeights(const char* layerName, WeightsRole role, Weights weights) noexcept {
  return attempt<RefitterObject>(this, __func__, [&](auto& self) {
    self.refitter->set(self.refitter->find(text_or_empty(layerName), static_cast<int>(role)), tensor_of(weights));
  });
}

bool IRefitter::setNamedWeights(const char* name, Weights weights, TensorLocation location) noexcept {
  return attempt<RefitterObject>(this, __func__, [&](auto& self) {
    const ferrule::Memory memory = location == TensorLocation::kHOST ? ferrule::Memory::host : self.refitter->memory();
    self.refitter->set(self.refitter->find(text_or_empty(name)), tensor_of(weights, memory));
  });
}

bool IRefitter::unsetNamedWeights(const char* name) noexcept {
  return attempt<RefitterObject>(this, __func__, [&](auto& self) { self.refitter->unset(text_or_empty(name)); });
}

Weights IRefitter::getNamedWeights(const char* name) const noexcept {
  return attempt<RefitterObject>(this, __func__, Weights{},
                                 [&](auto& self) { return to_weights(self.refitter->get(text_or_empty(name))); });
}

Weights IRefitter::getWeightsPrototype(const char* name) const noexcept {
  return attempt<RefitterObject>(this, __func__, Weights{DataType::kFLOAT, nullptr, -1}, [&](auto& self) {
    const ferrule::TensorType& type = self.refitter->find(text_or_empty(name)).type;
    return Weights{to_data_type(type.dtype), nullptr, type.shape.count()};
  });
}

int32_t IRefitter::getAll(int32_t size, const char** layerNames, WeightsRole* roles) noexcept {
  return attempt<RefitterObject>(this, __func__, 0, [&](auto& self) {
    int count = 0;
    for (const Refitter::Entry& entry : self.refitter->entries()) {
      if (count < size && layerNames != nullptr) layerNames[count] = entry.layer.c_str();
      if (count < size && roles != nullptr) roles[count] = static_cast<WeightsRole>(entry.role);
      ++count;
    }
    return count;
  });
}

int32_t IRefitter::getAllWeights(int32_t size, const char** names) noexcept {
  return attempt<RefitterObject>(this, __func__, 0, [&](auto& self) {
    int count = 0;
    for (const Refitter::Entry& entry : self.refitter->entries()) {
      if (count < size && names != nullptr) names[count] = entry.name.c_str();
      ++count;
    }
    return count;
  });
}

bool IRefitter::refitCudaEngine() noexcept {
  return attempt<RefitterObject>(this, __func__, [](auto& self) { self.refitter->refit(); });
}

bool utils::reshapeWeights(const Weights& input, const int32_t* shape, const int32_t* shapeOrder, void* data,
                           int32_t nbDims) noexcept {
  if (shape == nullptr || shapeOrder == nullptr || nbDims < 1 || nbDims > ferrule::Shape::max_rank) return false;
  const Integers order(shapeOrder, shapeOrder + nbDims);
  std::int64_t count = 1;
  for (int axis = 0; axis < nbDims; ++axis) {
    const int other = shapeOrder[axis];
    if (other < 0 || other >= nbDims || shapeOrder[other] != axis || shape[axis] < 1) return false;
    if (__builtin_mul_overflow(count, shape[axis], &count)) return false;
  }
  const ferrule::Shape result(Integers(shape, shape + nbDims));
  return count == input.count &&
         rearrange(input.values, data, input.type, result, permuted(dense_strides(permuted(result, order)), order));
}

bool utils::reorderSubBuffers(void* input, const int32_t* order, int32_t count, int32_t size) noexcept {
  if (input == nullptr || order == nullptr || count < 0 || size < 0) return false;
  if (std::any_of(order, order + count, [&](int32_t place) { return place < 0 || place >= count; })) return false;
  auto* const bytes = static_cast<char*>(input);
  const std::string before(bytes, static_cast<std::size_t>(count) * static_cast<std::size_t>(size));
  for (std::int64_t i = 0; i < count; ++i)
    std::copy_n(before.begin() + i * size, size, bytes + std::int64_t{order[i]} * size);
  return true;
}

bool utils::transposeSubBuffers(void* input, DataType type, int32_t count, int32_t height, int32_t width) noexcept {
  return rearrange(input, input, type, {count, width, height}, {std::int64_t{height} * width, 1, width});
}

}  // namespace nvinfer1
