// The tensors and layers of a network, which owns them. NvInferLayerTable.h lists each layer's properties.
#pragma once

#include <type_traits>

#include "NvInferLayerTable.h"
#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class IAttention;
class IIfConditional;
class ILoop;
class INetworkDefinition;

struct Permutation {
  int32_t order[8];
};

class TENSORRTAPI ITensor : public detail::Object {
 public:
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  void setDimensions(const Dims& dims) noexcept { setShape(detail::widen(dims)); }
  Dims getDimensions() const noexcept { return detail::convert<Dims>(shape()); }
  void setDimensionName(int32_t axis, const char* name) noexcept;
  const char* getDimensionName(int32_t axis) const noexcept;
  /// It matters for the network's inputs and outputs.
  void setType(DataType type) noexcept;
  DataType getType() const noexcept;
  bool isNetworkInput() const noexcept;
  bool isNetworkOutput() const noexcept;
  bool isShapeTensor() const noexcept;
  bool isExecutionTensor() const noexcept { return !isShapeTensor(); }
  void setLocation(TensorLocation location) noexcept;
  TensorLocation getLocation() const noexcept;
  /// Bindings are always linear; a set of formats without that one fails the build.
  void setAllowedFormats(TensorFormats formats) noexcept;
  TensorFormats getAllowedFormats() const noexcept { return 1; }
  /// True fails the build.
  void setBroadcastAcrossBatch(bool broadcast) noexcept;
  bool getBroadcastAcrossBatch() const noexcept { return false; }

  bool setDynamicRange(float min, float max) noexcept;
  void resetDynamicRange() noexcept;
  bool dynamicRangeIsSet() const noexcept;
  float getDynamicRangeMin() const noexcept;
  float getDynamicRangeMax() const noexcept;
  float getDynamicRange() const noexcept {
    return getDynamicRangeMax() > -getDynamicRangeMin() ? getDynamicRangeMax() : -getDynamicRangeMin();
  }

 protected:
  ITensor() = default;
  ~ITensor() override = default;

 private:
  void setShape(const detail::Extents& shape) noexcept;
  detail::Extents shape() const noexcept;
};

namespace detail {

struct Scales {
  int32_t count;
  float values[8];
};

/// The value of a property or of a parameter, as it passes to and from the library.
struct Argument {
  enum class Form : int32_t { numbers, weights, text, tensor };

  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value || std::is_enum<T>::value>::type>
  Argument(T number) : count(1), numbers{static_cast<double>(number)} {}
  template <class T>
  Argument(const T* list, int32_t length) : count(length) {
    for (int32_t i = 0; i < length && i < 8; ++i) numbers[i] = static_cast<double>(list[i]);
  }
  Argument(const Dims& dims) : Argument(dims.d, dims.nbDims) {}
  Argument(const Permutation& permutation) : Argument(permutation.order, 8) {}
  Argument(const Scales& scales) : Argument(scales.values, scales.count) {}
  Argument(const Weights& values) : form(Form::weights), weights(values) {}
  Argument(const char* chars) : form(Form::text), text(chars) {}
  Argument(ITensor* input) : form(Form::tensor), tensor(input) {}
  Argument(ITensor& input) : Argument(&input) {}

  template <class T>
  void read(T& to, typename std::enable_if<std::is_arithmetic<T>::value>::type* = nullptr) const {
    to = static_cast<T>(numbers[0]);
  }
  template <class T>
  void read(T& to, typename std::enable_if<std::is_enum<T>::value>::type* = nullptr) const {
    to = static_cast<T>(static_cast<int32_t>(numbers[0]));
  }
  void read(Dims& to) const { to.nbDims = fill(to.d); }
  void read(Permutation& to) const { fill(to.order); }
  void read(Scales& to) const { to.count = fill(to.values); }
  void read(Weights& to) const { to = weights; }
  void read(const char*& to) const { to = text; }
  template <class T>
  int32_t fill(T* list) const {
    for (int32_t i = 0; i < count && i < 8; ++i) list[i] = static_cast<T>(numbers[i]);
    return count;
  }

  Form form = Form::numbers;
  /// -1 for a property that has no value.
  int32_t count = -1;
  double numbers[8] = {};
  Weights weights = Weights();
  const char* text = "";
  ITensor* tensor = nullptr;
};

/// Short names for the table's types.
struct TableTypes {
  using Extent = detail::Extent;
  using In = ITensor&;
  using Scales = detail::Scales;
  using Text = const char*;
};

}  // namespace detail

/// A parsed model's layers have their names, types and tensors, and no properties.
class TENSORRTAPI ILayer : public detail::Object, protected detail::TableTypes {
 public:
  LayerType getType() const noexcept;
  bool setName(const char* name) noexcept;
  const char* getName() const noexcept;
  int32_t getNbInputs() const noexcept;
  /// Null for an optional input that is not set.
  ITensor* getInput(int32_t index) const noexcept;
  bool setInput(int32_t index, ITensor& tensor) noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  /// kFLOAT keeps the layer in FP32, and kHALF keeps it from being quantised.
  void setPrecision(DataType type) noexcept;
  DataType getPrecision() const noexcept;
  bool precisionIsSet() const noexcept;
  void resetPrecision() noexcept;
  /// On an identity layer it is a cast. On another, kFLOAT keeps the layer in FP32, and a change of kind is refused.
  void setOutputType(int32_t index, DataType type) noexcept;
  DataType getOutputType(int32_t index) const noexcept;
  bool outputTypeIsSet(int32_t index) const noexcept;
  void resetOutputType(int32_t index) noexcept;
  FERRULE_TEXT_OPTION(Metadata, "")
  bool setNbRanks(int32_t ranks) noexcept { return ranks == 1 || refuse("setNbRanks", "run each rank's engine alone"); }
  int32_t getNbRanks() const noexcept { return 1; }

