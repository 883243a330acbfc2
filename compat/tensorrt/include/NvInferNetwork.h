// Describing a network. Its first error is kept, and the build repeats it.
#pragma once

#include <initializer_list>

#include "NvInferLayers.h"

namespace nvinfer1 {

/// Setting one fails the build. PaddingMode has the roundings that programs used it for.
class IOutputDimensionsFormula {
 public:
  virtual DimsHW compute(DimsHW input, DimsHW kernel, DimsHW stride, DimsHW padding, DimsHW dilation,
                         const char* layerName) const = 0;
  virtual ~IOutputDimensionsFormula() = default;
};

namespace detail {

/// A network, a loop or a conditional.
class TENSORRTAPI LayerOwner : public Object, protected TableTypes {
 protected:
  /// `call` is the name in Python.
  ILayer* addLayer(const char* call, std::initializer_list<Argument> arguments) noexcept;
};

}  // namespace detail

#define FERRULE_ADD(Class, name, call, parameters, ...) \
  Class* name parameters noexcept { return static_cast<Class*>(addLayer(#call, {__VA_ARGS__})); }

class TENSORRTAPI ILoop : public detail::LayerOwner {
 public:
  FERRULE_TENSORRT_LOOP_CALLS(FERRULE_ADD)
  FERRULE_TEXT_OPTION(Name, "(Unnamed Loop)")
};

class TENSORRTAPI IIfConditional : public detail::LayerOwner {
 public:
  FERRULE_TENSORRT_CONDITIONAL_CALLS(FERRULE_ADD)
  FERRULE_TEXT_OPTION(Name, "(Unnamed Conditional)")
};

class TENSORRTAPI INetworkDefinition : public detail::LayerOwner {
 public:
  ITensor* addInput(const char* name, DataType type, const Dims& dims) noexcept {
    return makeInput(name, type, detail::widen(dims));
  }
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  bool markOutputForShapes(ITensor& tensor) noexcept;
  bool unmarkOutputForShapes(ITensor& tensor) noexcept { return unmarkOutput(tensor), true; }
  void removeTensor(ITensor& tensor) noexcept;
  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  int32_t getNbLayers() const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  bool hasExplicitPrecision() const noexcept { return getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_PRECISION); }
  NetworkDefinitionCreationFlags getFlags() const noexcept { return static_cast<uint32_t>(kept("Flags", 0, 0)); }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (getFlags() >> static_cast<int32_t>(flag) & 1U) != 0;
  }
  FERRULE_TEXT_OPTION(Name, "Unnamed Network 0")

  FERRULE_TENSORRT_NETWORK_CALLS(FERRULE_ADD)
  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) noexcept;
  IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t count, const char* equation) noexcept;
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, bool transposeA, ITensor& b, bool transposeB) noexcept {
    return addMatrixMultiply(a, static_cast<MatrixOperation>(transposeA), b, static_cast<MatrixOperation>(transposeB));
  }
  ILoop* addLoop() noexcept;
  IIfConditional* addIfConditional() noexcept;
  /// Fails the build: an engine runs on one device.
  IDistCollectiveLayer* addDistCollective(ITensor& input, CollectiveOperation, ReduceOperation, int64_t root,
                                          int64_t* groups, int64_t groupSize) noexcept;

  IPluginLayer* addPlugin(ITensor* const* inputs, int32_t count, IPlugin& plugin) noexcept;
  IPluginLayer* addPluginExt(ITensor* const* inputs, int32_t count, IPluginExt& plugin) noexcept {
    return addPlugin(inputs, count, plugin);
  }
  /// The network keeps a clone of these two.
  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs, int32_t shapeCount,
                              IPluginV3& plugin) noexcept;

  /// Names weights that a layer has taken, for refitting. A refittable engine can replace all its weights.
  bool setWeightsName(Weights weights, const char* name) noexcept;
  bool markWeightsRefittable(const char* name) noexcept { return keep(name, -1, 1); }
  bool unmarkWeightsRefittable(const char* name) noexcept { return keep(name, -1, 0); }
  bool areWeightsMarkedRefittable(const char* name) const noexcept { return kept(name, -1, 0) != 0; }

  bool markDebug(ITensor&) noexcept { return ignore("markDebug", "mark the tensor as an output to see it"); }
  bool markUnfusedTensorsAsDebugTensors() noexcept {
    return ignore("markUnfusedTensorsAsDebugTensors", "mark tensors as outputs to see them");
  }
  bool unmarkDebug(ITensor&) noexcept { return true; }
  bool unmarkUnfusedTensorsAsDebugTensors() noexcept { return true; }
  bool isDebugTensor(const ITensor&) const noexcept { return false; }

  void setPoolingOutputDimensionsFormula(IOutputDimensionsFormula* formula) noexcept { refuseFormula(formula); }
  void setConvolutionOutputDimensionsFormula(IOutputDimensionsFormula* formula) noexcept { refuseFormula(formula); }
  void setDeconvolutionOutputDimensionsFormula(IOutputDimensionsFormula* formula) noexcept { refuseFormula(formula); }

 protected:
  INetworkDefinition() = default;

 private:
  ITensor* makeInput(const char* name, DataType type, const detail::Extents& shape) noexcept;
  void refuseFormula(const IOutputDimensionsFormula* formula) noexcept;
};

#undef FERRULE_ADD

}  // namespace nvinfer1
