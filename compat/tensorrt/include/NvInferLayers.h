// The tensors and layers of a network, which owns them.
#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class INetworkDefinition;

// clang-format off
enum class LayerType : int32_t {
  kCONVOLUTION, kFULLY_CONNECTED, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION, kCONCATENATION,
  kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY, kRAGGED_SOFTMAX,
  kCONSTANT, kRNN_V2, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE };
enum class ActivationType : int32_t {
  kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP, kHARD_SIGMOID, kSCALED_TANH,
  kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH };
enum class ElementWiseOperation : int32_t {
  kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL, kGREATER, kLESS };
enum class UnaryOperation : int32_t {
  kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS, kATAN, kASINH, kACOSH, kATANH,
  kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND };
enum class PaddingMode : int32_t {
  kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER, kCAFFE_ROUND_DOWN, kCAFFE_ROUND_UP };
// clang-format on
enum class PoolingType : int32_t { kMAX, kAVERAGE };
enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG };
enum class TopKOperation : int32_t { kMAX, kMIN };
enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
using ResizeMode = InterpolationMode;
enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };

struct Permutation {
  int32_t order[8];
};

class TENSORRTAPI ITensor {
 public:
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  void setDimensions(const Dims& dims) noexcept { setShape(detail::widen(dims)); }
  Dims getDimensions() const noexcept { return detail::convert<Dims>(shape()); }
  /// It matters for the network's inputs and outputs.
  void setType(DataType type) noexcept;
  DataType getType() const noexcept;
  bool isNetworkInput() const noexcept;
  bool isNetworkOutput() const noexcept;
  /// Bindings are always linear; a set of formats without that one fails the build.
  void setAllowedFormats(uint32_t formats) noexcept;
  /// There are no INT8 kernels, so ranges are not needed.
  bool setDynamicRange(float, float) noexcept { return true; }

 protected:
  ITensor() = default;
  ~ITensor() = default;

 private:
  void setShape(const detail::Extents& shape) noexcept;
  detail::Extents shape() const noexcept;
};

namespace detail {
struct LayerPlace {
  INetworkDefinition* network;
  int32_t index;
};
}  // namespace detail

class TENSORRTAPI ILayer {
 public:
  ILayer() = default;
  ILayer(const ILayer&) = delete;
  ILayer& operator=(const ILayer&) = delete;
  virtual ~ILayer();

  /// A parsed model is one layer, of the type kPLUGIN.
  LayerType getType() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  void setInput(int32_t index, ITensor& tensor) noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  /// kFLOAT keeps the layer in FP32.
  void setPrecision(DataType type) noexcept;
  void resetPrecision() noexcept { setPrecision(DataType::kHALF); }
  /// On an identity layer it is a cast. On another, kFLOAT keeps the layer in FP32, and a change of kind is refused.
  void setOutputType(int32_t index, DataType type) noexcept;

  /// For the library.
  detail::LayerPlace place{};

 protected:
  void setNumbers(const char* key, const double* values, int32_t count) noexcept;
  void setExtents(const char* key, const detail::Extents& extents) noexcept;
  void setValues(const char* key, Weights weights) noexcept;
  double number(const char* key, double otherwise) const noexcept;
  detail::Extents extents(const char* key) const noexcept;
  Weights values(const char* key) const noexcept;

  template <class T>
  void setNumber(const char* key, T value) noexcept {
    const auto wide = static_cast<double>(value);
    setNumbers(key, &wide, 1);
  }
  template <class T>
  void setList(const char* key, const T* list, int32_t count) noexcept {
    double wide[8] = {};
    for (int32_t i = 0; i < count && i < 8; ++i) wide[i] = list[i];
    setNumbers(key, wide, count < 8 ? count : 8);
  }
};

// Each of these makes a setter and a getter.
#define FERRULE_NUMBER(Name, Type, key)                          \
  void set##Name(Type value) noexcept { setNumber(key, value); } \
  Type get##Name() const noexcept { return static_cast<Type>(number(key, 0)); }
#define FERRULE_CHOICE(Name, Type, key)                                                \
  void set##Name(Type value) noexcept { setNumber(key, static_cast<int32_t>(value)); } \
  Type get##Name() const noexcept { return static_cast<Type>(static_cast<int32_t>(number(key, 0))); }
#define FERRULE_DIMS(Name, Type, key)                                                 \
  void set##Name(const Type& dims) noexcept { setExtents(key, detail::widen(dims)); } \
  Type get##Name() const noexcept { return detail::convert<Type>(extents(key)); }
#define FERRULE_WINDOW(Name, key) FERRULE_DIMS(Name, DimsHW, key) FERRULE_DIMS(Name##Nd, Dims, key)
#define FERRULE_WEIGHTS(Name, key)                                      \
  void set##Name(Weights weights) noexcept { setValues(key, weights); } \
  Weights get##Name() const noexcept { return values(key); }

namespace detail {

class WindowLayer : public ILayer {
 public:
  FERRULE_WINDOW(Stride, "stride")
  FERRULE_WINDOW(Padding, "padding")
  FERRULE_DIMS(PrePadding, Dims, "pre_padding")
  FERRULE_DIMS(PostPadding, Dims, "post_padding")
  FERRULE_CHOICE(PaddingMode, PaddingMode, "padding_mode")
};

class FilterLayer : public WindowLayer {
 public:
  FERRULE_NUMBER(NbOutputMaps, int32_t, "num_output_maps")
  FERRULE_NUMBER(NbGroups, int32_t, "num_groups")
  FERRULE_WINDOW(KernelSize, "kernel_size")
  FERRULE_WINDOW(Dilation, "dilation")
  FERRULE_WEIGHTS(KernelWeights, "kernel")
  FERRULE_WEIGHTS(BiasWeights, "bias")
};

}  // namespace detail