 protected:
  bool write(const char* key, const detail::Argument& value) noexcept;
  detail::Argument property(const char* key) const noexcept;
  template <class T>
  T read(const char* key) const noexcept {
    T value = T();
    property(key).read(value);
    return value;
  }
  /// Its loop, its conditional or its plugin.
  void* owner() const noexcept;
};

class ILoopBoundaryLayer : public ILayer {
 public:
  ILoop* getLoop() const noexcept { return static_cast<ILoop*>(owner()); }
};

class IIfConditionalBoundaryLayer : public ILayer {
 public:
  IIfConditional* getConditional() const noexcept { return static_cast<IIfConditional*>(owner()); }
};

/// An attention is one layer, of the type kATTENTION_OUTPUT.
class IAttentionBoundaryLayer : public ILayer {
 public:
  IAttention* getAttention() const noexcept;
};
class IAttentionInputLayer : public IAttentionBoundaryLayer {};
class IAttentionOutputLayer : public IAttentionBoundaryLayer {};

// The methods that are no plain setters and getters.
namespace detail {

template <class Interface>
class PluginLayer : public ILayer {
 public:
  /// The network's own copy.
  Interface& getPlugin() noexcept { return *static_cast<Interface*>(static_cast<Plugin*>(owner())); }
};

class FillLayer : public ILayer {
 public:
  void setAlphaInt64(int64_t alpha) noexcept { write("alpha", alpha), keep("int64", 0, 1); }
  void setBetaInt64(int64_t beta) noexcept { write("beta", beta), keep("int64", 0, 1); }
  int64_t getAlphaInt64() const noexcept { return read<int64_t>("alpha"); }
  int64_t getBetaInt64() const noexcept { return read<int64_t>("beta"); }
  bool isAlphaBetaInt64() const noexcept { return kept("int64", 0, 0) != 0; }
};

class MatrixLayer : public ILayer {
 public:
  void setOperation(int32_t index, MatrixOperation op) noexcept { write(index == 0 ? "op0" : "op1", op); }
  MatrixOperation getOperation(int32_t index) const noexcept {
    return read<MatrixOperation>(index == 0 ? "op0" : "op1");
  }
  void setTranspose(int32_t index, bool on) noexcept { setOperation(index, static_cast<MatrixOperation>(on)); }
  bool getTranspose(int32_t index) const noexcept { return getOperation(index) == MatrixOperation::kTRANSPOSE; }
};

class NormalizationLayer : public ILayer {
 public:
  bool isV2() const noexcept { return read<bool>("is_v2"); }
};

class ResizeLayer : public ILayer {
 public:
  void setScales(const float* scales, int32_t count) noexcept { write("scales", Argument(scales, count)); }
  int32_t getScales(int32_t size, float* scales) const noexcept {
    const Argument found = property("scales");
    return scales == nullptr ? found.count : size < found.count ? -1 : found.fill(scales);
  }
};

class ExpertsLayer : public ILayer {
 public:
  void setGatedWeights(ITensor& gate, ITensor& up, ITensor& down, MoEActType activation) noexcept {
    setInput(3, gate), setInput(4, up), setInput(5, down), write("activation_type", activation);
  }
  void setGatedBiases(ITensor& gate, ITensor& up, ITensor& down) noexcept {
    setInput(6, gate), setInput(7, up), setInput(8, down);
  }
  void setSwigluParams(float limit, float alpha, float beta) noexcept {
    write("swiglu_param_limit", limit), write("swiglu_param_alpha", alpha), write("swiglu_param_beta", beta);
  }
};

class TENSORRTAPI GatedLayer : public ILayer {
 public:
  void setWeightsForGate(int32_t layer, RNNGateType gate, bool isW, Weights weights) noexcept;
  void setBiasForGate(int32_t layer, RNNGateType gate, bool isW, Weights bias) noexcept;
  Weights getWeightsForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept;
  Weights getBiasForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept;
  int32_t getDataLength() const noexcept {
    const Dims input = getInput(0)->getDimensions();
    return input.nbDims > 0 ? static_cast<int32_t>(input.d[input.nbDims - 1]) : -1;
  }
};

}  // namespace detail

#define FERRULE_PROPERTY(Name, Type, key, initial)                   \
  bool set##Name(Type value) noexcept { return write(#key, value); } \
  Type get##Name() const noexcept { return read<Type>(#key); }
#define FERRULE_INPUT(Name, key, position)                                        \
  bool set##Name(ITensor& tensor) noexcept { return setInput(position, tensor); } \
  bool set##Name(ITensor* tensor) noexcept { return write(#key, tensor); }        \
  ITensor* get##Name() const noexcept { return (position) < getNbInputs() ? getInput(position) : nullptr; }
#define FERRULE_LAYER(Class, Base, kind, type, ...) \
  class TENSORRTAPI Class : public Base {           \
   public:                                          \
    __VA_ARGS__                                     \
  };
FERRULE_TENSORRT_LAYERS(FERRULE_LAYER, FERRULE_PROPERTY, FERRULE_INPUT)
#undef FERRULE_LAYER
#undef FERRULE_INPUT
#undef FERRULE_PROPERTY

inline IAttention* IAttentionBoundaryLayer::getAttention() const noexcept {
  return static_cast<IAttention*>(const_cast<IAttentionBoundaryLayer*>(this));
}

}  // namespace nvinfer1
