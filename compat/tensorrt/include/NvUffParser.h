#pragma once

#include "NvInfer.h"

namespace nvuffparser {

/// The layout of the program's buffer.
enum class UffInputOrder : int32_t { kNCHW, kNHWC, kNC };

enum class FieldType : int32_t { kFLOAT, kINT32, kCHAR, kDIMS = 4, kDATATYPE, kUNKNOWN };

class FieldMap {
 public:
  FieldMap(const char* fieldName = nullptr, const void* fieldData = nullptr, FieldType fieldType = FieldType::kUNKNOWN,
           int32_t fieldLength = 1)
      : name(fieldName), data(fieldData), type(fieldType), length(fieldLength) {}
  const char* name;
  const void* data;
  FieldType type;
  int32_t length;
};

struct FieldCollection {
  int32_t nbFields;
  const FieldMap* fields;
};

/// It is asked about the nodes whose operators the parser does not know. Their constants are inputs, not weights.
class IPluginFactory {
 public:
  virtual bool isPlugin(const char* layerName) = 0;
  virtual nvinfer1::IPlugin* createPlugin(const char* layerName, const nvinfer1::Weights* weights, int32_t count,
                                          FieldCollection fields) = 0;
  virtual ~IPluginFactory() = default;
};

class IPluginFactoryExt : public IPluginFactory {
 public:
  virtual int32_t getVersion() const { return NV_TENSORRT_VERSION; }
  virtual bool isPluginExt(const char* layerName) = 0;
};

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
  int32_t getUffRequiredVersionMajor() const noexcept { return 0; }
  int32_t getUffRequiredVersionMinor() const noexcept { return 6; }
  int32_t getUffRequiredVersionPatch() const noexcept { return 9; }
  FERRULE_OPTION(PluginFactory, IPluginFactory*, 0)
  FERRULE_OPTION(PluginFactoryExt, IPluginFactoryExt*, 0)
  FERRULE_TEXT_OPTION(PluginNamespace, "")

 protected:
  IUffParser() = default;

 private:
  bool addInput(const char* name, const nvinfer1::detail::Extents& shape, UffInputOrder order) noexcept;
};

TENSORRTAPI IUffParser* createUffParser() noexcept;
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvuffparser
