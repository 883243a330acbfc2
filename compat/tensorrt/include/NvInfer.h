// Building engines. docs/tensorrt.md lists the settings that are kept and change nothing.
#pragma once

#include "NvInferCalibrator.h"
#include "NvInferNetwork.h"
#include "NvInferRuntime.h"
#include "NvInferTactics.h"

namespace nvinfer1 {

/// A result of false from `stepComplete` ends the build.
class IProgressMonitor : public IVersionedInterface {
 public:
  virtual void phaseStart(const char* phase, const char* parent, int32_t nbSteps) = 0;
  virtual bool stepComplete(const char* phase, int32_t step) = 0;
  virtual void phaseFinish(const char* phase) = 0;
};

/// The builder owns it.
class TENSORRTAPI IOptimizationProfile : public detail::Object {
 public:
  bool setDimensions(const char* name, OptProfileSelector select, const Dims& dims) noexcept {
    return setShape(name, select, detail::widen(dims));
  }
  Dims getDimensions(const char* name, OptProfileSelector select) const noexcept {
    return detail::convert<Dims>(shape(name, select));
  }
  bool setShapeValues(const char* name, OptProfileSelector select, const int32_t* values, int32_t count) noexcept;
  bool setShapeValuesV2(const char* name, OptProfileSelector select, const int64_t* values, int32_t count) noexcept;
  int32_t getNbShapeValues(const char* name) const noexcept;
  const int32_t* getShapeValues(const char* name, OptProfileSelector select) const noexcept;
  const int64_t* getShapeValuesV2(const char* name, OptProfileSelector select) const noexcept;
  bool setExtraMemoryTarget(float) noexcept { return true; }
  float getExtraMemoryTarget() const noexcept { return 1; }
  /// The build checks it.
  bool isValid() const noexcept { return true; }

 protected:
  IOptimizationProfile() = default;
  ~IOptimizationProfile() override = default;

 private:
  bool setShape(const char* name, OptProfileSelector select, const detail::Extents& shape) noexcept;
  detail::Extents shape(const char* name, OptProfileSelector select) const noexcept;
};

namespace detail {

/// What was set on the builder up to release 7, and on its configuration from 6.
class TENSORRTAPI BuildOptions : public Object {
 public:
  FERRULE_FLAGS_OPTION(Flag, BuilderFlag)
  FERRULE_OPTION(Int8Calibrator, IInt8Calibrator*, 0)
  FERRULE_OPTION(DefaultDeviceType, DeviceType, DeviceType::kGPU)
  FERRULE_OPTION(DLACore, int32_t, -1)
  FERRULE_OPTION(EngineCapability, EngineCapability, EngineCapability::kSTANDARD)
  FERRULE_OPTION(MaxWorkspaceSize, std::size_t, 0)

  void setDeviceType(const ILayer* layer, DeviceType type) noexcept { keep("DeviceType", key(layer), (int64_t)type); }
  DeviceType getDeviceType(const ILayer* layer) const noexcept {
    return isDeviceTypeSet(layer) ? (DeviceType)kept("DeviceType", key(layer), 0) : getDefaultDeviceType();
  }
  bool isDeviceTypeSet(const ILayer* layer) const noexcept { return kept("DeviceType", key(layer), -1) >= 0; }
  void resetDeviceType(const ILayer* layer) noexcept { keep("DeviceType", key(layer), -1); }
  bool canRunOnDLA(const ILayer*) const noexcept { return false; }
  void reset() noexcept;

 private:
  static int64_t key(const ILayer* layer) noexcept { return reinterpret_cast<intptr_t>(layer); }
};

}  // namespace detail

class TENSORRTAPI IBuilderConfig : public detail::BuildOptions {
 public:
  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept;
  const IOptimizationProfile* getCalibrationProfile() noexcept;
  FERRULE_OPTION(BuilderOptimizationLevel, int32_t, 3)
  FERRULE_OPTION(ProgressMonitor, IProgressMonitor*, 0)
  FERRULE_OPTION(ProfilingVerbosity, ProfilingVerbosity, ProfilingVerbosity::kLAYER_NAMES_ONLY)

