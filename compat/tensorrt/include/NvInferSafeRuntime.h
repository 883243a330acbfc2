#pragma once

#include "NvInferRuntime.h"

namespace nvinfer1 {

/// There is no safety runtime, and nothing makes these objects. They are for programs that mention one beside the
/// usual.
namespace safe {

class ICudaEngine;

class IExecutionContext {
 public:
  virtual ~IExecutionContext() = default;
  virtual const ICudaEngine& getEngine() const noexcept = 0;
  virtual Dims getStrides(int32_t binding) const noexcept = 0;
  virtual Dims getTensorStrides(const char* name) const noexcept = 0;
  virtual bool setInputTensorAddress(const char* name, const void* address) noexcept = 0;
  virtual bool setOutputTensorAddress(const char* name, void* address) noexcept = 0;
  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;
};

class ICudaEngine {
 public:
  virtual ~ICudaEngine() = default;
  virtual IExecutionContext* createExecutionContext() noexcept = 0;
  virtual int32_t getNbBindings() const noexcept = 0;
  virtual bool bindingIsInput(int32_t binding) const noexcept = 0;
  virtual const char* getBindingName(int32_t binding) const noexcept = 0;
  virtual Dims getBindingDimensions(int32_t binding) const noexcept = 0;
  virtual int32_t getBindingComponentsPerElement(int32_t binding) const noexcept = 0;
  virtual int32_t getBindingVectorizedDim(int32_t binding) const noexcept = 0;
  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual const char* getIOTensorName(int32_t index) const noexcept = 0;
  virtual Dims getTensorShape(const char* name) const noexcept = 0;
  virtual DataType getTensorDataType(const char* name) const noexcept = 0;
  virtual TensorIOMode getTensorIOMode(const char* name) const noexcept = 0;
  virtual int32_t getTensorComponentsPerElement(const char* name) const noexcept = 0;
  virtual int32_t getTensorVectorizedDim(const char* name) const noexcept = 0;
};

class IRuntime {
 public:
  virtual ~IRuntime() = default;
  virtual ICudaEngine* deserializeCudaEngine(const void* bytes, size_t size) noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
};

}  // namespace safe
}  // namespace nvinfer1
