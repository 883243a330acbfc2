// Loading, running and refitting engines. A failure gives null, false or -1, and a message to the logger.
#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class ICudaEngine;

class IProfiler : public IVersionedInterface {
 public:
  virtual void reportLayerTime(const char* layerName, float ms) = 0;
};

class IStreamReader : public IVersionedInterface {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

class IStreamReaderV2 : public IVersionedInterface {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) = 0;
  virtual bool seek(int64_t offset, SeekPosition where) = 0;
};

class IStreamWriter : public IVersionedInterface {
 public:
  virtual int64_t write(const void* data, int64_t nbBytes) = 0;
};

/// Never called, since no tensor can be marked for it.
class IDebugListener : public IVersionedInterface {
 public:
  virtual bool processDebugTensor(const void* address, TensorLocation location, DataType type, const Dims& shape,
                                  const char* name, cudaStream_t stream) = 0;
};

class IOutputAllocator : public IVersionedInterface {
 public:
  virtual int32_t getInterfaceVersion() const { return 1; }
  virtual void* reallocateOutput(const char*, void*, uint64_t, uint64_t) { return nullptr; }
  virtual void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                                      cudaStream_t) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) = 0;

  /// How the library calls an allocator of any release.
  virtual void ferruleNotify(const char* name, const detail::Extents& shape) {
    notifyShape(name, detail::convert<Dims>(shape));
  }
};

class TENSORRTAPI IRuntimeConfig : public detail::Object {
 public:
  FERRULE_OPTION(ExecutionContextAllocationStrategy, ExecutionContextAllocationStrategy, 0)
};

/// An engine is always saved whole.
class TENSORRTAPI ISerializationConfig : public detail::Object {
 public:
  FERRULE_FLAGS_OPTION(Flag, SerializationFlag)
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
  bool setInputShapeBinding(int32_t index, const int32_t* values) noexcept;
  bool getShapeBinding(int32_t index, int32_t* values) const noexcept;
  Dims getBindingDimensions(int32_t index) const noexcept { return detail::convert<Dims>(shape(index, nullptr)); }
  Dims getTensorShape(const char* name) const noexcept { return detail::convert<Dims>(shape(-1, name)); }
  Dims getStrides(int32_t index) const noexcept { return denseStrides(getBindingDimensions(index)); }
  Dims getTensorStrides(const char* name) const noexcept { return denseStrides(getTensorShape(name)); }
  bool allInputDimensionsSpecified() const noexcept;
  bool allInputShapesSpecified() const noexcept { return allInputDimensionsSpecified(); }
  int32_t inferShapes(int32_t nbMaxNames, const char** names) const noexcept;
  /// -1 if the size depends on data.
  int64_t getMaxOutputSize(const char* name) const noexcept;

  bool setTensorAddress(const char* name, void* data) noexcept;
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  const void* getTensorAddress(const char* name) const noexcept { return getOutputTensorAddress(name); }
  void* getOutputTensorAddress(const char* name) const noexcept;
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept;
  IOutputAllocator* getOutputAllocator(const char* name) const noexcept { return (IOutputAllocator*)kept(name, -1, 0); }
  bool setInputConsumedEvent(cudaEvent_t event) noexcept;
  cudaEvent_t getInputConsumedEvent() const noexcept;

  bool setOptimizationProfile(int32_t index) noexcept;
  bool setOptimizationProfileAsync(int32_t index, cudaStream_t) noexcept { return setOptimizationProfile(index); }
  int32_t getOptimizationProfile() const noexcept;
  /// A report to the profiler waits for the run, and repeats it a step at a time.
  void setProfiler(IProfiler* profiler) noexcept;
  IProfiler* getProfiler() const noexcept;
  bool reportToProfiler() const noexcept;
  FERRULE_OPTION(EnqueueEmitsProfile, bool, true)
  const ICudaEngine& getEngine() const noexcept;
  FERRULE_TEXT_OPTION(Name, "")

  /// A context brings its own memory and streams.
  void setDeviceMemory(void*) noexcept {}
  void setDeviceMemoryV2(void*, int64_t) noexcept {}
  std::size_t updateDeviceMemorySizeForShapes() noexcept { return 0; }
  void setAuxStreams(cudaStream_t*, int32_t) noexcept {}
  IRuntimeConfig* getRuntimeConfig() const noexcept { return nullptr; }
  FERRULE_OPTION(TemporaryStorageAllocator, IGpuAllocator*, 0)
  FERRULE_OPTION(PersistentCacheLimit, std::size_t, 0)
  FERRULE_OPTION(NvtxVerbosity, ProfilingVerbosity, 0)
  FERRULE_OPTION(DebugSync, bool, false)
  FERRULE_OPTION(DebugListener, IDebugListener*, 0)
  FERRULE_OPTION(UnfusedTensorsDebugState, bool, false)
  bool setAllTensorsDebugState(bool) noexcept { return true; }
  bool setTensorDebugState(const char*, bool) noexcept { return true; }
  bool getDebugState(const char*) const noexcept { return false; }
  bool setCommunicator(void*) noexcept { return refuse("setCommunicator", "run each rank's engine alone"); }

 protected:
  IExecutionContext() = default;

 private:
  /// A binding goes by `name`, or else by `index`.
  bool setShape(int32_t index, const char* name, const detail::Extents& shape) noexcept;
  detail::Extents shape(int32_t index, const char* name) const noexcept;
  static Dims denseStrides(Dims dims) noexcept {
    detail::Extent stride = 1;
    for (int32_t axis = dims.nbDims - 1; axis >= 0; --axis) {
      const detail::Extent extent = dims.d[axis];
      dims.d[axis] = stride;
      stride *= extent;
    }
    return dims;
  }
};

/// An engine's layers are the steps of its plan. A text stays valid until the next call.
class TENSORRTAPI IEngineInspector : public detail::Object {
 public:
  const char* getLayerInformation(int32_t index, LayerInformationFormat format) const noexcept;
  const char* getEngineInformation(LayerInformationFormat format) const noexcept;
  FERRULE_OPTION(ExecutionContext, const IExecutionContext*, 0)

 protected:
  IEngineInspector() = default;
};

class TENSORRTAPI ICudaEngine : public detail::Object {
 public:
  /// On a null engine these log why it is null, and end the process with status 1.
  IHostMemory* serialize() const noexcept;
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy = {}) const noexcept;
  IExecutionContext* createExecutionContext(IRuntimeConfig*) const noexcept { return createExecutionContext(); }
  IExecutionContext* createExecutionContextWithoutDeviceMemory() const noexcept { return createExecutionContext(); }
  IHostMemory* serializeWithConfig(ISerializationConfig&) const noexcept { return serialize(); }
  ISerializationConfig* createSerializationConfig() const { return new ISerializationConfig; }
  IRuntimeConfig* createRuntimeConfig() const { return new IRuntimeConfig; }
  IEngineInspector* createEngineInspector() const noexcept;

  int32_t getNbBindings() const noexcept;
  int32_t getBindingIndex(const char* name) const noexcept;
  const char* getBindingName(int32_t index) const noexcept;
  bool bindingIsInput(int32_t index) const noexcept { return mode(index, nullptr) == TensorIOMode::kINPUT; }
  Dims getBindingDimensions(int32_t index) const noexcept { return detail::convert<Dims>(shape(index, nullptr)); }
  DataType getBindingDataType(int32_t index) const noexcept { return type(index, nullptr); }
  TensorLocation getLocation(int32_t index) const noexcept { return location(index, nullptr); }
  bool isShapeBinding(int32_t index) const noexcept { return isShape(index, nullptr); }
  bool isExecutionBinding(int32_t index) const noexcept { return !isShapeBinding(index); }
  int32_t getBindingBytesPerComponent(int32_t index) const noexcept { return elementSize(index, nullptr); }
  TensorFormat getBindingFormat(int32_t) const noexcept { return TensorFormat::kLINEAR; }
  const char* getBindingFormatDesc(int32_t) const noexcept { return getTensorFormatDesc(""); }
  int32_t getBindingVectorizedDim(int32_t) const noexcept { return -1; }
  int32_t getBindingComponentsPerElement(int32_t) const noexcept { return 1; }
  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector select) const noexcept {
    return detail::convert<Dims>(profileShape(index, nullptr, profile, select));
  }
  const int32_t* getProfileShapeValues(int32_t profile, int32_t index, OptProfileSelector select) const noexcept {
    return getProfileTensorValues(getBindingName(index), profile, select);
  }

  int32_t getNbIOTensors() const noexcept;
  const char* getIOTensorName(int32_t index) const noexcept { return getBindingName(index); }
  TensorIOMode getTensorIOMode(const char* name) const noexcept { return mode(-1, name); }
  Dims getTensorShape(const char* name) const noexcept { return detail::convert<Dims>(shape(-1, name)); }
  DataType getTensorDataType(const char* name) const noexcept { return type(-1, name); }
  TensorLocation getTensorLocation(const char* name) const noexcept { return location(-1, name); }
  bool isShapeInferenceIO(const char* name) const noexcept { return isShape(-1, name); }
  int32_t getTensorBytesPerComponent(const char* name, int32_t = 0) const noexcept { return elementSize(-1, name); }
  TensorFormat getTensorFormat(const char*, int32_t = 0) const noexcept { return TensorFormat::kLINEAR; }
  const char* getTensorFormatDesc(const char*, int32_t = 0) const noexcept { return "Row major linear format"; }
  int32_t getTensorVectorizedDim(const char*, int32_t = 0) const noexcept { return -1; }
  int32_t getTensorComponentsPerElement(const char*, int32_t = 0) const noexcept { return 1; }
  const char* getAliasedInputTensor(const char*) const noexcept { return nullptr; }
  Dims getProfileShape(const char* name, int32_t profile, OptProfileSelector select) const noexcept {
    return detail::convert<Dims>(profileShape(-1, name, profile, select));
  }
  const int32_t* getProfileTensorValues(const char* name, int32_t profile, OptProfileSelector select) const noexcept;
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile, OptProfileSelector select) const noexcept;

  const char* getName() const noexcept;
  /// 1 if the batch is explicit.
  int32_t getMaxBatchSize() const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  int32_t getNbLayers() const noexcept;
  bool isRefittable() const noexcept;
  int64_t getEngineStat(EngineStat stat) const noexcept;
  ProfilingVerbosity getProfilingVerbosity() const noexcept { return ProfilingVerbosity::kDETAILED; }
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept { return {}; }
  TacticSources getTacticSources() const noexcept { return 0; }
  bool isDebugTensor(const char*) const noexcept { return false; }

  /// A context brings its own memory and streams, and all weights are on the device.
  std::size_t getWorkspaceSize() const noexcept { return 0; }
  std::size_t getDeviceMemorySize() const noexcept { return 0; }
  std::size_t getDeviceMemorySizeForProfile(int32_t) const noexcept { return 0; }
  int64_t getDeviceMemorySizeV2() const noexcept { return 0; }
  int64_t getDeviceMemorySizeForProfileV2(int32_t) const noexcept { return 0; }
  int32_t getNbAuxStreams() const noexcept { return 0; }
  int64_t getStreamableWeightsSize() const noexcept { return 0; }
  int64_t getMinimumWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }
  FERRULE_OPTION(WeightStreamingBudget, int64_t, 0)
  FERRULE_OPTION(WeightStreamingBudgetV2, int64_t, 0)

 protected:
  ICudaEngine() = default;

 private:
  TensorIOMode mode(int32_t index, const char* name) const noexcept;
  DataType type(int32_t index, const char* name) const noexcept;
  int32_t elementSize(int32_t index, const char* name) const noexcept;
  TensorLocation location(int32_t index, const char* name) const noexcept;
  bool isShape(int32_t index, const char* name) const noexcept;
  detail::Extents shape(int32_t index, const char* name) const noexcept;
  detail::Extents profileShape(int32_t index, const char* name, int32_t profile, OptProfileSelector) const noexcept;
};

