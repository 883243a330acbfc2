// Describing a network. Its first error is kept, and the build repeats it.
#pragma once

#include "NvInferLayers.h"
#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

class TENSORRTAPI INetworkDefinition : public detail::Object {
 public:
  ITensor* addInput(const char* name, DataType type, const Dims& dims) noexcept {
    return makeInput(name, type, detail::widen(dims));
  }
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  int32_t getNbLayers() const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  void setName(const char*) noexcept {}

  IConvolutionLayer* addConvolutionNd(ITensor& input, int32_t outputs, const Dims& size, Weights kernel, Weights bias) {
    return filter(add<IConvolutionLayer>("convolution", input), outputs, size, kernel, bias);
  }
  IConvolutionLayer* addConvolution(ITensor& input, int32_t outputs, DimsHW size, Weights kernel, Weights bias) {
    return addConvolutionNd(input, outputs, size, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int32_t outputs, const Dims& size, Weights kernel,
                                          Weights bias) {
    return filter(add<IDeconvolutionLayer>("deconvolution", input), outputs, size, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& input, int32_t outputs, DimsHW size, Weights kernel, Weights bias) {
    return addDeconvolutionNd(input, outputs, size, kernel, bias);
  }
  IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, const Dims& size) {
    auto* layer = add<IPoolingLayer>("pooling", input);
    if (layer) layer->setPoolingType(type), layer->setWindowSizeNd(size);
    return layer;
  }
  IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW size) { return addPoolingNd(input, type, size); }
  IFullyConnectedLayer* addFullyConnected(ITensor& input, int32_t outputs, Weights kernel, Weights bias) {
    auto* layer = add<IFullyConnectedLayer>("fully_connected", input);
    if (layer) layer->setNbOutputChannels(outputs), layer->setKernelWeights(kernel), layer->setBiasWeights(bias);
    return layer;
  }
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, MatrixOperation opA, ITensor& b, MatrixOperation opB) {
    auto* layer = add<IMatrixMultiplyLayer>("matrix_multiply", a, b);
    if (layer) layer->setOperation(0, opA), layer->setOperation(1, opB);
    return layer;
  }
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, bool transposeA, ITensor& b, bool transposeB) {
    return addMatrixMultiply(a, static_cast<MatrixOperation>(transposeA), b, static_cast<MatrixOperation>(transposeB));
  }
  IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power) {
    auto* layer = add<IScaleLayer>("scale", input);
    if (layer) layer->setMode(mode), layer->setShift(shift), layer->setScale(scale), layer->setPower(power);
    return layer;
  }
  IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power, int32_t axis) {
    auto* layer = addScale(input, mode, shift, scale, power);
    if (layer) layer->setChannelAxis(axis);
    return layer;
  }
  IActivationLayer* addActivation(ITensor& input, ActivationType type) {
    auto* layer = add<IActivationLayer>("activation", input);
    if (layer) layer->setActivationType(type);
    return layer;
  }
  IElementWiseLayer* addElementWise(ITensor& a, ITensor& b, ElementWiseOperation operation) {
    auto* layer = add<IElementWiseLayer>("elementwise", a, b);
    if (layer) layer->setOperation(operation);
    return layer;
  }
  IUnaryLayer* addUnary(ITensor& input, UnaryOperation operation) {
    auto* layer = add<IUnaryLayer>("unary", input);
    if (layer) layer->setOperation(operation);
    return layer;
  }
  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) {
    return add<IConcatenationLayer>("concatenation", inputs, count);
  }
  IConstantLayer* addConstant(const Dims& dims, Weights weights) {
    auto* layer = add<IConstantLayer>("constant", nullptr, 0);
    if (layer) layer->setDimensions(dims), layer->setWeights(weights);
    return layer;
  }
  ILRNLayer* addLRN(ITensor& input, int32_t window, float alpha, float beta, float k) {
    auto* layer = add<ILRNLayer>("lrn", input);
    if (layer) layer->setWindowSize(window), layer->setAlpha(alpha), layer->setBeta(beta), layer->setK(k);
    return layer;
  }
  IReduceLayer* addReduce(ITensor& input, ReduceOperation operation, uint32_t axes, bool keepDimensions) {
    auto* layer = add<IReduceLayer>("reduce", input);
    if (layer) layer->setOperation(operation), layer->setReduceAxes(axes), layer->setKeepDimensions(keepDimensions);
    return layer;
  }
  ITopKLayer* addTopK(ITensor& input, TopKOperation operation, int32_t k, uint32_t axes) {
    auto* layer = add<ITopKLayer>("topk", input);
    if (layer) layer->setOperation(operation), layer->setK(k), layer->setReduceAxes(axes);
    return layer;
  }
  ISliceLayer* addSlice(ITensor& input, const Dims& start, const Dims& size, const Dims& stride) {
    auto* layer = add<ISliceLayer>("slice", input);
    if (layer) layer->setStart(start), layer->setSize(size), layer->setStride(stride);
    return layer;
  }
  IPaddingLayer* addPaddingNd(ITensor& input, const Dims& before, const Dims& after) {
    auto* layer = add<IPaddingLayer>("padding", input);
    if (layer) layer->setPrePaddingNd(before), layer->setPostPaddingNd(after);
    return layer;
  }
  IPaddingLayer* addPadding(ITensor& input, DimsHW before, DimsHW after) { return addPaddingNd(input, before, after); }
  IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) {
    auto* layer = add<IGatherLayer>("gather", data, indices);
    if (layer) layer->setGatherAxis(axis);
    return layer;
  }
  IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slopes) {
    return add<IParametricReLULayer>("parametric_relu", input, slopes);
  }
  ISoftMaxLayer* addSoftMax(ITensor& input) { return add<ISoftMaxLayer>("softmax", input); }
  IShuffleLayer* addShuffle(ITensor& input) { return add<IShuffleLayer>("shuffle", input); }
  IResizeLayer* addResize(ITensor& input) { return add<IResizeLayer>("resize", input); }
  IIdentityLayer* addIdentity(ITensor& input) { return add<IIdentityLayer>("identity", input); }
  /// The network keeps a clone.
  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept;

 protected:
  INetworkDefinition() = default;
  /// Takes `layer`, and makes it stand for the `index`th.
  ILayer* attach(ILayer* layer, int32_t index);

 private:
  ITensor* makeInput(const char* name, DataType type, const detail::Extents& shape) noexcept;
  /// Takes `layer`, also if it fails and gives null.
  ILayer* adopt(ILayer* layer, const char* kind, ITensor* const* inputs, int32_t count) noexcept;

  template <class Layer>
  Layer* add(const char* kind, ITensor* const* inputs, int32_t count) {
    return static_cast<Layer*>(adopt(new Layer, kind, inputs, count));
  }
  template <class Layer, class... More>
  Layer* add(const char* kind, ITensor& first, More&... more) {
    ITensor* const inputs[] = {&first, &more...};
    return add<Layer>(kind, inputs, static_cast<int32_t>(1 + sizeof...(more)));
  }
  template <class Layer>
  static Layer* filter(Layer* layer, int32_t outputs, const Dims& size, Weights kernel, Weights bias) {
    if (layer) layer->setNbOutputMaps(outputs), layer->setKernelSizeNd(size);
    if (layer) layer->setKernelWeights(kernel), layer->setBiasWeights(bias);
    return layer;
  }
};

}  // namespace nvinfer1
