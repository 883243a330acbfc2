// What plugins of every kind share, and their registry. A plugin's tensors are always in the linear format.
#pragma once

#include <deque>
#include <vector>

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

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

struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

namespace detail {

/// One extent of a plugin's tensor. The plugin's rule is asked again for each size, so an expression is only its value.
struct PluginExtent {
  bool is_known;
  int64_t value;
  /// The output that gives the extent, of which `value` is then the bound; -1 if it does not depend on data.
  int32_t size_output;
  /// Whether it was computed from such an extent.
  bool is_derived;
};

/// False for a division by zero or an overflow.
TENSORRTAPI bool combineExtents(DimensionOperation operation, int64_t first, int64_t second, int64_t& result) noexcept;

}  // namespace detail

class IDimensionExpr {
 public:
  bool isConstant() const noexcept { return extent.is_known && !isSizeTensor(); }
  bool isSizeTensor() const noexcept { return extent.size_output >= 0; }
  detail::Extent getConstantValue() const noexcept {
    *guessed = *guessed || !extent.is_known;
    return static_cast<detail::Extent>(extent.is_known ? extent.value : 1);
  }

  /// For the library. `guessed` says that an unknown extent was taken for a constant.
  detail::PluginExtent extent;
  bool* guessed;
};

class IExprBuilder {
 public:
  const IDimensionExpr* constant(int64_t value) { return make({true, value, -1, false}); }
  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& first, const IDimensionExpr& second) {
    const detail::PluginExtent &a = first.extent, &b = second.extent;
    int64_t value = 0;
    const bool is_known = a.is_known && b.is_known && detail::combineExtents(op, a.value, b.value, value);
    return make({is_known, value, -1, a.is_derived || b.is_derived || first.isSizeTensor() || second.isSizeTensor()});
  }
  const IDimensionExpr* declareSizeTensor(int32_t output, const IDimensionExpr&, const IDimensionExpr& upper) {
    return make({upper.extent.is_known, upper.extent.value, output, false});
  }

  /// For the library.
  const IDimensionExpr* make(const detail::PluginExtent& extent) {
    expressions.push_back(IDimensionExpr{extent, &guessed});
    return &expressions.back();
  }
  std::deque<IDimensionExpr> expressions;
  bool guessed = false;
};

class DimsExprs {
 public:
  int32_t nbDims;
  const IDimensionExpr* d[8];
};

namespace detail {

struct PluginTensor {
  DataType type;
  Extents shape;
  /// The greatest shape that the plugin is made ready for.
  Extents most;
};

/// A plugin's inputs and then its outputs. For a plugin that does not see the batch, the shapes leave it out.
struct PluginTensors {
  PluginTensor* all;
  int32_t inputs;
  int32_t outputs;
  int32_t batch;

  template <class T, class Make>
  std::vector<T> each(Make make) const {
    std::vector<T> list;
    for (int32_t i = 0; i < inputs + outputs; ++i) list.push_back(make(all[i]));
    return list;
  }
  static PluginTensorDesc describe(const PluginTensor& tensor) {
    return PluginTensorDesc{convert<Dims>(tensor.shape), tensor.type, TensorFormat::kLINEAR, 1};
  }
  std::vector<PluginTensorDesc> descriptions() const { return each<PluginTensorDesc>(describe); }
  std::vector<DynamicPluginTensorDesc> ranges() const {
    return each<DynamicPluginTensorDesc>([](const PluginTensor& tensor) {
      const Dims shape = convert<Dims>(tensor.shape);
      return DynamicPluginTensorDesc{describe(tensor), shape, convert<Dims>(tensor.most), shape};
    });
  }
  std::vector<Dims> shapes() const {
    return each<Dims>([](const PluginTensor& tensor) { return convert<Dims>(tensor.shape); });
  }
  std::vector<DataType> types() const {
    return each<DataType>([](const PluginTensor& tensor) { return tensor.type; });
  }
};

/// The shapes of a plugin's inputs, the values of its shape inputs, and room for the shapes of its outputs.
struct PluginShapes {
  const DimsExprs* inputs;
  int32_t input_count;
  int32_t shape_input_count;
  DimsExprs* outputs;
  int32_t output_count;
  IExprBuilder* builder;
};

/// How the library calls a plugin of any kind and release. A result of false means that the plugin has failed.
class Plugin {
 public:
  virtual bool ferruleIsBuiltIn() const { return false; }
  virtual bool ferruleSeesBatch() const { return false; }
  virtual bool ferruleOutputTypes(PluginTensors& tensors) {
    for (int32_t i = 0; i < tensors.outputs; ++i) tensors.all[tensors.inputs + i].type = tensors.all[0].type;
    return true;
  }
  virtual bool ferruleOutputShapes(PluginShapes& shapes) = 0;
  virtual bool ferruleSupports(const PluginTensors& tensors) = 0;
  virtual bool ferruleConfigure(const PluginTensors& tensors) = 0;
  virtual void ferruleAttach(cudnnContext*, cublasContext*) {}
  virtual void ferruleDetach() {}
  virtual std::size_t ferruleWorkspace(const PluginTensors& tensors) = 0;
  virtual int32_t ferruleEnqueue(const PluginTensors& tensors, void** addresses, void* workspace, cudaStream_t) = 0;

