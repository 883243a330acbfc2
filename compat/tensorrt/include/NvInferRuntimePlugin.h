// IPlugin and the IPluginV2 family. The methods named `ferrule...` are how the library calls them.
#pragma once

#include "NvInferPluginBase.h"

namespace nvinfer1 {

/// The program owns it, and keeps it for as long as the engine runs.
class IPlugin : public detail::Plugin {
 public:
  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, const Dims* inputs, int32_t nbInputDims) = 0;
  virtual void configure(const Dims* inputs, int32_t nbInputs, const Dims* outputs, int32_t nbOutputs,
                         int32_t maxBatchSize) = 0;
  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual std::size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  virtual int32_t enqueue(int32_t batchSize, const void* const* inputs, void** outputs, void* workspace,
                          cudaStream_t stream) = 0;
  virtual std::size_t getSerializationSize() = 0;
  virtual void serialize(void* buffer) = 0;
  ~IPlugin() override = default;

  bool ferruleOutputShapes(detail::PluginShapes& shapes) override { return detail::applyPlainRule(*this, shapes); }
  bool ferruleSupports(const detail::PluginTensors& tensors) override {
    return tensors.all[0].type != DataType::kHALF && tensors.all[0].type != DataType::kBF16;
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<Dims> all = tensors.shapes();
    configure(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs, tensors.batch);
    return true;
  }
  std::size_t ferruleWorkspace(const detail::PluginTensors& tensors) override {
    return getWorkspaceSize(tensors.batch);
  }
  int32_t ferruleEnqueue(const detail::PluginTensors& tensors, void** at, void* workspace,
                         cudaStream_t stream) override {
    return enqueue(tensors.batch, at, at + tensors.inputs, workspace, stream);
  }
};

class IPluginExt : public IPlugin {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(const Dims* inputs, int32_t nbInputs, const Dims* outputs, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  void configure(const Dims*, int32_t, const Dims*, int32_t, int32_t) override {}

  bool ferruleSupports(const detail::PluginTensors& tensors) override {
    return supportsFormat(tensors.all[0].type, PluginFormat::kLINEAR);
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<Dims> all = tensors.shapes();
    configureWithFormat(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs, tensors.all[0].type,
                        PluginFormat::kLINEAR, tensors.batch);
    return true;
  }
};

/// Makes an engine's IPlugins again when it is loaded.
class IPluginFactory {
 public:
  virtual IPlugin* createPlugin(const char* layerName, const void* data, std::size_t length) = 0;
  virtual ~IPluginFactory() = default;
};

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
  ~IPluginV2() override = default;

  bool ferruleOutputShapes(detail::PluginShapes& shapes) override { return detail::applyPlainRule(*this, shapes); }
  bool ferruleSupports(const detail::PluginTensors& tensors) override {
    return supportsFormat(tensors.all[0].type, PluginFormat::kLINEAR);
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<Dims> all = tensors.shapes();
    configureWithFormat(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs, tensors.all[0].type,
                        PluginFormat::kLINEAR, tensors.batch);
    return true;
  }
  std::size_t ferruleWorkspace(const detail::PluginTensors& tensors) override {
    return getWorkspaceSize(tensors.batch);
  }
  int32_t ferruleEnqueue(const detail::PluginTensors& tensors, void** at, void* workspace,
                         cudaStream_t stream) override {
    return enqueue(tensors.batch, at, at + tensors.inputs, workspace, stream);
  }
};

