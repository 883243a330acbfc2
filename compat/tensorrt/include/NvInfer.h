// Building engines. Settings that only steer TensorRT's own search are accepted, and change nothing.
#pragma once

#include "NvInferNetwork.h"
#include "NvInferRuntime.h"

namespace nvinfer1 {

enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kSTRICT_TYPES,
  kREFIT,
  kTF32 = NV_TENSORRT_MAJOR >= 10 ? 6 : 7,
  kDISABLE_TIMING_CACHE = NV_TENSORRT_MAJOR >= 10 ? 7 : 6,
  kSPARSE_WEIGHTS = 8,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE = 15,
  kBF16 = 17,
};
using BuilderFlags = uint32_t;

enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH = 0,
  kEXPLICIT_PRECISION = 1,
  kSTRONGLY_TYPED = NV_TENSORRT_MAJOR >= 11 ? 0 : 1,
};
using NetworkDefinitionCreationFlags = uint32_t;

enum class DeviceType : int32_t { kGPU, kDLA };
enum class MemoryPoolType : int32_t { kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM };
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED };
enum class CalibrationAlgoType : int32_t {
  kLEGACY_CALIBRATION,
  kENTROPY_CALIBRATION,
  kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION
};

/// Never called: a build that asks for INT8 uses FP16.
class IInt8Calibrator {
 public:
  virtual int32_t getBatchSize() const = 0;
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) = 0;
  virtual const void* readCalibrationCache(std::size_t& length) = 0;
  virtual void writeCalibrationCache(const void* data, std::size_t length) = 0;
  virtual CalibrationAlgoType getAlgorithm() { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
  virtual ~IInt8Calibrator() = default;
};
class IInt8EntropyCalibrator : public IInt8Calibrator {};
class IInt8EntropyCalibrator2 : public IInt8Calibrator {};
class IInt8MinMaxCalibrator : public IInt8Calibrator {};

/// The builder owns it.
class TENSORRTAPI IOptimizationProfile {
 public:
  bool setDimensions(const char* name, OptProfileSelector select, const Dims& dims) noexcept {
    return setShape(name, select, detail::widen(dims));
  }
  Dims getDimensions(const char* name, OptProfileSelector select) const noexcept {
    return detail::convert<Dims>(shape(name, select));
  }
  /// The build checks it.
  bool isValid() const noexcept { return true; }

 protected:
  IOptimizationProfile() = default;
  ~IOptimizationProfile() = default;

 private:
  bool setShape(const char* name, OptProfileSelector select, const detail::Extents& shape) noexcept;
  detail::Extents shape(const char* name, OptProfileSelector select) const noexcept;
};

/// Always empty, since an engine holds its own tuning results.
class TENSORRTAPI ITimingCache : public detail::Object {
 public:
  IHostMemory* serialize() const noexcept;
  bool combine(const ITimingCache&, bool) noexcept { return true; }
  bool reset() noexcept { return true; }
};

class TENSORRTAPI IBuilderConfig : public detail::Object {
 public:
  void setFlags(BuilderFlags flags) noexcept;
  BuilderFlags getFlags() const noexcept;
  void setFlag(BuilderFlag flag) noexcept { setFlags(getFlags() | 1U << static_cast<int32_t>(flag)); }
  void clearFlag(BuilderFlag flag) noexcept { setFlags(getFlags() & ~(1U << static_cast<int32_t>(flag))); }
  bool getFlag(BuilderFlag flag) const noexcept { return (getFlags() >> static_cast<int32_t>(flag) & 1U) != 0; }
  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  void setDefaultDeviceType(DeviceType type) noexcept;
  void setBuilderOptimizationLevel(int32_t level) noexcept;
  ITimingCache* createTimingCache(const void*, std::size_t) const { return new ITimingCache; }
  bool setTimingCache(const ITimingCache&, bool) noexcept { return true; }
  const ITimingCache* getTimingCache() const noexcept;

  void setMaxWorkspaceSize(std::size_t) noexcept {}
  void setMemoryPoolLimit(MemoryPoolType, std::size_t) noexcept {}
  void setInt8Calibrator(IInt8Calibrator*) noexcept {}
  bool setCalibrationProfile(const IOptimizationProfile*) noexcept { return true; }
  void setMinTimingIterations(int32_t) noexcept {}
  void setAvgTimingIterations(int32_t) noexcept {}
  void setDLACore(int32_t) noexcept {}
  void setProfileStream(cudaStream_t) noexcept {}
  void setProfilingVerbosity(ProfilingVerbosity) noexcept {}
  bool setTacticSources(uint32_t) noexcept { return true; }

 protected:
  IBuilderConfig() = default;
};

class TENSORRTAPI IBuilder : public detail::Object {
 public:
  /// With an implicit batch.
  INetworkDefinition* createNetwork() noexcept;
  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept;
  IBuilderConfig* createBuilderConfig() noexcept;
  IOptimizationProfile* createOptimizationProfile() noexcept;
  ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept;
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept;

  void setMaxBatchSize(int32_t size) noexcept;
  int32_t getMaxBatchSize() const noexcept;
  void setFp16Mode(bool on) noexcept { setMode(BuilderFlag::kFP16, on); }
  void setHalf2Mode(bool on) noexcept { setFp16Mode(on); }
  void setInt8Mode(bool on) noexcept { setMode(BuilderFlag::kINT8, on); }
  void allowGPUFallback(bool on) noexcept { setMode(BuilderFlag::kGPU_FALLBACK, on); }
  bool getFp16Mode() const noexcept { return mode(BuilderFlag::kFP16); }
  bool getHalf2Mode() const noexcept { return getFp16Mode(); }
  bool getInt8Mode() const noexcept { return mode(BuilderFlag::kINT8); }
  void setDefaultDeviceType(DeviceType type) noexcept;
  /// An FP16 engine runs on every device, on a CPU in FP32.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return false; }
  int32_t getNbDLACores() const noexcept { return 0; }

  void setMaxWorkspaceSize(std::size_t) noexcept {}
  void setInt8Calibrator(IInt8Calibrator*) noexcept {}
  void setStrictTypeConstraints(bool) noexcept {}
  void setMinFindIterations(int32_t) noexcept {}
  void setAverageFindIterations(int32_t) noexcept {}
  void setDebugSync(bool) noexcept {}
  void setDLACore(int32_t) noexcept {}

 protected:
  IBuilder() = default;

 private:
  void setMode(BuilderFlag flag, bool on) noexcept;
  bool mode(BuilderFlag flag) const noexcept;
};

namespace detail {
TENSORRTAPI IBuilder* createBuilder(ILogger& logger, int32_t era) noexcept;
}

static inline IBuilder* createInferBuilder(ILogger& logger) noexcept {
  return detail::createBuilder(logger, NV_TENSORRT_MAJOR);
}

}  // namespace nvinfer1