  ITimingCache* createTimingCache(const void*, std::size_t) const { return new ITimingCache; }
  bool setTimingCache(const ITimingCache&, bool) noexcept { return true; }
  const ITimingCache* getTimingCache() const noexcept;
  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t size) noexcept { keep("pool", (int)pool, (int64_t)size); }
  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept { return (std::size_t)kept("pool", (int)pool, 0); }
  void setPreviewFeature(PreviewFeature feature, bool on) noexcept { keep("preview", (int)feature, on ? 1 : 0); }
  bool getPreviewFeature(PreviewFeature feature) const noexcept { return kept("preview", (int)feature, 0) != 0; }
  void setPluginsToSerialize(const char* const*, int32_t count) noexcept {
    if (count > 0) ignore("setPluginsToSerialize", "an engine holds no code, so load those libraries before it");
  }
  const char* getPluginToSerialize(int32_t) const noexcept { return nullptr; }
  int32_t getNbPluginsToSerialize() const noexcept { return 0; }
  const char* getAllBuildRoutes() const noexcept { return ""; }
  FERRULE_FLAGS_OPTION(QuantizationFlag, QuantizationFlag)
  FERRULE_OPTION(AlgorithmSelector, IAlgorithmSelector*, 0)
  FERRULE_OPTION(AvgTimingIterations, int32_t, 1)
  FERRULE_OPTION(HardwareCompatibilityLevel, HardwareCompatibilityLevel, HardwareCompatibilityLevel::kNONE)
  FERRULE_OPTION(L2LimitForTiling, int64_t, -1)
  FERRULE_OPTION(MaxAuxStreams, int32_t, -1)
  FERRULE_OPTION(MaxNbTactics, int32_t, -1)
  FERRULE_OPTION(MinTimingIterations, int32_t, 1)
  FERRULE_OPTION(ProfileStream, cudaStream_t, 0)
  FERRULE_OPTION(RuntimePlatform, RuntimePlatform, RuntimePlatform::kSAME_AS_BUILD)
  FERRULE_OPTION(TacticSources, TacticSources, 0)
  FERRULE_OPTION(TilingOptimizationLevel, TilingOptimizationLevel, TilingOptimizationLevel::kNONE)
  FERRULE_TEXT_OPTION(BuildRoute, "")
  FERRULE_TEXT_OPTION(RemoteAutoTuningConfig, "")

 protected:
  IBuilderConfig() = default;
};

/// Its own modes and those of a configuration add up.
class TENSORRTAPI IBuilder : public detail::BuildOptions {
 public:
  /// With an implicit batch.
  INetworkDefinition* createNetwork() noexcept;
  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept;
  IBuilderConfig* createBuilderConfig() noexcept;
  IOptimizationProfile* createOptimizationProfile() noexcept;
  ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept;
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config,
                                      IHostMemory*& kernelText) noexcept {
    kernelText = ITimingCache().serialize();
    return buildSerializedNetwork(network, config);
  }
  bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                      IStreamWriter& writer) noexcept;
  bool isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  using BuildOptions::reset;
  void reset(INetworkDefinition&) noexcept { reset(); }

  FERRULE_OPTION(MaxBatchSize, int32_t, 1)
  FERRULE_OPTION(GpuAllocator, IGpuAllocator*, 0)
  FERRULE_OPTION(MaxThreads, int32_t, 1)
  FERRULE_OPTION(MinFindIterations, int32_t, 1)
  FERRULE_OPTION(AverageFindIterations, int32_t, 1)
#define FERRULE_MODE(Name, flag)                                                                       \
  void set##Name(bool on) noexcept { on ? setFlag(BuilderFlag::flag) : clearFlag(BuilderFlag::flag); } \
  bool get##Name() const noexcept { return getFlag(BuilderFlag::flag); }
  FERRULE_MODE(Fp16Mode, kFP16)
  FERRULE_MODE(Half2Mode, kFP16)
  FERRULE_MODE(Int8Mode, kINT8)
  FERRULE_MODE(Refittable, kREFIT)
  FERRULE_MODE(StrictTypeConstraints, kSTRICT_TYPES)
  FERRULE_MODE(DebugSync, kDEBUG)
  FERRULE_MODE(GPUFallback, kGPU_FALLBACK)
#undef FERRULE_MODE
  void allowGPUFallback(bool on) noexcept { setGPUFallback(on); }

  /// An engine of any precision runs on every device.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }

 protected:
  IBuilder() = default;
};

namespace detail {
TENSORRTAPI IBuilder* createBuilder(ILogger& logger, int32_t era) noexcept;
}

static inline IBuilder* createInferBuilder(ILogger& logger) noexcept {
  return detail::createBuilder(logger, NV_TENSORRT_MAJOR);
}

}  // namespace nvinfer1
