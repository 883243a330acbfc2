// Loading and running engines. A failure gives null, false or -1, and a message to the logger.
#pragma once

#include "NvInferRuntimeCommon.h"
#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

class ICudaEngine;
class IPluginFactory;

class IProfiler {
 public:
  virtual void reportLayerTime(const char* layerName, float ms) = 0;
  virtual ~IProfiler() = default;
};

namespace detail {
/// How the library calls an allocator of any era.
class OutputAllocator {
 public:
  virtual void* allocateFor(const char* name, void* current, uint64_t size, const Extents& shape,
                            cudaStream_t stream) = 0;
  virtual ~OutputAllocator() = default;
};
}  // namespace detail

class IOutputAllocator : public detail::OutputAllocator {
 public:
  virtual void* reallocateOutput(const char*, void*, uint64_t, uint64_t) { return nullptr; }
  virtual void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                                      cudaStream_t) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) = 0;

  void* allocateFor(const char* name, void* current, uint64_t size, const detail::Extents& shape,
                    cudaStream_t stream) override {
    void* const memory = reallocateOutputAsync(name, current, size, 256, stream);
    notifyShape(name, detail::convert<Dims>(shape));
    return memory;
  }
};

class TENSORRTAPI IExecutionContext : public detail::Object {
 public:
  bool execute(int32_t batchSize, void* const* bindings) noexcept;
  bool executeV2(void* const* bindings) noexcept;
  bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept;
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept;
  bool enqueueV3(cudaStream_t stream) noexcept;

  bool setBindingDimensions(int32_t index, const Dims& dims) noexcept {
    return setShape(index, nullptr, detail::widen(dims));
  }
  bool setInputShape(const char* name, const Dims& dims) noexcept { return setShape(-1, name, detail::widen(dims)); }
  Dims getBindingDimensions(int32_t index) const noexcept { return detail::convert<Dims>(shape(index, nullptr)); }
  Dims getTensorShape(const char* name) const noexcept { return detail::convert<Dims>(shape(-1, name)); }
  bool allInputDimensionsSpecified() const noexcept { return inferShapes(0, nullptr) == 0; }
  bool allInputShapesSpecified() const noexcept { return allInputDimensionsSpecified(); }
  int32_t inferShapes(int32_t nbMaxNames, const char** names) const noexcept;
  /// -1 if the size depends on data.
  int64_t getMaxOutputSize(const char* name) const noexcept;

  bool setTensorAddress(const char* name, void* data) noexcept;
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  const void* getTensorAddress(const char* name) const noexcept;
  bool setOutputAllocator(const char* name, detail::OutputAllocator* allocator) noexcept;

  bool setOptimizationProfile(int32_t index) noexcept;
  bool setOptimizationProfileAsync(int32_t index, cudaStream_t) noexcept { return setOptimizationProfile(index); }
  int32_t getOptimizationProfile() const noexcept;
  /// With a profiler, each run waits and is then repeated a step at a time.
  void setProfiler(IProfiler* profiler) noexcept;
  IProfiler* getProfiler() const noexcept;
  const ICudaEngine& getEngine() const noexcept;
  void setName(const char*) noexcept {}
  void setDebugSync(bool) noexcept {}

 protected:
  IExecutionContext() = default;

 private:
  /// A binding goes by `name`, or else by `index`.
  bool setShape(int32_t index, const char* name, const detail::Extents& shape) noexcept;
  detail::Extents shape(int32_t index, const char* name) const noexcept;
};

class TENSORRTAPI ICudaEngine : public detail::Object {
 public:
  /// On a null engine these two log why it is null, and end the process with status 1.
  IHostMemory* serialize() const noexcept;
  IExecutionContext* createExecutionContext() const noexcept;

  int32_t getNbBindings() const noexcept;
  int32_t getBindingIndex(const char* name) const noexcept;
  const char* getBindingName(int32_t index) const noexcept;
  bool bindingIsInput(int32_t index) const noexcept { return mode(index, nullptr) == TensorIOMode::kINPUT; }
  Dims getBindingDimensions(int32_t index) const noexcept { return detail::convert<Dims>(shape(index, nullptr)); }
  DataType getBindingDataType(int32_t index) const noexcept { return type(index, nullptr); }
  TensorFormat getBindingFormat(int32_t) const noexcept { return TensorFormat::kLINEAR; }
  int32_t getBindingVectorizedDim(int32_t) const noexcept { return -1; }
  int32_t getBindingComponentsPerElement(int32_t) const noexcept { return 1; }
  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector select) const noexcept {
    return detail::convert<Dims>(profileShape(index, nullptr, profile, select));
  }

  int32_t getNbIOTensors() const noexcept;
  const char* getIOTensorName(int32_t index) const noexcept { return getBindingName(index); }
  TensorIOMode getTensorIOMode(const char* name) const noexcept { return mode(-1, name); }
  Dims getTensorShape(const char* name) const noexcept { return detail::convert<Dims>(shape(-1, name)); }
  DataType getTensorDataType(const char* name) const noexcept { return type(-1, name); }
  TensorFormat getTensorFormat(const char*) const noexcept { return TensorFormat::kLINEAR; }
  int32_t getTensorVectorizedDim(const char*) const noexcept { return -1; }
  Dims getProfileShape(const char* name, int32_t profile, OptProfileSelector select) const noexcept {
    return detail::convert<Dims>(profileShape(-1, name, profile, select));
  }

  /// 1 if the batch is explicit.
  int32_t getMaxBatchSize() const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  /// The number of layers that the model had.
  int32_t getNbLayers() const noexcept;
  /// A context brings its own memory.
  std::size_t getWorkspaceSize() const noexcept { return 0; }
  std::size_t getDeviceMemorySize() const noexcept { return 0; }

 protected:
  ICudaEngine() = default;

 private:
  TensorIOMode mode(int32_t index, const char* name) const noexcept;
  DataType type(int32_t index, const char* name) const noexcept;
  detail::Extents shape(int32_t index, const char* name) const noexcept;
  detail::Extents profileShape(int32_t index, const char* name, int32_t profile, OptProfileSelector) const noexcept;
};

class TENSORRTAPI IRuntime : public detail::Object {
 public:
  ICudaEngine* deserializeCudaEngine(const void* blob, std::size_t size, IPluginFactory* = nullptr) noexcept;
  int32_t getNbDLACores() const noexcept { return 0; }
  void setDLACore(int32_t) noexcept {}

 protected:
  IRuntime() = default;
};

TENSORRTAPI IRuntime* createInferRuntime(ILogger& logger) noexcept;

}  // namespace nvinfer1
