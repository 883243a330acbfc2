// The Caffe, UFF and ONNX parsers.
#include "NvCaffeParser.h"
#include "NvOnnxParser.h"
#include "NvUffParser.h"
#include "ferrule/caffe.hpp"
#include "library/plugins.hpp"
#include "library/refitter.hpp"

namespace ferrule::tensorrt {
namespace {

using WeightsReader = std::function<std::vector<Tensor>()>;

ModelSource in_memory(const void* data, std::size_t size) {
  return {.bytes = {static_cast<const char*>(data), data != nullptr ? size : 0}};
}

std::shared_ptr<Plugin> made(std::shared_ptr<Plugin> plugin, const std::string& layer) {
  if (plugin) return plugin;
  refuse(ErrorCode::invalid_argument, text("the factory claims layer ", in_quotes(layer), ", and gives null for it"),
         "let createPlugin know every name that isPlugin does");
}

struct BlobTable final : nvcaffeparser1::IBlobNameToTensor {
  std::shared_ptr<NetworkState> network;
};

struct MeanObject final : nvcaffeparser1::IBinaryProtoBlob {
  Tensor mean;
};

/// Like the UFF parser it has no logger of its own, and uses that of the last network it saw.
struct CaffeParserObject final : nvcaffeparser1::ICaffeParser {
  std::shared_ptr<Plugin> make_plugin(const std::string& layer, const WeightsReader& read_weights) {
    nvcaffeparser1::IPluginFactory* const old =
        getPluginFactoryExt() != nullptr ? getPluginFactoryExt() : getPluginFactory();
    const char* const name = layer.c_str();
    const bool is_v2 = getPluginFactoryV2() != nullptr && getPluginFactoryV2()->isPluginV2(name);
    const bool is_ext = getPluginFactoryExt() != nullptr && getPluginFactoryExt()->isPluginExt(name);
    if (!is_v2 && !is_ext && (old == nullptr || !old->isPlugin(name))) return nullptr;
    std::vector<nv::Weights> weights;
    for (const Tensor& tensor : read_weights()) weights.push_back(to_weights(lent_weights.emplace_back(tensor)));
    const auto count = static_cast<int>(weights.size());
    if (!is_v2) return made(borrow(old->createPlugin(name, weights.data(), count)), layer);
    nv::IPluginV2* const plugin = getPluginFactoryV2()->createPlugin(name, weights.data(), count, getPluginNamespace());
    if (as_stock(plugin) != nullptr) refuse("a built-in plugin from a Caffe factory", "leave the layer to the parser");
    return made(as_stock(plugin) != nullptr ? nullptr : clone_of(plugin), layer);
  }

  const BlobTable* read(const ModelSource& deploy, const ModelSource& weights, const nv::INetworkDefinition* network) {
    const std::shared_ptr<NetworkState>& state = state_of(network);
    if (getErrorRecorder() == nullptr) common->reporter = state->reporter.inherited();
    state->definition.parse_caffe(deploy, weights,
                                  [&](const std::string& layer, const LayerAttributes&, const WeightsReader& reader) {
                                    return make_plugin(layer, reader);
                                  });
    BlobTable& table = tables.emplace_back();
    table.network = state;
    table.common->reporter = common->reporter;
    return &table;
  }

  std::deque<BlobTable> tables;
  /// Plugins may point at them for as long as the parser lives.
  std::vector<Tensor> lent_weights;
};

struct UffParserObject final : nvuffparser::IUffParser {
  std::shared_ptr<Plugin> make_plugin(const std::string& layer, const LayerAttributes& attributes) const {
    using nvuffparser::FieldType;
    nvuffparser::IPluginFactory* const factory =
        getPluginFactoryExt() != nullptr ? getPluginFactoryExt() : getPluginFactory();
    const bool is_ext = getPluginFactoryExt() != nullptr && getPluginFactoryExt()->isPluginExt(layer.c_str());
    if (!is_ext && (factory == nullptr || !factory->isPlugin(layer.c_str()))) return nullptr;
    Fields fields;
    for (const auto& [name, value] : attributes)
      fields.push_back(field_of(name, value, static_cast<int>(nv::PluginFieldType::kUNKNOWN)));
    std::vector<nvuffparser::FieldMap> shown;
    for (const Field& field : fields) {
      const DType dtype = field_dtype(field.type);
      const FieldType type = dtype == DType::f32   ? FieldType::kFLOAT
                             : dtype == DType::i32 ? FieldType::kINT32
                                                   : FieldType::kCHAR;
      shown.emplace_back(field.name.c_str(), field.bytes->data(), type, field.length);
    }
    return made(
        borrow(factory->createPlugin(layer.c_str(), nullptr, 0, {static_cast<int>(shown.size()), shown.data()})),
        layer);
  }

