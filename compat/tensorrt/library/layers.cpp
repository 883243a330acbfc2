// ILayer, and the calls that the table makes.
#include "core/layers.hpp"

#include <algorithm>

#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

using nv::detail::Argument;

template <class Result, class Body>
Result on_layer(const nv::ILayer* layer, const char* call, Result fallback, const Body& body) noexcept {
  return in_network(layer, call, fallback,
                    [&](NetworkState& state, int index) { return body(state.definition.layer(index)); });
}

/// A parsed layer gets the class of its nearest type, since programs cast by that.
std::unique_ptr<nv::ILayer> make_layer(nv::LayerType wanted) {
#define FERRULE_LAYER(Class, Base, kind, type, ...) \
  if (wanted == nv::LayerType::type) return std::make_unique<nv::Class>();
  FERRULE_TENSORRT_LAYERS(FERRULE_LAYER, P, T)
#undef FERRULE_LAYER
  return std::make_unique<nv::ILayer>();
}

void write_property(NetworkState& state, int index, const std::string& key, const Argument& value) {
  Definition& definition = state.definition;
  if (value.form == Argument::Form::text) return definition.set(index, key, text_or_empty(value.text));
  if (value.form == Argument::Form::weights) {
    const nv::Weights& weights = value.weights;
    try {
      return definition.set(index, key, weights_at(weights.values, static_cast<int>(weights.type), weights.count));
    } catch (Exception& exception) {
      exception.add_place(text("at the ", key, " of layer ", index));
      throw;
    }
  }
  if (value.form == Argument::Form::tensor) {
    const int position = std::stoi(std::string(class_of(definition.layer(index).kind).find(key)->initial));
    if (value.tensor == nullptr) return definition.clear_input(index, position);
    return definition.set_input(index, position, state.index_of(value.tensor));
  }
  if (value.count < 0 || value.count > Shape::max_rank)
    refuse(ErrorCode::invalid_shape, text("the ", key, " has ", value.count, " numbers"), "give it from 0 to 8");
  definition.set(index, key, Reals(value.numbers, value.numbers + value.count));
}

}  // namespace

nv::ILayer* NetworkState::layer_handle(int layer) {
  const DefinedLayer& defined = definition.layer(layer);
  std::unique_ptr<nv::ILayer>& handle = layers[layer];
  if (!handle) attach(*(handle = make_layer(static_cast<nv::LayerType>(type_number(defined)))), layer);
  return handle.get();
}

}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;

ILayer* detail::LayerOwner::addLayer(const char* call, std::initializer_list<Argument> arguments) noexcept {
  ILayer* added = nullptr;
  change_network(this, call, [&](NetworkState& state, int group) {
    const AddCall& row = *std::ranges::find(add_calls(), std::string_view(call), &AddCall::name);
    std::vector<int> inputs;
    for (const Argument& argument : arguments) {
      if (argument.form == Argument::Form::tensor) inputs.push_back(state.index_of(argument.tensor));
    }
    const int index = state.definition.add_layer(std::string(row.kind), inputs, group);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const Argument& argument = arguments.begin()[i];
      // Programs that give a shape as a tensor pass a Dims with no axes, or with -1, in its place.
      const bool is_left_out = argument.form == Argument::Form::numbers && argument.count < 0;
      if (argument.form != Argument::Form::tensor && !is_left_out)
        write_property(state, index, row.parameters[i].name, argument);
    }
    added = state.layer_handle(index);
  });
  return added;
}

LayerType ILayer::getType() const noexcept {
  return on_layer(this, __func__, LayerType::kPLUGIN,
                  [](const DefinedLayer& self) { return static_cast<LayerType>(type_number(self)); });
}

bool ILayer::setName(const char* name) noexcept {
  return on_layer(this, __func__, false, [&](DefinedLayer& self) { return self.name = text_or_empty(name), true; });
}

const char* ILayer::getName() const noexcept {
  return on_layer(this, __func__, "", [](const DefinedLayer& self) { return self.name.c_str(); });
}

int32_t ILayer::getNbInputs() const noexcept {
  return on_layer(this, __func__, 0, [](const DefinedLayer& self) { return static_cast<int>(self.inputs.size()); });
}

int32_t ILayer::getNbOutputs() const noexcept {
  return on_layer(this, __func__, 0, [](const DefinedLayer& self) { return static_cast<int>(self.outputs.size()); });
}

