// INetworkDefinition, ITensor and ILayer.
#include <algorithm>

#include "core/layers.hpp"
#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

using TensorHandle = NetworkState::TensorHandle;

struct LayerView {
  NetworkState& network;
  int index;
  DefinedLayer& layer;

  void set(const char* key, Setting value) const { network.definition.set(index, key, std::move(value)); }
  template <class T>
  const T* find(const char* key) const {
    const auto found = layer.settings.find(key);
    return found != layer.settings.end() ? std::get_if<T>(&found->second) : nullptr;
  }
};

template <class Result, class Body>
Result on_layer(const nv::ILayer* layer, const char* call, Result fallback, const Body& body) noexcept {
  const nv::detail::LayerPlace* place = maybe_null(layer) != nullptr ? &layer->place : nullptr;
  return attempt<NetworkObject, Result>(place != nullptr ? place->network : nullptr, call, fallback, [&](auto& self) {
    return body(LayerView{*self.state, place->index, self.state->definition.layer(place->index)});
  });
}

void change_layer(const nv::ILayer* layer, const char* call,
                  const std::function<void(const LayerView&)>& change) noexcept {
  on_layer(layer, call, false, [&](const LayerView& self) {
    self.network.definition.dooming([&] { change(self); });
    return true;
  });
}

}  // namespace

nv::ITensor* NetworkState::handle_of(int tensor) {
  TensorHandle& handle = tensors[tensor];
  handle.network = this;
  handle.index = tensor;
  handle.reporter = reporter;
  return &handle;
}

int NetworkState::index_of(const nv::ITensor* tensor) const {
  const auto* handle = static_cast<const TensorHandle*>(maybe_null(tensor));
  return handle != nullptr && handle->network == this ? handle->index : -1;
}

std::vector<int> NetworkState::indices_of(nv::ITensor* const* list, int count) const {
  std::vector<int> indices;
  for (int i = 0; i < count; ++i) indices.push_back(list != nullptr ? index_of(list[i]) : -1);
  return indices;
}

const std::shared_ptr<NetworkState>& state_of(const nv::INetworkDefinition* network) {
  if (maybe_null(network) != nullptr) return static_cast<const NetworkObject*>(network)->state;
  refuse(ErrorCode::invalid_argument, "the network is null", "get one from the builder");
}

}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;
using detail::Extents;
using Reals = std::vector<double>;

ITensor* INetworkDefinition::makeInput(const char* name, DataType type, const Extents& shape) noexcept {
  return attempt<NetworkObject, ITensor*>(this, "addInput", nullptr, [&](auto& self) {
    Definition& definition = self.state->definition;
    definition.dooming([&] { definition.add_input(text_or_empty(name), to_dtype(type), to_shape(shape)); });
    return self.state->handle_of(definition.inputs().back());
  });
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept {
  attempt<NetworkObject>(this, __func__,
                         [&](auto& self) { self.state->definition.mark_output(self.state->index_of(&tensor)); });
}

void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept {
  attempt<NetworkObject>(this, __func__,
                         [&](auto& self) { self.state->definition.unmark_output(self.state->index_of(&tensor)); });
}

int32_t INetworkDefinition::getNbInputs() const noexcept {
  return attempt<NetworkObject>(this, __func__, 0,
                                [](auto& self) { return static_cast<int>(self.state->definition.inputs().size()); });
}

int32_t INetworkDefinition::getNbOutputs() const noexcept {
  return attempt<NetworkObject>(this, __func__, 0,
                                [](auto& self) { return static_cast<int>(self.state->definition.outputs().size()); });
}

int32_t INetworkDefinition::getNbLayers() const noexcept {
  return attempt<NetworkObject>(this, __func__, 0, [](auto& self) { return self.state->definition.layer_count(); });
}

ITensor* INetworkDefinition::getInput(int32_t index) const noexcept {
  return attempt<NetworkObject, ITensor*>(this, __func__, nullptr, [&](auto& self) {
    return self.state->handle_of(self.state->definition.element(self.state->definition.inputs(), index, "input"));
  });
}

ITensor* INetworkDefinition::getOutput(int32_t index) const noexcept {
  return attempt<NetworkObject, ITensor*>(this, __func__, nullptr, [&](auto& self) {
    return self.state->handle_of(self.state->definition.element(self.state->definition.outputs(), index, "output"));
  });
}

ILayer* INetworkDefinition::getLayer(int32_t index) const noexcept {
  return attempt<NetworkObject, ILayer*>(this, __func__, nullptr, [&](auto& self) {
    self.state->definition.layer(index);
    return self.state->layers.contains(index) ? self.state->layers[index].get() : self.attach(new ILayer, index);
  });
}

bool INetworkDefinition::hasImplicitBatchDimension() const noexcept {
  return attempt<NetworkObject>(this, __func__, false, [](auto& self) { return self.state->definition.is_implicit(); });
}

ILayer* INetworkDefinition::attach(ILayer* layer, int32_t index) {
  state_of(this)->layers[index].reset(layer);
  layer->place = {this, index};
  return layer;
}

ILayer* INetworkDefinition::adopt(ILayer* layer, const char* kind, ITensor* const* inputs, int32_t count) noexcept {
  std::unique_ptr<ILayer> owned(layer);
  return attempt<NetworkObject, ILayer*>(this, "adding a layer", nullptr, [&](auto& self) {
    const int index = self.state->definition.add_layer(kind, self.state->indices_of(inputs, count));
    return self.attach(owned.release(), index);
  });
}

void ITensor::setName(const char* name) noexcept {
  attempt<TensorHandle>(this, __func__,
                        [&](auto& self) { self.network->definition.tensor(self.index).name = text_or_empty(name); });
}

const char* ITensor::getName() const noexcept {
  return attempt<TensorHandle>(this, __func__, "",
                               [](auto& self) { return self.network->definition.tensor(self.index).name.c_str(); });
}

void ITensor::setShape(const Extents& shape) noexcept {
  attempt<TensorHandle>(this, "setDimensions",
                        [&](auto& self) { self.network->definition.set_shape(self.index, to_shape(shape)); });
}

Extents ITensor::shape() const noexcept {
  return attempt<TensorHandle>(this, "getDimensions", no_extents,
                               [](auto& self) { return to_extents(self.network->definition.type(self.index).shape); });
}

void ITensor::setType(DataType type) noexcept {
  attempt<TensorHandle>(this, __func__, [&](auto& self) {
    self.network->definition.dooming([&] { self.network->definition.set_type(self.index, to_dtype(type)); });
  });
}

DataType ITensor::getType() const noexcept {
  return attempt<TensorHandle>(this, __func__, DataType::kFLOAT, [](auto& self) {
    return to_data_type(self.network->definition.type(self.index).dtype);
  });
}

bool ITensor::isNetworkInput() const noexcept {
  return attempt<TensorHandle>(this, __func__, false,
                               [](auto& self) { return self.network->definition.tensor(self.index).is_input; });
}

bool ITensor::isNetworkOutput() const noexcept {
  return attempt<TensorHandle>(this, __func__, false, [](auto& self) {
    return std::ranges::count(self.network->definition.outputs(), self.index) > 0;
  });
}

void ITensor::setAllowedFormats(uint32_t formats) noexcept {
  attempt<TensorHandle>(this, __func__,
                        [&](auto& self) { self.network->definition.allow_formats(self.index, formats); });
}

ILayer::~ILayer() = default;

LayerType ILayer::getType() const noexcept {
  return on_layer(this, __func__, LayerType::kPLUGIN,
                  [](const LayerView& self) { return static_cast<LayerType>(type_number(self.layer.kind)); });
}

void ILayer::setName(const char* name) noexcept {
  change_layer(this, __func__, [&](const LayerView& self) { self.layer.name = text_or_empty(name); });
}

const char* ILayer::getName() const noexcept {
  return on_layer(this, __func__, "", [](const LayerView& self) { return self.layer.name.c_str(); });
}

int32_t ILayer::getNbInputs() const noexcept {
  return on_layer(this, __func__, 0, [](const LayerView& self) { return static_cast<int>(self.layer.inputs.size()); });
}

int32_t ILayer::getNbOutputs() const noexcept {
  return on_layer(this, __func__, 0, [](const LayerView& self) { return static_cast<int>(self.layer.outputs.size()); });
}

ITensor* ILayer::getInput(int32_t index) const noexcept {
  return on_layer<ITensor*>(this, __func__, nullptr, [&](const LayerView& self) {
    return self.network.handle_of(self.network.definition.element(self.layer.inputs, index, "input"));
  });
}

ITensor* ILayer::getOutput(int32_t index) const noexcept {
  return on_layer<ITensor*>(this, __func__, nullptr, [&](const LayerView& self) {
    return self.network.handle_of(self.network.definition.element(self.layer.outputs, index, "output"));
  });
}

void ILayer::setInput(int32_t index, ITensor& tensor) noexcept {
  change_layer(this, __func__, [&](const LayerView& self) {
    self.network.definition.set_input(self.index, index, self.network.index_of(&tensor));
  });
}

void ILayer::setPrecision(DataType type) noexcept {
  change_layer(this, __func__, [&](const LayerView& self) { self.layer.keeps_fp32 = type == DataType::kFLOAT; });
}

void ILayer::setOutputType(int32_t index, DataType type) noexcept {
  change_layer(this, __func__, [&](const LayerView& self) {
    self.network.definition.set_output_type(self.index, index, to_dtype(type));
  });
}

void ILayer::setNumbers(const char* key, const double* values, int32_t count) noexcept {
  change_layer(this, key, [&](const LayerView& self) { self.set(key, Reals(values, values + std::max(count, 0))); });
}

void ILayer::setExtents(const char* key, const Extents& extents) noexcept {
  change_layer(this, key, [&](const LayerView& self) {
    const ferrule::Shape shape = to_shape(extents);
    self.set(key, Reals(shape.begin(), shape.end()));
  });
}

void ILayer::setValues(const char* key, Weights weights) noexcept {
  change_layer(this, key, [&](const LayerView& self) {
    if (weights.count == 0) return self.set(key, ferrule::Tensor());
    if (weights.count < 0 || weights.values == nullptr) {
      refuse(ferrule::ErrorCode::missing_weights,
             text("the ", key, " of layer ", self.index, " counts ", weights.count, " values, and points to none"),
             "check that the weights were loaded");
    }
    self.set(key, ferrule::Tensor::wrap(const_cast<void*>(weights.values), {to_dtype(weights.type), {weights.count}}));
  });
}

double ILayer::number(const char* key, double otherwise) const noexcept {
  return on_layer(this, key, otherwise, [&](const LayerView& self) {
    const Reals found = self.network.definition.numbers(self.index, key);
    return found.empty() ? otherwise : found.front();
  });
}

Extents ILayer::extents(const char* key) const noexcept {
  return on_layer(this, key, no_extents, [&](const LayerView& self) {
    const Reals found = self.network.definition.numbers(self.index, key);
    return found.empty() ? no_extents : to_extents(ferrule::Shape(Integers(found.begin(), found.end())));
  });
}

Weights ILayer::values(const char* key) const noexcept {
  const Weights none{DataType::kFLOAT, nullptr, 0};
  return on_layer(this, key, none, [&](const LayerView& self) {
    const auto* found = self.find<ferrule::Tensor>(key);
    return found != nullptr && *found ? Weights{to_data_type(found->dtype()), found->data(), found->count()} : none;
  });
}

}  // namespace nvinfer1
