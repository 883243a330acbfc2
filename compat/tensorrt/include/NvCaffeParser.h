#pragma once

#include "NvInfer.h"

namespace nvcaffeparser1 {

/// The parser owns it.
class TENSORRTAPI IBlobNameToTensor {
 public:
  /// Null for an unknown blob. If that null is used, the network's build says which name it was.
  nvinfer1::ITensor* find(const char* name) const noexcept;

 protected:
  IBlobNameToTensor() = default;
  ~IBlobNameToTensor() = default;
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
  void setPluginNamespace(const char*) noexcept {}

 protected:
  ICaffeParser() = default;
};

TENSORRTAPI ICaffeParser* createCaffeParser() noexcept;
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvcaffeparser1
