#pragma once

#include <utility>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0

static constexpr int32_t NV_ONNX_PARSER_VERSION = 100;
static inline int32_t getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }

using SubGraph_t = std::pair<std::vector<std::size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvonnxparser {

// clang-format off
enum class ErrorCode : int32_t {
  kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE, kINVALID_GRAPH,
  kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR, kUNSUPPORTED_NODE_INPUT,
  kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC, kUNSUPPORTED_NODE_SHAPE, kREFIT_FAILED };
/// They choose between TensorRT's implementations of an operator, and change nothing here.
enum class OnnxParserFlag : int32_t {
  kNATIVE_INSTANCENORM, kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA, kREPORT_CAPABILITY_DLA, kENABLE_PLUGIN_OVERRIDE,
  kADJUST_FOR_DLA };
// clang-format on
using OnnxParserFlags = uint32_t;

/// The parser owns it.
class TENSORRTAPI IParserError : public nvinfer1::detail::Object {
 public:
  ErrorCode code() const noexcept;
  /// The whole diagnosis, places included.
  const char* desc() const noexcept;
  const char* file() const noexcept { return ""; }
  const char* func() const noexcept { return ""; }
  int32_t line() const noexcept { return 0; }
  int32_t node() const noexcept { return -1; }
  const char* nodeName() const noexcept { return ""; }
  const char* nodeOperator() const noexcept { return ""; }
  const char* const* localFunctionStack() const noexcept { return nullptr; }
  int32_t localFunctionStackSize() const noexcept { return 0; }

 protected:
  IParserError() = default;
  ~IParserError() override = default;
};

/// What the parser and the refitter share. `path` says where a model's external weights are.
class TENSORRTAPI FerruleModelReader : public nvinfer1::detail::Object {
 public:
  int32_t getNbErrors() const noexcept;
  const IParserError* getError(int32_t index) const noexcept;
  void clearErrors() noexcept;
  bool loadModelProto(const void* data, std::size_t size, const char* path = nullptr) noexcept;
  bool loadInitializer(const char* name, const void* data, std::size_t size) noexcept;

 protected:
  bool readModel(const void* data, std::size_t size, const char* path) noexcept;
  bool readLoadedModel() noexcept;
};

class TENSORRTAPI IParser : public FerruleModelReader {
 public:
  bool parse(const void* data, std::size_t size, const char* path = nullptr) noexcept {
    return readModel(data, size, path);
  }
  bool parseFromFile(const char* path, int32_t) noexcept { return readModel(nullptr, 0, path); }
  bool parseWithWeightDescriptors(const void* data, std::size_t size) noexcept { return parse(data, size); }
  bool parseModelProto() noexcept { return readLoadedModel(); }
  /// These parse the model, which is supported whole or not at all. They list no subgraphs.
  bool supportsModel(const void* data, std::size_t size, SubGraphCollection_t&, const char* path = nullptr) noexcept {
    return parse(data, size, path);
  }
  bool supportsModelV2(const void* data, std::size_t size, const char* path = nullptr) noexcept {
    return parse(data, size, path);
  }
  int64_t getNbSubgraphs() noexcept { return 0; }
  bool isSubgraphSupported(int64_t) noexcept { return false; }
  int64_t* getSubgraphNodes(int64_t, int64_t& length) noexcept { return length = 0, nullptr; }
  bool supportsOperator(const char* name) const noexcept;
  const nvinfer1::ITensor* getLayerOutputTensor(const char* layerName, int64_t index) noexcept;
  const char* const* getUsedVCPluginLibraries(int64_t& count) const noexcept { return count = 0, nullptr; }
  int32_t getRefitMap(const char**, const char**, nvinfer1::WeightsRole*) noexcept { return 0; }
  bool setBuilderConfig(const nvinfer1::IBuilderConfig*) noexcept { return true; }
  FERRULE_FLAGS_OPTION(Flag, OnnxParserFlag)

 protected:
  IParser() = default;
};

/// Gives a refitter all the weights of a model. The program then calls `refitCudaEngine`.
class TENSORRTAPI IParserRefitter : public FerruleModelReader {
 public:
  bool refitFromBytes(const void* data, std::size_t size, const char* path = nullptr) noexcept {
    return readModel(data, size, path);
  }
  bool refitFromFile(const char* path) noexcept { return readModel(nullptr, 0, path); }
  bool refitModelProto() noexcept { return readLoadedModel(); }

 protected:
  IParserRefitter() = default;
};

TENSORRTAPI IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept;
inline IParser* createParser(nvinfer1::INetworkDefinition* network, nvinfer1::ILogger& logger) noexcept {
  return createParser(*network, logger);
}
TENSORRTAPI IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser
