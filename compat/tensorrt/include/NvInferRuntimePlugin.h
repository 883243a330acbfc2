// Plugins and their registry. A plugin runs in FP32, in the linear format, on the engine's device.
#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class IGpuAllocator;
using PluginFormat = TensorFormat;

enum class PluginFieldType : int32_t { kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR, kDIMS, kUNKNOWN };

class PluginField {
 public:
  PluginField(const char* fieldName = nullptr, const void* fieldData = nullptr,
              PluginFieldType fieldType = PluginFieldType::kUNKNOWN, int32_t fieldLength = 0) noexcept
      : name(fieldName), data(fieldData), type(fieldType), length(fieldLength) {}
  const char* name;
  const void* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  int32_t nbFields;
  const PluginField* fields;
};

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

namespace detail {

/// A plugin's inputs and then its outputs, without the batch.
struct PluginTensors {
  static constexpr int32_t most = 64;
  int32_t inputs;
  int32_t outputs;
  int32_t batch;
  Extents shapes[most];
  DataType types[most];
};

template <class Shown>
struct PluginDims {
  explicit PluginDims(const PluginTensors& tensors) : all() {
    for (int32_t i = 0; i < tensors.inputs + tensors.outputs; ++i) all[i] = convert<Shown>(tensors.shapes[i]);
  }
  Shown all[PluginTensors::most];
};

/// How the library calls a plugin of any era.
class Plugin {
 public:
  virtual void describeOutputs(PluginTensors& tensors) = 0;
  /// False if it does not take these types.
  virtual bool configureFor(const PluginTensors& tensors) = 0;

 protected:
  virtual ~Plugin() = default;
};

}  // namespace detail

class IPluginV2 : public detail::Plugin {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char* getPluginType() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, const Dims* inputs, int32_t nbInputDims) = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(const Dims* inputDims, int32_t nbInputs, const Dims* outputDims, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual std::size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  /// A plugin overrides one of the two: the first up to release 7, the second from 8.
  virtual int32_t enqueue(int32_t batchSize, const void* const* inputs, void** outputs, void* workspace,
                          cudaStream_t stream) {
    return enqueue(batchSize, inputs, static_cast<void* const*>(outputs), workspace, stream);
  }
  virtual int32_t enqueue(int32_t, const void* const*, void* const*, void*, cudaStream_t) { return -1; }
  virtual std::size_t getSerializationSize() const = 0;
  virtual void serialize(void* buffer) const = 0;
  virtual void destroy() = 0;
  virtual IPluginV2* clone() const = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
  virtual const char* getPluginNamespace() const = 0;

  void describeOutputs(detail::PluginTensors& tensors) override {
    const detail::PluginDims<Dims> dims(tensors);
    for (int32_t i = 0; i < tensors.outputs; ++i) {
      tensors.shapes[tensors.inputs + i] = detail::widen(getOutputDimensions(i, dims.all, tensors.inputs));
      tensors.types[tensors.inputs + i] = DataType::kFLOAT;
    }
  }
  bool configureFor(const detail::PluginTensors& tensors) override {
    if (!supportsFormat(tensors.types[0], PluginFormat::kLINEAR)) return false;
    const detail::PluginDims<Dims> dims(tensors);
    configureWithFormat(dims.all, tensors.inputs, dims.all + tensors.inputs, tensors.outputs, tensors.types[0],
                        PluginFormat::kLINEAR, tensors.batch);
    return true;
  }
};

class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, const DataType* inputTypes, int32_t nbInputs) const = 0;
  virtual bool isOutputBroadcastAcrossBatch(int32_t index, const bool* inputIsBroadcast, int32_t nbInputs) const = 0;
  virtual bool canBroadcastInputAcrossBatch(int32_t inputIndex) const = 0;
  virtual void configurePlugin(const Dims* inputDims, int32_t nbInputs, const Dims* outputDims, int32_t nbOutputs,
                               const DataType* inputTypes, const DataType* outputTypes, const bool* inputIsBroadcast,
                               const bool* outputIsBroadcast, PluginFormat format, int32_t maxBatchSize) = 0;
  /// Ferrule has no cuDNN or cuBLAS handles to give, nor an allocator: all three are null.
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) {}
  virtual void detachFromContext() {}
  IPluginV2Ext* clone() const override = 0;
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat, int32_t) override {}

  void describeOutputs(detail::PluginTensors& tensors) override {
    IPluginV2::describeOutputs(tensors);
    for (int32_t i = 0; i < tensors.outputs; ++i) {
      tensors.types[tensors.inputs + i] = getOutputDataType(i, tensors.types, tensors.inputs);
    }
  }
  bool configureFor(const detail::PluginTensors& tensors) override {
    if (!supportsFormat(tensors.types[0], PluginFormat::kLINEAR)) return false;
    const detail::PluginDims<Dims> dims(tensors);
    const bool none[detail::PluginTensors::most] = {};
    configurePlugin(dims.all, tensors.inputs, dims.all + tensors.inputs, tensors.outputs, tensors.types,
                    tensors.types + tensors.inputs, none, none, PluginFormat::kLINEAR, tensors.batch);
    attachToContext(nullptr, nullptr, nullptr);
    return true;
  }
};

class IPluginV2IOExt : public IPluginV2Ext {
 public:
  virtual void configurePlugin(const PluginTensorDesc* in, int32_t nbInput, const PluginTensorDesc* out,
                               int32_t nbOutput) = 0;
  virtual bool supportsFormatCombination(int32_t pos, const PluginTensorDesc* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) const = 0;
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*, const bool*,
                       const bool*, PluginFormat, int32_t) override {}

  bool configureFor(const detail::PluginTensors& tensors) override {
    PluginTensorDesc all[detail::PluginTensors::most] = {};
    for (int32_t i = 0; i < tensors.inputs + tensors.outputs; ++i) {
      all[i] = PluginTensorDesc{detail::convert<Dims>(tensors.shapes[i]), tensors.types[i], TensorFormat::kLINEAR, 1};
      if (!supportsFormatCombination(i, all, tensors.inputs, tensors.outputs)) return false;
    }
    configurePlugin(all, tensors.inputs, all + tensors.inputs, tensors.outputs);
    attachToContext(nullptr, nullptr, nullptr);
    return true;
  }
};

class IPluginCreator {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const PluginFieldCollection* getFieldNames() = 0;
  virtual IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fields) = 0;
  virtual IPluginV2* deserializePlugin(const char* name, const void* data, std::size_t length) = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
  virtual const char* getPluginNamespace() const = 0;
  virtual ~IPluginCreator();
};

class TENSORRTAPI IPluginRegistry {
 public:
  /// Registering the name of a built-in plugin succeeds, and models go on using the built-in one.
  bool registerCreator(IPluginCreator& creator, const char* pluginNamespace) noexcept;
  bool deregisterCreator(const IPluginCreator& creator) noexcept;
  IPluginCreator* getPluginCreator(const char* name, const char* version, const char* pluginNamespace = "") noexcept;
  /// The list stays valid until the registry changes.
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept;

 protected:
  IPluginRegistry() = default;
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;

namespace nvinfer1 {

using ::getPluginRegistry;

inline IPluginCreator::~IPluginCreator() { getPluginRegistry()->deregisterCreator(*this); }

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { getPluginRegistry()->registerCreator(creator_, ""); }

 private:
  Creator creator_{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(name) \
  static nvinfer1::PluginRegistrar<name> pluginRegistrar##name {}