class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, const DataType* inputTypes, int32_t nbInputs) const = 0;
  /// Every tensor is given whole, for each item of the batch, whatever these two say.
  virtual bool isOutputBroadcastAcrossBatch(int32_t, const bool*, int32_t) const { return false; }
  virtual bool canBroadcastInputAcrossBatch(int32_t) const { return false; }
  virtual void configurePlugin(const Dims* inputDims, int32_t nbInputs, const Dims* outputDims, int32_t nbOutputs,
                               const DataType* inputTypes, const DataType* outputTypes, const bool* inputIsBroadcast,
                               const bool* outputIsBroadcast, PluginFormat format, int32_t maxBatchSize) = 0;
  /// There is a handle of cuDNN or cuBLAS if the plugin's own library links that one. The allocator is null.
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) {}
  virtual void detachFromContext() {}
  IPluginV2Ext* clone() const override = 0;
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat, int32_t) override {}

  bool ferruleOutputTypes(detail::PluginTensors& tensors) override {
    const std::vector<DataType> types = tensors.types();
    for (int32_t i = 0; i < tensors.outputs; ++i)
      tensors.all[tensors.inputs + i].type = getOutputDataType(i, types.data(), tensors.inputs);
    return true;
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<Dims> all = tensors.shapes();
    const std::vector<DataType> types = tensors.types();
    const std::vector<char> zeros(all.size());
    const bool* const none = reinterpret_cast<const bool*>(zeros.data());
    configurePlugin(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs, types.data(),
                    types.data() + tensors.inputs, none, none, PluginFormat::kLINEAR, tensors.batch);
    return true;
  }
  void ferruleAttach(cudnnContext* cudnn, cublasContext* cublas) override { attachToContext(cudnn, cublas, nullptr); }
  void ferruleDetach() override { detachFromContext(); }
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

  bool ferruleSupports(const detail::PluginTensors& tensors) override {
    return detail::supportsEach(*this, tensors.descriptions(), tensors);
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<PluginTensorDesc> all = tensors.descriptions();
    configurePlugin(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs);
    return true;
  }
};

class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;

  IPluginV2DynamicExt* clone() const override = 0;
  virtual DimsExprs getOutputDimensions(int32_t index, const DimsExprs* inputs, int32_t nbInputs, IExprBuilder&) = 0;
  virtual bool supportsFormatCombination(int32_t pos, const PluginTensorDesc* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual void configurePlugin(const DynamicPluginTensorDesc* in, int32_t nbInputs, const DynamicPluginTensorDesc* out,
                               int32_t nbOutputs) = 0;
  virtual std::size_t getWorkspaceSize(const PluginTensorDesc* in, int32_t nbInputs, const PluginTensorDesc* out,
                                       int32_t nbOutputs) const = 0;
  virtual int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs,
                          void* const* outputs, void* workspace, cudaStream_t stream) = 0;

  // The forms for an implicit batch, which are never called.
  using IPluginV2::enqueue;
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) override { return Dims(); }
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  std::size_t getWorkspaceSize(int32_t) const override { return 0; }
  void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*, const bool*,
                       const bool*, PluginFormat, int32_t) override {}

  bool ferruleSeesBatch() const override { return true; }
  bool ferruleOutputShapes(detail::PluginShapes& shapes) override {
    for (int32_t i = 0; i < shapes.output_count; ++i)
      shapes.outputs[i] = getOutputDimensions(i, shapes.inputs, shapes.input_count, *shapes.builder);
    return true;
  }
  bool ferruleSupports(const detail::PluginTensors& tensors) override {
    return detail::supportsEach(*this, tensors.descriptions(), tensors);
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<DynamicPluginTensorDesc> all = tensors.ranges();
    configurePlugin(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs);
    return true;
  }
  std::size_t ferruleWorkspace(const detail::PluginTensors& tensors) override {
    const std::vector<PluginTensorDesc> all = tensors.descriptions();
    return getWorkspaceSize(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs);
  }
  int32_t ferruleEnqueue(const detail::PluginTensors& tensors, void** at, void* workspace,
                         cudaStream_t stream) override {
    const std::vector<PluginTensorDesc> all = tensors.descriptions();
    return enqueue(all.data(), all.data() + tensors.inputs, at, at + tensors.inputs, workspace, stream);
  }
};

class IPluginCreator : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN CREATOR_V1", 1, 0}; }
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const PluginFieldCollection* getFieldNames() = 0;
  virtual IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fields) = 0;
  virtual IPluginV2* deserializePlugin(const char* name, const void* data, std::size_t length) = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
  virtual const char* getPluginNamespace() const = 0;
};

}  // namespace nvinfer1