 protected:
  virtual ~Plugin() = default;
};

/// `ferruleOutputShapes` for a plugin whose rule takes plain numbers.
template <class Self>
bool applyPlainRule(Self& plugin, PluginShapes& shapes) {
  std::vector<Dims> inputs(static_cast<std::size_t>(shapes.input_count), Dims());
  for (int32_t i = 0; i < shapes.input_count; ++i) {
    Dims& input = inputs[static_cast<std::size_t>(i)];
    input.nbDims = shapes.inputs[i].nbDims;
    for (int32_t axis = 0; axis < input.nbDims; ++axis) input.d[axis] = shapes.inputs[i].d[axis]->getConstantValue();
  }
  for (int32_t i = 0; i < shapes.output_count; ++i) {
    const Dims output = plugin.getOutputDimensions(i, inputs.data(), shapes.input_count);
    shapes.outputs[i].nbDims = output.nbDims;
    for (int32_t axis = 0; axis < output.nbDims && axis < 8; ++axis)
      shapes.outputs[i].d[axis] = shapes.builder->constant(output.d[axis]);
  }
  return true;
}

/// Asks about each tensor in turn.
template <class Self, class Description>
bool supportsEach(Self& plugin, const std::vector<Description>& all, const PluginTensors& tensors) {
  for (int32_t i = 0; i < tensors.inputs + tensors.outputs; ++i) {
    if (!plugin.supportsFormatCombination(i, all.data(), tensors.inputs, tensors.outputs)) return false;
  }
  return true;
}

}  // namespace detail

class IPluginCreator;

/// A creator leaves the registry when it is destroyed.
class IPluginCreatorInterface : public IVersionedInterface {
 public:
  ~IPluginCreatorInterface() override;
};

class IPluginResource : public IVersionedInterface {
 public:
  virtual int32_t release() = 0;
  virtual IPluginResource* clone() = 0;
};

/// The lists that it gives stay valid until it changes.
class TENSORRTAPI IPluginRegistry : public detail::Object {
 public:
  using PluginLibraryHandle = void*;

  /// Registering the name of a built-in plugin succeeds, and models go on using the built-in one.
  bool registerCreator(IPluginCreatorInterface& creator, const char* pluginNamespace) noexcept;
  bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept;
  IPluginCreatorInterface* getCreator(const char* name, const char* version, const char* pluginNamespace = "") noexcept;
  IPluginCreator* getPluginCreator(const char* name, const char* version, const char* pluginNamespace = "") noexcept;
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept;
  IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept;
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* count) noexcept { return getAllCreators(count); }
  /// A library stays loaded, since engines may hold its plugins.
  PluginLibraryHandle loadLibrary(const char* path) noexcept;
  void deregisterLibrary(PluginLibraryHandle) noexcept {}
  IPluginResource* acquirePluginResource(const char* key, IPluginResource* resource) noexcept;
  int32_t releasePluginResource(const char* key) noexcept;
  /// There is one registry.
  void setParentSearchEnabled(bool) noexcept {}
  bool isParentSearchEnabled() const noexcept { return true; }

 protected:
  IPluginRegistry() = default;
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;

namespace nvinfer1 {

using ::getPluginRegistry;

inline IPluginRegistry* getBuilderPluginRegistry(EngineCapability) noexcept { return getPluginRegistry(); }
inline IPluginCreatorInterface::~IPluginCreatorInterface() { getPluginRegistry()->deregisterCreator(*this); }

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
