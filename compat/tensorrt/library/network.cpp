// INetworkDefinition and ITensor.
#include <algorithm>

#include "library/plugins.hpp"

namespace ferrule::tensorrt {
namespace {

struct TensorHandle final : nv::ITensor {};

template <class Result, class Body>
Result on_tensor(const nv::ITensor* tensor, const char* call, Result fallback, const Body& body) noexcept {
  return in_network(tensor, call, fallback,
                    [&](NetworkState& state, int index) { return body(state.definition.tensor(index)); });
}

template <class Group>
Group* add_group(const nv::INetworkDefinition* network, const char* call) noexcept {
  return in_network<Group*>(network, call, nullptr, [](NetworkState& state, int) {
    state.attach(*state.groups.emplace_back(std::make_unique<Group>()), state.definition.add_group());
    return static_cast<Group*>(state.groups.back().get());
  });
}

/// `add` gives the position of the layer that it adds.
template <class Added>
Added* add_layer(const nv::INetworkDefinition* network, const char* call,
                 const std::function<int(NetworkState&)>& add) noexcept {
  nv::ILayer* added = nullptr;
  change_network(network, call, [&](NetworkState& state, int) { added = state.layer_handle(add(state)); });
  return static_cast<Added*>(added);
}

}  // namespace

void NetworkState::attach(const nv::detail::Object& part, int index) {
  part.common->reporter = reporter;
  part.common->network = this;
  part.common->index = index;
}

nv::ITensor* NetworkState::handle_of(int tensor) {
  if (tensor < 0) return nullptr;
  std::unique_ptr<nv::detail::Object>& handle = tensors[tensor];
  if (!handle) attach(*(handle = std::make_unique<TensorHandle>()), tensor);
  return static_cast<nv::ITensor*>(handle.get());
}

int NetworkState::index_of(const nv::ITensor* tensor) const {
  return maybe_null(tensor) != nullptr && tensor->common->network == this ? tensor->common->index : -1;
}

std::vector<int> NetworkState::indices_of(nv::ITensor* const* list, int count) const {
  std::vector<int> indices;
  for (int i = 0; i < count; ++i) indices.push_back(list != nullptr ? index_of(list[i]) : -1);
  return indices;
}

NetworkObject::NetworkObject(Definition::Traits traits, std::uint32_t flags, const Reporter& builder)
    : state(std::make_shared<NetworkState>(traits, builder.inherited())) {
  state->attach(*this, -1);
  keep("Flags", 0, flags);
}

const std::shared_ptr<NetworkState>& state_of(const nv::INetworkDefinition* network) {
  if (maybe_null(network) != nullptr) return static_cast<const NetworkObject*>(network)->state;
  refuse(ErrorCode::invalid_argument, "the network is null", "get one from the builder");
}

bool change_network(const nv::detail::Object* part, const char* call,
                    const std::function<void(NetworkState&, int)>& change) noexcept {
  return in_network(part, call, false, [&](NetworkState& state, int index) {
    state.definition.dooming([&] { change(state, index); });
    return true;
  });
}

}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;
using detail::Extents;

ITensor* INetworkDefinition::makeInput(const char* name, DataType type, const Extents& shape) noexcept {
  ITensor* input = nullptr;
  change_network(this, "addInput", [&](NetworkState& state, int) {
    input = state.handle_of(state.definition.add_input(text_or_empty(name), to_dtype(type), to_shape(shape)));
  });
  return input;
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int) { state.definition.mark_output(state.index_of(&tensor)); });
}

bool INetworkDefinition::markOutputForShapes(ITensor& tensor) noexcept {
  return change_network(this, __func__,
                        [&](NetworkState& state, int) { state.definition.mark_shape_output(state.index_of(&tensor)); });
}

void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int) { state.definition.unmark_output(state.index_of(&tensor)); });
}

void INetworkDefinition::removeTensor(ITensor& tensor) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int) { state.definition.remove_tensor(state.index_of(&tensor)); });
}

int32_t INetworkDefinition::getNbInputs() const noexcept {
  return in_network(this, __func__, 0,
                    [](NetworkState& state, int) { return static_cast<int>(state.definition.inputs().size()); });
}

int32_t INetworkDefinition::getNbOutputs() const noexcept {
  return in_network(this, __func__, 0,
                    [](NetworkState& state, int) { return static_cast<int>(state.definition.outputs().size()); });
}

int32_t INetworkDefinition::getNbLayers() const noexcept {
  return in_network(this, __func__, 0, [](NetworkState& state, int) { return state.definition.layer_count(); });
}

ITensor* INetworkDefinition::getInput(int32_t index) const noexcept {
  return in_network<ITensor*>(this, __func__, nullptr, [&](NetworkState& state, int) {
    return state.handle_of(state.definition.element(state.definition.inputs(), index, "input"));
  });
}

ITensor* INetworkDefinition::getOutput(int32_t index) const noexcept {
  return in_network<ITensor*>(this, __func__, nullptr, [&](NetworkState& state, int) {
    return state.handle_of(state.definition.element(state.definition.outputs(), index, "output"));
  });
}

ILayer* INetworkDefinition::getLayer(int32_t index) const noexcept {
  return in_network<ILayer*>(this, __func__, nullptr,
                             [&](NetworkState& state, int) { return state.layer_handle(index); });
}

bool INetworkDefinition::hasImplicitBatchDimension() const noexcept {
  return in_network(this, __func__, false, [](NetworkState& state, int) { return state.definition.is_implicit(); });
}

bool INetworkDefinition::setWeightsName(Weights weights, const char* name) noexcept {
  return in_network(this, __func__, false, [&](NetworkState& state, int) {
    return state.definition.name_weights(weights.values, text_or_empty(name));
  });
}

void INetworkDefinition::refuseFormula(const IOutputDimensionsFormula* formula) noexcept {
  if (formula != nullptr) refuse("an IOutputDimensionsFormula", "choose the rounding with each layer's setPaddingMode");
}

ILoop* INetworkDefinition::addLoop() noexcept { return add_group<ILoop>(this, __func__); }
IIfConditional* INetworkDefinition::addIfConditional() noexcept { return add_group<IIfConditional>(this, __func__); }

IConcatenationLayer* INetworkDefinition::addConcatenation(ITensor* const* inputs, int32_t count) noexcept {
  return add_layer<IConcatenationLayer>(this, __func__, [&](NetworkState& state) {
    return state.definition.add_layer("concatenation", state.indices_of(inputs, count));
  });
}

IEinsumLayer* INetworkDefinition::addEinsum(ITensor* const* inputs, int32_t count, const char* equation) noexcept {
  return add_layer<IEinsumLayer>(this, __func__, [&](NetworkState& state) {
    const int index = state.definition.add_layer("einsum", state.indices_of(inputs, count));
    state.definition.set(index, "equation", text_or_empty(equation));
    return index;
  });
}

IDistCollectiveLayer* INetworkDefinition::addDistCollective(ITensor&, CollectiveOperation, ReduceOperation, int64_t,
                                                            int64_t*, int64_t) noexcept {
  refuse(__func__, "an engine runs on one device; exchange the tensors between engines yourself");
  return nullptr;
}

IPluginLayer* INetworkDefinition::addPlugin(ITensor* const* inputs, int32_t count, IPlugin& plugin) noexcept {
  return add_layer<IPluginLayer>(this, __func__, [&](NetworkState& state) {
    return state.definition.add_plugin("plugin", state.indices_of(inputs, count), {}, borrow(maybe_null(&plugin)));
  });
}

IPluginV2Layer* INetworkDefinition::addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept {
  return add_layer<IPluginV2Layer>(this, __func__, [&](NetworkState& state) {
    const std::vector<int> indices = state.indices_of(inputs, count);
    if (const StockLayer* stock = as_stock(maybe_null(&plugin)))
      return state.definition.add_stock_plugin(*stock, indices);
    return state.definition.add_plugin("plugin_v2", indices, {}, clone_of(maybe_null(&plugin)));
  });
}

IPluginV3Layer* INetworkDefinition::addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs,
                                                int32_t shapeCount, IPluginV3& plugin) noexcept {
  return add_layer<IPluginV3Layer>(this, __func__, [&](NetworkState& state) {
    return state.definition.add_plugin("plugin_v3", state.indices_of(inputs, count),
                                       state.indices_of(shapeInputs, shapeCount), clone_of(maybe_null(&plugin)));
  });
}

void ITensor::setName(const char* name) noexcept {
  on_tensor(this, __func__, false, [&](DefinedTensor& self) { return self.name = text_or_empty(name), true; });
}

const char* ITensor::getName() const noexcept {
  return on_tensor(this, __func__, "", [](const DefinedTensor& self) { return self.name.c_str(); });
}

void ITensor::setDimensionName(int32_t axis, const char* name) noexcept { keepText(text("axis ", axis).c_str(), name); }

const char* ITensor::getDimensionName(int32_t axis) const noexcept {
  const char* const name = keptText(text("axis ", axis).c_str(), "");
  return *name != 0 ? name : nullptr;
}

void ITensor::setShape(const Extents& shape) noexcept {
  change_network(this, "setDimensions",
                 [&](NetworkState& state, int index) { state.definition.set_shape(index, to_shape(shape)); });
}

Extents ITensor::shape() const noexcept {
  return in_network(this, "getDimensions", no_extents,
                    [](NetworkState& state, int index) { return to_extents(state.definition.type(index).shape); });
}

void ITensor::setType(DataType type) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int index) { state.definition.set_type(index, to_dtype(type)); });
}

DataType ITensor::getType() const noexcept {
  return in_network(this, __func__, DataType::kFLOAT,
                    [](NetworkState& state, int index) { return to_data_type(state.definition.type(index).dtype); });
}

bool ITensor::isNetworkInput() const noexcept {
  return on_tensor(this, __func__, false, [](const DefinedTensor& self) { return self.is_input; });
}

bool ITensor::isNetworkOutput() const noexcept {
  return in_network(this, __func__, false, [](NetworkState& state, int index) {
    return std::ranges::count(state.definition.outputs(), index) > 0;
  });
}

bool ITensor::isShapeTensor() const noexcept {
  return in_network(this, __func__, false,
                    [](NetworkState& state, int index) { return state.definition.is_shape_tensor(index); });
}

void ITensor::setLocation(TensorLocation location) noexcept {
  on_tensor(this, __func__, false,
            [&](DefinedTensor& self) { return self.binding.is_on_host = location == TensorLocation::kHOST; });
}

TensorLocation ITensor::getLocation() const noexcept {
  const bool is_on_host = on_tensor(this, __func__, false, [&](const DefinedTensor& self) {
    return self.binding.is_on_host || (self.is_input && isShapeTensor());
  });
  return is_on_host ? TensorLocation::kHOST : TensorLocation::kDEVICE;
}

void ITensor::setAllowedFormats(TensorFormats formats) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int index) { state.definition.allow_formats(index, formats); });
}

void ITensor::setBroadcastAcrossBatch(bool broadcast) noexcept {
  if (broadcast) refuse(__func__, "repeat the input for each item of the batch, or use an explicit batch");
}

bool ITensor::setDynamicRange(float min, float max) noexcept {
  return in_network(this, __func__, false, [&](NetworkState& state, int index) {
    return state.definition.set_range(index, ferrule::ValueRange{min, max});
  });
}

void ITensor::resetDynamicRange() noexcept {
  change_network(this, __func__, [](NetworkState& state, int index) { state.definition.set_range(index, {}); });
}

bool ITensor::dynamicRangeIsSet() const noexcept {
  return on_tensor(this, __func__, false, [](const DefinedTensor& self) { return self.range.has_value(); });
}

float ITensor::getDynamicRangeMin() const noexcept {
  return on_tensor(this, __func__, 0.0F,
                   [](const DefinedTensor& self) { return self.range ? static_cast<float>(self.range->low) : 0.0F; });
}

float ITensor::getDynamicRangeMax() const noexcept {
  return on_tensor(this, __func__, 0.0F,
                   [](const DefinedTensor& self) { return self.range ? static_cast<float>(self.range->high) : 0.0F; });
}

}  // namespace nvinfer1
