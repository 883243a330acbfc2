// The Caffe, UFF and ONNX parsers.
#include "NvCaffeParser.h"
#include "NvOnnxParser.h"
#include "NvUffParser.h"
#include "ferrule/caffe.hpp"
#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

ModelSource in_memory(const void* data, std::size_t size) {
  return {.bytes = {static_cast<const char*>(data), data != nullptr ? size : 0}};
}

struct BlobTable final : nvcaffeparser1::IBlobNameToTensor {
  using Face = IBlobNameToTensor;
  std::shared_ptr<NetworkState> network;
  Reporter reporter;
};

struct MeanObject final : nvcaffeparser1::IBinaryProtoBlob {
  using Face = IBinaryProtoBlob;
  Tensor mean;
  Reporter reporter;
};

/// Like the UFF parser it has no logger of its own, and uses that of the last network it saw.
struct CaffeParserObject final : nvcaffeparser1::ICaffeParser {
  using Face = ICaffeParser;

  const BlobTable* read(const ModelSource& deploy, const ModelSource& weights, const nv::INetworkDefinition* network) {
    const std::shared_ptr<NetworkState>& state = state_of(network);
    reporter = state->reporter;
    state->definition.parse_caffe(deploy, weights);
    BlobTable& table = tables.emplace_back();
    table.network = state;
    table.reporter = reporter;
    return &table;
  }

  std::deque<BlobTable> tables;
  Reporter reporter;
};

struct UffParserObject final : nvuffparser::IUffParser {
  using Face = IUffParser;

  void read(const ModelSource& source, const nv::INetworkDefinition* network) {
    reporter = state_of(network)->reporter;
    state_of(network)->definition.parse_uff(source, inputs, outputs);
  }

  std::vector<UffInput> inputs;
  std::vector<std::string> outputs;
  Reporter reporter;
};

struct ParserError final : nvonnxparser::IParserError {
  using Face = IParserError;
  ErrorCode kind = ErrorCode::internal;
  std::string description;
  Reporter reporter;
};

struct OnnxParserObject final : nvonnxparser::IParser {
  using Face = IParser;

  void read(const ModelSource& source) {
    try {
      (network ? network : state_of(nullptr))->definition.parse_onnx(source);
    } catch (const Exception& exception) {
      errors.emplace_back().kind = exception.error().code;
      errors.back().description = exception.what();
      throw;
    }
  }

  std::shared_ptr<NetworkState> network;
  std::deque<ParserError> errors;
  Reporter reporter;
};

}  // namespace
}  // namespace ferrule::tensorrt

using namespace ferrule::tensorrt;
using nvinfer1::DataType;
using nvinfer1::INetworkDefinition;

namespace nvcaffeparser1 {

ICaffeParser* createCaffeParser() noexcept { return new CaffeParserObject; }

const IBlobNameToTensor* ICaffeParser::parse(const char* deploy, const char* model, INetworkDefinition& network,
                                             DataType /*weightType*/) noexcept {
  return attempt<CaffeParserObject, const IBlobNameToTensor*>(this, __func__, nullptr, [&](auto& self) {
    return self.read({text_or_empty(deploy)}, {text_or_empty(model)}, &network);
  });
}

const IBlobNameToTensor* ICaffeParser::parseBuffers(const void* deploy, std::size_t deployLength, const void* model,
                                                    std::size_t modelLength, INetworkDefinition& network,
                                                    DataType /*weightType*/) noexcept {
  return attempt<CaffeParserObject, const IBlobNameToTensor*>(this, __func__, nullptr, [&](auto& self) {
    return self.read(in_memory(deploy, deployLength), in_memory(model, modelLength), &network);
  });
}

IBinaryProtoBlob* ICaffeParser::parseBinaryProto(const char* path) noexcept {
  return attempt<CaffeParserObject, IBinaryProtoBlob*>(this, __func__, nullptr, [&](auto& /*self*/) {
    auto blob = std::make_unique<MeanObject>();
    blob->mean = ferrule::read_caffe_mean(text_or_empty(path));
    return blob.release();
  });
}

nvinfer1::ITensor* IBlobNameToTensor::find(const char* name) const noexcept {
  return attempt<BlobTable, nvinfer1::ITensor*>(this, __func__, nullptr, [&](auto& self) {
    return self.network->handle_of(self.network->definition.find(text_or_empty(name)));
  });
}

const void* IBinaryProtoBlob::getData() const noexcept {
  return attempt<MeanObject, void*>(this, __func__, nullptr, [](auto& self) { return self.mean.data(); });
}

nvinfer1::detail::Extents IBinaryProtoBlob::shape() const noexcept {
  return attempt<MeanObject>(this, "getDimensions", no_extents,
                             [](auto& self) { return to_extents(with_batch(1, self.mean.shape())); });
}

}  // namespace nvcaffeparser1

