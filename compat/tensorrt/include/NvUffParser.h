#pragma once

#include "NvInfer.h"

namespace nvuffparser {

/// The layout of the program's buffer.
enum class UffInputOrder : int32_t { kNCHW, kNHWC, kNC };

class TENSORRTAPI IUffParser : public nvinfer1::detail::Object {
 public:
  bool registerInput(const char* name, const nvinfer1::Dims& dims,
                     UffInputOrder order = UffInputOrder::kNCHW) noexcept {
    return addInput(name, nvinfer1::detail::widen(dims), order);
  }
  bool registerOutput(const char* name) noexcept;
  /// The builder's flags decide the precision, and not `weightType`.
  bool parse(const char* path, nvinfer1::INetworkDefinition& network,
             nvinfer1::DataType weightType = nvinfer1::DataType::kFLOAT) noexcept;
  bool parseBuffer(const char* data, std::size_t size, nvinfer1::INetworkDefinition& network,
                   nvinfer1::DataType weightType = nvinfer1::DataType::kFLOAT) noexcept;
  void setPluginNamespace(const char*) noexcept {}

 protected:
  IUffParser() = default;

 private:
  bool addInput(const char* name, const nvinfer1::detail::Extents& shape, UffInputOrder order) noexcept;
};

TENSORRTAPI IUffParser* createUffParser() noexcept;
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvuffparser
