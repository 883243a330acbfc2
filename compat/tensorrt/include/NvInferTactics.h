// TensorRT's own search for kernels. Ferrule has another, whose results are in the engine, so these steer nothing.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

struct TimingCacheKey {
  uint8_t data[16];
};

struct TimingCacheValue {
  static constexpr uint64_t kINVALID_TACTIC_HASH = UINT64_MAX;
  uint64_t tacticHash;
  float timingMSec;
};

/// Always empty.
class TENSORRTAPI ITimingCache : public detail::Object {
 public:
  IHostMemory* serialize() const noexcept;
  bool combine(const ITimingCache&, bool) noexcept { return true; }
  bool reset() noexcept { return true; }
  int64_t queryKeys(TimingCacheKey*, int64_t) const noexcept { return 0; }
  TimingCacheValue query(const TimingCacheKey&) const noexcept { return TimingCacheValue{UINT64_MAX, -1}; }
  bool update(const TimingCacheKey&, const TimingCacheValue&) noexcept { return false; }
};

// A selector is never called, so no object of these four classes exists.
class IAlgorithmIOInfo {
 public:
  virtual TensorFormat getTensorFormat() const = 0;
  virtual DataType getDataType() const = 0;
  virtual Dims getStrides() const = 0;
  virtual int64_t getVectorizedDim() const = 0;
  virtual int64_t getComponentsPerElement() const = 0;
  virtual ~IAlgorithmIOInfo() = default;
};

class IAlgorithmVariant {
 public:
  virtual int64_t getImplementation() const = 0;
  virtual int64_t getTactic() const = 0;
  virtual ~IAlgorithmVariant() = default;
};

class IAlgorithmContext {
 public:
  virtual const char* getName() const = 0;
  virtual Dims getDimensions(int32_t index, OptProfileSelector select) const = 0;
  virtual int32_t getNbInputs() const = 0;
  virtual int32_t getNbOutputs() const = 0;
  virtual ~IAlgorithmContext() = default;
};

class IAlgorithm {
 public:
  virtual const IAlgorithmIOInfo& getAlgorithmIOInfo(int32_t index) const = 0;
  virtual const IAlgorithmIOInfo* getAlgorithmIOInfoByIndex(int32_t index) const = 0;
  virtual const IAlgorithmVariant& getAlgorithmVariant() const = 0;
  virtual float getTimingMSec() const = 0;
  virtual std::size_t getWorkspaceSize() const = 0;
  virtual ~IAlgorithm() = default;
};

class IAlgorithmSelector : public IVersionedInterface {
 public:
  virtual int32_t selectAlgorithms(const IAlgorithmContext& context, const IAlgorithm* const* choices,
                                   int32_t nbChoices, int32_t* selection) = 0;
  virtual void reportAlgorithms(const IAlgorithmContext* const* contexts, const IAlgorithm* const* choices,
                                int32_t nbAlgorithms) = 0;
};

}  // namespace nvinfer1