namespace nvuffparser {

IUffParser* createUffParser() noexcept { return new UffParserObject; }

bool IUffParser::addInput(const char* name, const nvinfer1::detail::Extents& shape, UffInputOrder order) noexcept {
  return attempt<UffParserObject>(this, "registerInput", [&](auto& self) {
    self.inputs.push_back({text_or_empty(name), to_shape(shape), order == UffInputOrder::kNHWC});
  });
}

bool IUffParser::registerOutput(const char* name) noexcept {
  return attempt<UffParserObject>(this, __func__, [&](auto& self) { self.outputs.push_back(text_or_empty(name)); });
}

bool IUffParser::parse(const char* path, INetworkDefinition& network, DataType /*weightType*/) noexcept {
  return attempt<UffParserObject>(this, __func__, [&](auto& self) { self.read({text_or_empty(path)}, &network); });
}

bool IUffParser::parseBuffer(const char* data, std::size_t size, INetworkDefinition& network,
                             DataType /*weightType*/) noexcept {
  return attempt<UffParserObject>(this, __func__, [&](auto& self) { self.read(in_memory(data, size), &network); });
}

}  // namespace nvuffparser

namespace nvonnxparser {

IParser* createParser(INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept {
  auto* const parser = new OnnxParserObject;
  if (maybe_null(&network) != nullptr) parser->network = state_of(&network);
  parser->reporter = Reporter(maybe_null(&logger));
  return parser;
}

bool IParser::parse(const void* data, std::size_t size, const char* path) noexcept {
  return attempt<OnnxParserObject>(this, __func__,
                                   [&](auto& self) { self.read({text_or_empty(path), in_memory(data, size).bytes}); });
}

bool IParser::parseFromFile(const char* path, int32_t /*verbosity*/) noexcept {
  return attempt<OnnxParserObject>(this, __func__, [&](auto& self) { self.read({text_or_empty(path)}); });
}

int32_t IParser::getNbErrors() const noexcept {
  return attempt<OnnxParserObject>(this, __func__, 0, [](auto& self) { return static_cast<int>(self.errors.size()); });
}

const IParserError* IParser::getError(int32_t index) const noexcept {
  return attempt<OnnxParserObject, IParserError*>(this, __func__, nullptr, [&](auto& self) {
    return index >= 0 && index < std::ssize(self.errors) ? &self.errors[static_cast<std::size_t>(index)] : nullptr;
  });
}

void IParser::clearErrors() noexcept {
  attempt<OnnxParserObject>(this, __func__, [](auto& self) { self.errors.clear(); });
}

ErrorCode IParserError::code() const noexcept {
  return attempt<ParserError>(this, __func__, ErrorCode::kINTERNAL_ERROR, [](auto& self) {
    if (self.kind == ferrule::ErrorCode::unsupported) return ErrorCode::kUNSUPPORTED_NODE;
    return self.kind <= ferrule::ErrorCode::corrupt_file ? ErrorCode::kMODEL_DESERIALIZE_FAILED
                                                         : ErrorCode::kINVALID_GRAPH;
  });
}

const char* IParserError::desc() const noexcept {
  return attempt<ParserError>(this, __func__, "", [](auto& self) { return self.description.c_str(); });
}

}  // namespace nvonnxparser
