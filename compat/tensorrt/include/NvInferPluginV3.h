// IPluginV3 and its capabilities. The methods named `ferrule...` are how the library calls them.
#pragma once

#include "NvInferPluginBase.h"

namespace nvinfer1 {

class IPluginV3;

class IPluginCapability : public IVersionedInterface {};

class IPluginResourceContext {
 public:
  virtual IGpuAllocator* getGpuAllocator() const = 0;
  virtual IErrorRecorder* getErrorRecorder() const = 0;
  virtual ~IPluginResourceContext() = default;
};

class IPluginV3OneCore : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN_V3ONE_CORE", 1, 0}; }
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const char* getPluginNamespace() const = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN_V3ONE_BUILD", 1, 0}; }
  virtual int32_t getNbOutputs() const = 0;
  virtual int32_t getOutputDataTypes(DataType* outputTypes, int32_t nbOutputs, const DataType* inputTypes,
                                     int32_t nbInputs) const = 0;
  virtual int32_t getOutputShapes(const DimsExprs* inputs, int32_t nbInputs, const DimsExprs* shapeInputs,
                                  int32_t nbShapeInputs, DimsExprs* outputs, int32_t nbOutputs, IExprBuilder&) = 0;
  virtual bool supportsFormatCombination(int32_t pos, const DynamicPluginTensorDesc* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual int32_t configurePlugin(const DynamicPluginTensorDesc* in, int32_t nbInputs,
                                  const DynamicPluginTensorDesc* out, int32_t nbOutputs) = 0;
  virtual std::size_t getWorkspaceSize(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                                       int32_t) const {
    return 0;
  }
  /// The first tactic is taken.
  virtual int32_t getValidTactics(int32_t*, int32_t) { return 0; }
  virtual int32_t getNbTactics() { return 0; }
  virtual const char* getTimingCacheID() { return nullptr; }
  virtual int32_t getFormatCombinationLimit() { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual const char* getMetadataString() { return nullptr; }
  /// A plugin whose output is one of its inputs is refused.
  virtual int32_t getAliasedInput(int32_t) { return -1; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN_V3ONE_BUILD", 2, 0}; }
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN_V3ONE_RUNTIME", 1, 0}; }
  virtual int32_t setTactic(int32_t) { return 0; }
  virtual int32_t onShapeChange(const PluginTensorDesc* in, int32_t nbInputs, const PluginTensorDesc* out,
                                int32_t nbOutputs) = 0;
  virtual int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs,
                          void* const* outputs, void* workspace, cudaStream_t stream) = 0;
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) = 0;
  virtual const PluginFieldCollection* getFieldsToSerialize() = 0;
};

class IPluginV3 : public IVersionedInterface, public detail::Plugin {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN", 1, 0}; }
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) = 0;
  virtual IPluginV3* clone() = 0;
  ~IPluginV3() override = default;

  IPluginV3OneBuild* ferruleBuild() {
    return static_cast<IPluginV3OneBuild*>(getCapabilityInterface(PluginCapabilityType::kBUILD));
  }
  IPluginV3OneRuntime* ferruleRuntime() {
    return static_cast<IPluginV3OneRuntime*>(getCapabilityInterface(PluginCapabilityType::kRUNTIME));
  }
  bool ferruleSeesBatch() const override { return true; }
  bool ferruleOutputTypes(detail::PluginTensors& tensors) override {
    std::vector<DataType> types = tensors.types();
    const int32_t status = ferruleBuild()->getOutputDataTypes(types.data() + tensors.inputs, tensors.outputs,
                                                              types.data(), tensors.inputs);
    for (std::size_t i = 0; i < types.size(); ++i) tensors.all[i].type = types[i];
    return status == 0;
  }
  bool ferruleOutputShapes(detail::PluginShapes& shapes) override {
    return ferruleBuild()->getOutputShapes(shapes.inputs, shapes.input_count, shapes.inputs + shapes.input_count,
                                           shapes.shape_input_count, shapes.outputs, shapes.output_count,
                                           *shapes.builder) == 0;
  }
  bool ferruleSupports(const detail::PluginTensors& tensors) override {
    return detail::supportsEach(*ferruleBuild(), tensors.ranges(), tensors);
  }
  bool ferruleConfigure(const detail::PluginTensors& tensors) override {
    const std::vector<DynamicPluginTensorDesc> all = tensors.ranges();
    return ferruleBuild()->configurePlugin(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs) ==
           0;
  }
  virtual bool ferruleChangeShapes(const detail::PluginTensors& tensors) {
    const std::vector<PluginTensorDesc> all = tensors.descriptions();
    return ferruleRuntime()->onShapeChange(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs) ==
           0;
  }
  std::size_t ferruleWorkspace(const detail::PluginTensors& tensors) override {
    const std::vector<DynamicPluginTensorDesc> all = tensors.ranges();
    return ferruleBuild()->getWorkspaceSize(all.data(), tensors.inputs, all.data() + tensors.inputs, tensors.outputs);
  }
  int32_t ferruleEnqueue(const detail::PluginTensors& tensors, void** at, void* workspace,
                         cudaStream_t stream) override {
    const std::vector<PluginTensorDesc> all = tensors.descriptions();
    return ferruleRuntime()->enqueue(all.data(), all.data() + tensors.inputs, at, at + tensors.inputs, workspace,
                                     stream);
  }
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{"PLUGIN CREATOR_V3ONE", 1, 0}; }
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const char* getPluginNamespace() const = 0;
  virtual const PluginFieldCollection* getFieldNames() = 0;
  virtual IPluginV3* createPlugin(const char* name, const PluginFieldCollection* fields, TensorRTPhase phase) = 0;
};

}  // namespace nvinfer1
