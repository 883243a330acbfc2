#pragma once

#include "NvInfer.h"

namespace nvcaffeparser1 {

/// The parser owns it.
class TENSORRTAPI IBlobNameToTensor : public nvinfer1::detail::Object {
 public:
  /// Null for an unknown blob. If that null is used, the network's build says which name it was.
  nvinfer1::ITensor* find(const char* name) const noexcept;

 protected:
  IBlobNameToTensor() = default;
  ~IBlobNameToTensor() override = default;
};

class TENSORRTAPI IBinaryProtoBlob : public nvinfer1::detail::Object {
 public:
  const void* getData() const noexcept;
  nvinfer1::DimsNCHW getDimensions() const noexcept { return nvinfer1::detail::convert<nvinfer1::DimsNCHW>(shape()); }
  nvinfer1::DataType getDataType() const noexcept { return nvinfer1::DataType::kFLOAT; }

 protected:
  IBinaryProtoBlob() = default;

 private:
  nvinfer1::detail::Extents shape() const noexcept;
};

/// A factory's plugin takes the place of a layer, whatever that layer's type.
class IPluginFactory {
 public:
  virtual bool isPlugin(const char* layerName) = 0;
  virtual nvinfer1::IPlugin* createPlugin(const char* layerName, const nvinfer1::Weights* weights, int32_t count) = 0;
  virtual ~IPluginFactory() = default;
};

class IPluginFactoryExt : public IPluginFactory {
 public:
  virtual int32_t getVersion() const { return NV_TENSORRT_VERSION; }
  virtual bool isPluginExt(const char* layerName) = 0;
};

class IPluginFactoryV2 {
 public:
  virtual bool isPluginV2(const char* layerName) = 0;
  virtual nvinfer1::IPluginV2* createPlugin(const char* layerName, const nvinfer1::Weights* weights, int32_t count,
                                            const char* pluginNamespace = "") = 0;
  virtual ~IPluginFactoryV2() = default;
};

class TENSORRTAPI ICaffeParser : public nvinfer1::detail::Object {
 public:
  /// A null `model` gives random weights. The builder's flags decide the precision, and not `weightType`.
  const IBlobNameToTensor* parse(const char* deploy, const char* model, nvinfer1::INetworkDefinition& network,
                                 nvinfer1::DataType weightType) noexcept;
  const IBlobNameToTensor* parseBuffers(const void* deploy, std::size_t deployLength, const void* model,
                                        std::size_t modelLength, nvinfer1::INetworkDefinition& network,
                                        nvinfer1::DataType weightType) noexcept;
  IBinaryProtoBlob* parseBinaryProto(const char* path) noexcept;
  void setProtobufBufferSize(std::size_t) noexcept {}
  FERRULE_OPTION(PluginFactory, IPluginFactory*, 0)
  FERRULE_OPTION(PluginFactoryExt, IPluginFactoryExt*, 0)
  FERRULE_OPTION(PluginFactoryV2, IPluginFactoryV2*, 0)
  FERRULE_TEXT_OPTION(PluginNamespace, "")

 protected:
  ICaffeParser() = default;
};

TENSORRTAPI ICaffeParser* createCaffeParser() noexcept;
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvcaffeparser1