class IConvolutionLayer : public detail::FilterLayer {};
class IDeconvolutionLayer : public detail::FilterLayer {};
class IIdentityLayer : public ILayer {};
class IParametricReLULayer : public ILayer {};
class IPluginV2Layer : public ILayer {};

class IPoolingLayer : public detail::WindowLayer {
 public:
  FERRULE_CHOICE(PoolingType, PoolingType, "type")
  FERRULE_WINDOW(WindowSize, "window_size")
  FERRULE_NUMBER(AverageCountExcludesPadding, bool, "average_count_excludes_padding")
};

class IFullyConnectedLayer : public ILayer {
 public:
  FERRULE_NUMBER(NbOutputChannels, int32_t, "num_output_channels")
  FERRULE_WEIGHTS(KernelWeights, "kernel")
  FERRULE_WEIGHTS(BiasWeights, "bias")
};

class IActivationLayer : public ILayer {
 public:
  FERRULE_CHOICE(ActivationType, ActivationType, "type")
  FERRULE_NUMBER(Alpha, float, "alpha")
  FERRULE_NUMBER(Beta, float, "beta")
};

class ILRNLayer : public ILayer {
 public:
  FERRULE_NUMBER(WindowSize, int32_t, "window_size")
  FERRULE_NUMBER(Alpha, float, "alpha")
  FERRULE_NUMBER(Beta, float, "beta")
  FERRULE_NUMBER(K, float, "k")
};

class IScaleLayer : public ILayer {
 public:
  FERRULE_CHOICE(Mode, ScaleMode, "mode")
  FERRULE_WEIGHTS(Shift, "shift")
  FERRULE_WEIGHTS(Scale, "scale")
  FERRULE_WEIGHTS(Power, "power")
  FERRULE_NUMBER(ChannelAxis, int32_t, "channel_axis")
};

class ISoftMaxLayer : public ILayer {
 public:
  FERRULE_NUMBER(Axes, uint32_t, "axes")
};

class IConcatenationLayer : public ILayer {
 public:
  FERRULE_NUMBER(Axis, int32_t, "axis")
};

class IElementWiseLayer : public ILayer {
 public:
  FERRULE_CHOICE(Operation, ElementWiseOperation, "op")
};

class IUnaryLayer : public ILayer {
 public:
  FERRULE_CHOICE(Operation, UnaryOperation, "op")
};

class IMatrixMultiplyLayer : public ILayer {
 public:
  void setOperation(int32_t index, MatrixOperation operation) noexcept {
    setNumber(index == 0 ? "op0" : "op1", static_cast<int32_t>(operation));
  }
};

class IConstantLayer : public ILayer {
 public:
  FERRULE_DIMS(Dimensions, Dims, "shape")
  FERRULE_WEIGHTS(Weights, "weights")
};

class IShuffleLayer : public ILayer {
 public:
  FERRULE_DIMS(ReshapeDimensions, Dims, "reshape_dims")
  void setFirstTranspose(Permutation permutation) noexcept { setList("first_transpose", permutation.order, 8); }
  void setSecondTranspose(Permutation permutation) noexcept { setList("second_transpose", permutation.order, 8); }
};

class IReduceLayer : public ILayer {
 public:
  FERRULE_CHOICE(Operation, ReduceOperation, "op")
  FERRULE_NUMBER(ReduceAxes, uint32_t, "axes")
  FERRULE_NUMBER(KeepDimensions, bool, "keep_dims")
};

class ITopKLayer : public ILayer {
 public:
  FERRULE_CHOICE(Operation, TopKOperation, "op")
  FERRULE_NUMBER(K, int32_t, "k")
  FERRULE_NUMBER(ReduceAxes, uint32_t, "axes")
};

class ISliceLayer : public ILayer {
 public:
  FERRULE_DIMS(Start, Dims, "start")
  FERRULE_DIMS(Size, Dims, "shape")
  FERRULE_DIMS(Stride, Dims, "stride")
};

class IPaddingLayer : public ILayer {
 public:
  FERRULE_WINDOW(PrePadding, "pre_padding")
  FERRULE_WINDOW(PostPadding, "post_padding")
};

class IResizeLayer : public ILayer {
 public:
  FERRULE_DIMS(OutputDimensions, Dims, "shape")
  FERRULE_CHOICE(ResizeMode, ResizeMode, "resize_mode")
  FERRULE_CHOICE(CoordinateTransformation, ResizeCoordinateTransformation, "coordinate_transformation")
  FERRULE_CHOICE(NearestRounding, ResizeRoundMode, "nearest_rounding")
  void setScales(const float* scales, int32_t count) noexcept { setList("scales", scales, count); }
  void setAlignCorners(bool aligned) noexcept { setNumber("coordinate_transformation", aligned ? 0 : 1); }
};

class IGatherLayer : public ILayer {
 public:
  FERRULE_NUMBER(GatherAxis, int32_t, "axis")
};

#undef FERRULE_NUMBER
#undef FERRULE_CHOICE
#undef FERRULE_DIMS
#undef FERRULE_WINDOW
#undef FERRULE_WEIGHTS

}  // namespace nvinfer1