ITensor* ILayer::getInput(int32_t position) const noexcept {
  return in_network<ITensor*>(this, __func__, nullptr, [&](NetworkState& state, int index) {
    const std::vector<int>& inputs = state.definition.layer(index).inputs;
    return position >= 0 && position < std::ssize(inputs) ? state.handle_of(inputs[static_cast<std::size_t>(position)])
                                                          : nullptr;
  });
}

ITensor* ILayer::getOutput(int32_t position) const noexcept {
  return in_network<ITensor*>(this, __func__, nullptr, [&](NetworkState& state, int index) {
    return state.handle_of(state.definition.element(state.definition.layer(index).outputs, position, "output"));
  });
}

bool ILayer::setInput(int32_t position, ITensor& tensor) noexcept {
  return change_network(this, __func__, [&](NetworkState& state, int index) {
    state.definition.set_input(index, position, state.index_of(&tensor));
  });
}

void ILayer::setPrecision(DataType type) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int index) { state.definition.set_precision(index, to_dtype(type)); });
}

void ILayer::resetPrecision() noexcept {
  change_network(this, __func__, [](NetworkState& state, int index) { state.definition.set_precision(index, {}); });
}

DataType ILayer::getPrecision() const noexcept {
  return on_layer(this, __func__, DataType::kFLOAT, [](const DefinedLayer& self) {
    return self.precision ? to_data_type(*self.precision) : DataType::kFLOAT;
  });
}

bool ILayer::precisionIsSet() const noexcept {
  return on_layer(this, __func__, false, [](const DefinedLayer& self) { return self.precision.has_value(); });
}

void ILayer::setOutputType(int32_t output, DataType type) noexcept {
  change_network(this, __func__, [&](NetworkState& state, int index) {
    state.definition.set_output_type(index, output, to_dtype(type));
  });
}

void ILayer::resetOutputType(int32_t output) noexcept {
  change_network(this, __func__,
                 [&](NetworkState& state, int index) { state.definition.set_output_type(index, output, {}); });
}

DataType ILayer::getOutputType(int32_t output) const noexcept {
  return on_layer(this, __func__, DataType::kFLOAT, [&](const DefinedLayer& self) {
    return self.output_types.contains(output) ? to_data_type(self.output_types.at(output))
                                              : getOutput(output)->getType();
  });
}

bool ILayer::outputTypeIsSet(int32_t output) const noexcept {
  return on_layer(this, __func__, false, [&](const DefinedLayer& self) { return self.output_types.contains(output); });
}

bool ILayer::write(const char* key, const Argument& value) noexcept {
  return change_network(this, key, [&](NetworkState& state, int index) { write_property(state, index, key, value); });
}

Argument ILayer::property(const char* key) const noexcept {
  return in_network(this, key, Argument(""), [&](NetworkState& state, int index) {
    const Settings& settings = state.definition.layer(index).settings;
    Argument found(settings.text(key).c_str());
    found.weights = to_weights(settings.weights(key));
    if (std::string_view(key).starts_with("gate ")) return found;
    const Reals numbers = state.definition.numbers(index, key);
    if (!numbers.empty() || settings.contains(key)) found.count = static_cast<int>(numbers.size());
    std::copy_n(numbers.begin(), std::min<std::size_t>(numbers.size(), ferrule::Shape::max_rank), found.numbers);
    return found;
  });
}

void* ILayer::owner() const noexcept {
  return in_network<void*>(this, "a layer's query", nullptr, [](NetworkState& state, int index) -> void* {
    const DefinedLayer& self = state.definition.layer(index);
    if (self.plugin) return self.plugin->plugin().object();
    if (self.group >= 0) return state.groups.at(static_cast<std::size_t>(self.group)).get();
    ferrule::tensorrt::refuse(ferrule::ErrorCode::unsupported,
                              text("layer ", in_quotes(self.name), " has no plugin object"),
                              "it is built in, so leave out the call of getPlugin");
  });
}

void detail::GatedLayer::setWeightsForGate(int32_t layer, RNNGateType gate, bool isW, Weights weights) noexcept {
  write(gate_key(false, layer, static_cast<int>(gate), isW).c_str(), weights);
}

void detail::GatedLayer::setBiasForGate(int32_t layer, RNNGateType gate, bool isW, Weights bias) noexcept {
  write(gate_key(true, layer, static_cast<int>(gate), isW).c_str(), bias);
}

Weights detail::GatedLayer::getWeightsForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept {
  return read<Weights>(gate_key(false, layer, static_cast<int>(gate), isW).c_str());
}

Weights detail::GatedLayer::getBiasForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept {
  return read<Weights>(gate_key(true, layer, static_cast<int>(gate), isW).c_str());
}

}  // namespace nvinfer1