/// It copies the weights that it is given. The engine keeps all its own, so none is ever missing.
class TENSORRTAPI IRefitter : public detail::Object {
 public:
  bool setWeights(const char* layerName, WeightsRole role, Weights weights) noexcept;
  bool setNamedWeights(const char* name, Weights weights, TensorLocation location = TensorLocation::kHOST) noexcept;
  bool unsetNamedWeights(const char* name) noexcept;
  Weights getNamedWeights(const char* name) const noexcept;
  Weights getWeightsPrototype(const char* name) const noexcept;
  TensorLocation getWeightsLocation(const char*) const noexcept { return TensorLocation::kHOST; }
  int32_t getAll(int32_t size, const char** layerNames, WeightsRole* roles) noexcept;
  int32_t getAllWeights(int32_t size, const char** names) noexcept;
  int32_t getMissing(int32_t, const char**, WeightsRole*) noexcept { return 0; }
  int32_t getMissingWeights(int32_t, const char**) noexcept { return 0; }
  /// The engine's contexts take the new weights at their next run.
  bool refitCudaEngine() noexcept;
  bool refitCudaEngineAsync(cudaStream_t) noexcept { return refitCudaEngine(); }
  bool setDynamicRange(const char*, float, float) noexcept {
    return refuse("a refitter's setDynamicRange", "set the range on the network, and build again");
  }
  int32_t getTensorsWithDynamicRange(int32_t, const char**) const noexcept { return 0; }
  float getDynamicRangeMin(const char*) const noexcept { return 0; }
  float getDynamicRangeMax(const char*) const noexcept { return 0; }
  FERRULE_OPTION(WeightsValidation, bool, true)
  FERRULE_OPTION(MaxThreads, int32_t, 1)

 protected:
  IRefitter() = default;
};

class TENSORRTAPI IRuntime : public detail::Object {
 public:
  ICudaEngine* deserializeCudaEngine(const void* blob, std::size_t size, IPluginFactory* factory = nullptr) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept;
  /// Another runtime like this one, since any release of Ferrule runs the engines of those before it.
  IRuntime* loadRuntime(const char* path) noexcept;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  int32_t getNbDLACores() const noexcept { return 0; }
  FERRULE_OPTION(GpuAllocator, IGpuAllocator*, 0)
  FERRULE_OPTION(DLACore, int32_t, -1)
  FERRULE_OPTION(MaxThreads, int32_t, 1)
  FERRULE_OPTION(EngineHostCodeAllowed, bool, false)
  FERRULE_OPTION(TempfileControlFlags, TempfileControlFlags, 3)
  FERRULE_TEXT_OPTION(TemporaryDirectory, nullptr)

 protected:
  IRuntime() = default;
};

TENSORRTAPI IRuntime* createInferRuntime(ILogger& logger) noexcept;
TENSORRTAPI IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept;

}  // namespace nvinfer1