  void read(const ModelSource& source, const nv::INetworkDefinition* network) {
    if (getErrorRecorder() == nullptr) common->reporter = state_of(network)->reporter.inherited();
    state_of(network)->definition.parse_uff(
        source, inputs, outputs, [&](const std::string& layer, const LayerAttributes& fields, const WeightsReader&) {
          return make_plugin(layer, fields);
        });
  }

  std::vector<UffInput> inputs;
  std::vector<std::string> outputs;
};

struct ParserError final : nvonnxparser::IParserError {
  ErrorCode kind = ErrorCode::internal;
  std::string description;
};

/// What FerruleModelReader's methods work on.
struct ReaderState {
  virtual ~ReaderState() = default;

  void read(const ModelSource& source) {
    try {
      if (refitter) return refitter->set_from(source);
      (network ? network : state_of(nullptr))->definition.parse_onnx(source);
    } catch (const Exception& exception) {
      errors.emplace_back().kind = exception.error().code;
      errors.back().description = exception.what();
      throw;
    }
  }

  std::shared_ptr<NetworkState> network;
  std::shared_ptr<Refitter> refitter;
  std::deque<ParserError> errors;
  std::string loaded_path;
  std::string loaded_bytes;
};

struct OnnxParserObject final : nvonnxparser::IParser, ReaderState {};
struct OnnxRefitterObject final : nvonnxparser::IParserRefitter, ReaderState {};

template <class Result, class Body>
Result on_reader(const nvonnxparser::FerruleModelReader* reader, const char* call, Result fallback,
                 const Body& body) noexcept {
  return attempt<nvonnxparser::FerruleModelReader, Result>(
      reader, call, fallback, [&](auto& self) { return body(dynamic_cast<ReaderState&>(self)); });
}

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
  auto* const parser = make<OnnxParserObject>(Reporter(maybe_null(&logger)));
  if (maybe_null(&network) != nullptr) parser->network = state_of(&network);
  return parser;
}

IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept {
  return attempt<RefitterObject, IParserRefitter*>(&refitter, __func__, nullptr, [&](auto& self) {
    auto* const parser = make<OnnxRefitterObject>(Reporter(maybe_null(&logger)));
    parser->refitter = self.refitter;
    return parser;
  });
}

bool FerruleModelReader::readModel(const void* data, std::size_t size, const char* path) noexcept {
  return on_reader(this, "parse", false, [&](ReaderState& self) {
    return self.read({text_or_empty(path), in_memory(data, size).bytes}), true;
  });
}

bool FerruleModelReader::loadModelProto(const void* data, std::size_t size, const char* path) noexcept {
  return on_reader(this, __func__, false, [&](ReaderState& self) {
    self.loaded_path = text_or_empty(path);
    self.loaded_bytes = in_memory(data, size).bytes;
    return true;
  });
}

bool FerruleModelReader::readLoadedModel() noexcept {
  return on_reader(this, "parse", false,
                   [](ReaderState& self) { return self.read({self.loaded_path, self.loaded_bytes}), true; });
}

bool FerruleModelReader::loadInitializer(const char* /*name*/, const void* /*data*/, std::size_t /*size*/) noexcept {
  on_reader(this, __func__, false, [](ReaderState& self) {
    self.loaded_path = self.loaded_bytes = "";
    return true;
  });
  return refuse(__func__, "put the weights in the model, or give them to a refitter with setNamedWeights");
}

int32_t FerruleModelReader::getNbErrors() const noexcept {
  return on_reader(this, __func__, 0, [](ReaderState& self) { return static_cast<int>(self.errors.size()); });
}

const IParserError* FerruleModelReader::getError(int32_t index) const noexcept {
  return on_reader<IParserError*>(this, __func__, nullptr, [&](ReaderState& self) {
    return index >= 0 && index < std::ssize(self.errors) ? &self.errors[static_cast<std::size_t>(index)] : nullptr;
  });
}

void FerruleModelReader::clearErrors() noexcept {
  on_reader(this, __func__, false, [](ReaderState& self) { return self.errors.clear(), true; });
}

bool IParser::supportsOperator(const char* name) const noexcept { return is_known_operator(text_or_empty(name)); }

const nvinfer1::ITensor* IParser::getLayerOutputTensor(const char* layerName, int64_t index) noexcept {
  return on_reader<nvinfer1::ITensor*>(this, __func__, nullptr, [&](ReaderState& self) -> nvinfer1::ITensor* {
    for (int layer = 0; self.network && layer < self.network->definition.layer_count(); ++layer) {
      const DefinedLayer& each = self.network->definition.layer(layer);
      if (each.name == text_or_empty(layerName))
        return self.network->handle_of(
            self.network->definition.element(each.outputs, static_cast<int>(index), "output"));
    }
    return nullptr;
  });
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
