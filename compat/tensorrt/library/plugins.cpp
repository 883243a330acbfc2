// The plugin registry, and IPluginV2 as a Ferrule custom operator.
#include <algorithm>

#include "NvInferPlugin.h"
#include "ferrule/custom.hpp"
#include "library/stock_plugins.hpp"

namespace ferrule::tensorrt {
namespace {

/// The operator of a plugin that a program added itself. Its attributes are the plugin's type, version and bytes.
constexpr const char* added_operator = "TensorRT_plugin";
/// An operator has a fixed number of outputs. Those that a plugin lacks are dummies, and the last is its workspace.
constexpr int most_outputs = 8;

struct Instance {
  nv::IPluginV2* plugin = nullptr;
  std::vector<TensorType> outputs;
  WorkMutex running;
};

struct Registry final : nv::IPluginRegistry {
  nv::IPluginCreator* find(std::string_view name, std::string_view version) const {
    const auto found = std::ranges::find_if(creators, [&](const nv::IPluginCreator* creator) {
      return creator->getPluginName() == name && (version.empty() || creator->getPluginVersion() == version);
    });
    return found != creators.end() ? *found : nullptr;
  }

  WorkMutex mutex;
  std::vector<nv::IPluginCreator*> creators = stock_creators();
  std::vector<nv::IPluginCreator*> stock = creators;
  /// Plugins that were added to a network, for those that have no creator.
  std::map<LayerAttributes, nv::IPluginV2*> prototypes;
  /// By type, attributes and input types. They stay for good, since a CUDA graph may hold their memory.
  std::map<std::tuple<std::string, LayerAttributes, std::string>, Instance> instances;
};

/// Never destroyed, since creators with static storage leave it at exit.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::string text_of(const LayerAttributes& attributes, std::string_view key) {
  const auto found = attributes.find(key);
  const auto* value = found != attributes.end() ? std::get_if<std::string>(&found->second) : nullptr;
  return value != nullptr ? *value : "";
}

/// The elements of a model's attribute, in the type that the creator declares for it.
Tensor field_values(const LayerAttribute& attribute, nv::PluginFieldType type) {
  const auto as_tensor = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      return copy_of(Tensor::wrap(const_cast<char*>(value.c_str()), {DType::i8, {std::ssize(value) + 1}}));
    } else if constexpr (std::is_arithmetic_v<T>) {
      return Tensor::wrap(const_cast<T*>(&value), {dtype_of<T>(), {1}});
    } else {
      using Element = typename T::value_type;
      return Tensor::wrap(const_cast<Element*>(value.data()), {dtype_of<Element>(), {std::ssize(value)}});
    }
  };
  const Tensor values = std::visit(as_tensor, attribute);
  constexpr std::array dtypes = {DType::f16, DType::f32, DType::f64, DType::i8, DType::i16, DType::i32, DType::i8};
  const auto index = static_cast<std::size_t>(type);
  return values.as(index < dtypes.size() ? dtypes[index] : values.dtype());
}

nv::IPluginV2* from_fields(nv::IPluginCreator& creator, const LayerAttributes& attributes) {
  std::vector<Tensor> values;
  std::vector<nv::PluginField> fields;
  const nv::PluginFieldCollection* declared = creator.getFieldNames();
  for (int i = 0; declared != nullptr && i < declared->nbFields; ++i) {
    const nv::PluginField& field = declared->fields[i];
    const auto found = attributes.find(text_or_empty(field.name));
    if (found == attributes.end()) continue;
    values.push_back(field_values(found->second, field.type));
    fields.emplace_back(field.name, values.back().data(), field.type, static_cast<int>(values.back().count()));
  }
  const nv::PluginFieldCollection collection{static_cast<int>(fields.size()), fields.data()};
  return creator.createPlugin(creator.getPluginName(), &collection);
}

nv::IPluginV2* make_plugin(const std::string& operation, const LayerAttributes& attributes) {
  const bool is_added = operation == added_operator;
  const std::string type = is_added ? text_of(attributes, "type") : operation;
  nv::IPluginV2* plugin = nullptr;
  if (const auto found = registry().prototypes.find(attributes); is_added && found != registry().prototypes.end()) {
    plugin = found->second->clone();
  } else if (nv::IPluginCreator* creator = registry().find(type, text_of(attributes, "plugin_version"))) {
    const std::string bytes = text_of(attributes, "bytes");
    plugin = is_added ? creator->deserializePlugin(type.c_str(), bytes.data(), bytes.size())
                      : from_fields(*creator, attributes);
  }
  if (plugin != nullptr) return plugin;
  refuse(ErrorCode::unsupported, text("the plugin ", in_quotes(type), " is not registered, or its creator gave null"),
         "link the library that registers it, or load that with --plugins=LIBRARY.so");
}

void set_up(Instance& instance, std::span<const TensorType> inputs) {
  nv::IPluginV2& plugin = *instance.plugin;
  const auto refuse_plugin = [&](const std::string& problem) {
    refuse(ErrorCode::unsupported, text("the plugin ", in_quotes(plugin.getPluginType()), problem),
           text("a plugin needs inputs with a batch axis, 1 to ", most_outputs,
                " outputs, and FP32 in the linear format"));
  };
  nv::detail::PluginTensors tensors{.inputs = static_cast<int>(inputs.size()), .outputs = plugin.getNbOutputs()};
  if (inputs.empty() || inputs[0].shape.rank() == 0 || tensors.outputs < 1 || tensors.outputs > most_outputs ||
      tensors.inputs + tensors.outputs > tensors.most) {
    refuse_plugin(text(" has ", tensors.inputs, " inputs and ", tensors.outputs, " outputs"));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    tensors.batch = static_cast<int>(inputs[0].shape[0]);
    if (inputs[i].shape.rank() == 0 || inputs[i].shape[0] != tensors.batch)
      refuse_plugin(" has inputs of unequal batches");
    tensors.shapes[i] = to_extents(without_batch(inputs[i].shape));
    tensors.types[i] = to_data_type(inputs[i].dtype);
  }
  plugin.describeOutputs(tensors);
  if (!plugin.configureFor(tensors)) refuse_plugin(text(" does not take ", to_string(inputs[0])));
  if (plugin.initialize() != 0) refuse_plugin(" failed to initialise");
  std::vector<TensorType> outputs;
  for (int i = tensors.inputs; i < tensors.inputs + tensors.outputs; ++i) {
    outputs.push_back({to_dtype(tensors.types[i]), with_batch(tensors.batch, to_shape(tensors.shapes[i]))});
  }
  // The engine takes another batch than the declared one only if every result grows with it.
  const auto items = static_cast<std::size_t>(std::max(tensors.batch, 1));
  const std::size_t share =
      std::max(plugin.getWorkspaceSize(1), (plugin.getWorkspaceSize(tensors.batch) + items - 1) / items);
  outputs.resize(most_outputs, {DType::u8, {tensors.batch}});
  outputs.push_back({DType::u8, {tensors.batch, std::max<std::int64_t>(static_cast<std::int64_t>(share), 1)}});
  instance.outputs = std::move(outputs);
}

/// It is set up when shapes are first worked out, and so never while a stream is capturing.
Instance& instance_for(const std::string& operation, const LayerAttributes& attributes,
                       std::span<const TensorType> inputs) {
  std::string signature;
  for (const TensorType& input : inputs) signature += to_string(input);
  const std::scoped_lock lock(registry().mutex);
  Instance& instance = registry().instances[{operation, attributes, signature}];
  if (instance.plugin == nullptr) instance.plugin = make_plugin(operation, attributes);
  if (instance.outputs.empty()) set_up(instance, inputs);
  return instance;
}

void register_as_operator(const std::string& operation) {
  using TensorList = CustomOperator::TensorList;
  CustomOperator custom{.name = operation, .outputs = most_outputs + 1};
  custom.infer = [operation](const LayerAttributes& attributes, std::span<const TensorType> inputs) {
    return instance_for(operation, attributes, inputs).outputs;
  };
  custom.launch = [operation](const LayerAttributes& attributes, TensorList inputs, TensorList outputs, Stream stream) {
    std::vector<TensorType> types;
    std::vector<void*> addresses;
    for (const Tensor& input : inputs) types.push_back(input.type()), addresses.push_back(input.data());
    for (const Tensor& output : outputs) addresses.push_back(output.data());
    Instance& instance = instance_for(operation, attributes, types);
    const std::scoped_lock lock(instance.running);
    const int status =
        instance.plugin->enqueue(static_cast<int>(types[0].shape[0]), addresses.data(), &addresses[inputs.size()],
                                 addresses.back(), static_cast<cudaStream_t>(stream));
    if (status == 0) return;
    refuse(ErrorCode::device_failure,
           text("the plugin ", in_quotes(instance.plugin->getPluginType()), " returned ", status),
           "a plugin that launches CUDA kernels needs an engine on a GPU");
  };
  custom.run = [launch = custom.launch](const LayerAttributes& attributes, TensorList inputs, TensorList outputs) {
    launch(attributes, inputs, outputs, nullptr);
  };
  register_operator(std::move(custom));
}

[[maybe_unused]] const bool has_added_operator = (register_as_operator(added_operator), true);

PluginLayer describe(const nv::IPluginV2* plugin) {
  if (plugin == nullptr)
    refuse(ErrorCode::invalid_argument, "the plugin is null", "check that its creator is registered");
  if (std::optional<PluginLayer> stock = stock_layer(*plugin)) return *stock;
  std::string bytes(plugin->getSerializationSize(), 0);
  plugin->serialize(bytes.data());
  const LayerAttributes attributes{{"type", text_or_empty(plugin->getPluginType())},
                                   {"plugin_version", text_or_empty(plugin->getPluginVersion())},
                                   {"bytes", bytes}};
  const std::scoped_lock lock(registry().mutex);
  if (!registry().prototypes.contains(attributes)) {
    if (nv::IPluginV2* const copy = plugin->clone()) registry().prototypes[attributes] = copy;
  }
  return {added_operator, attributes, std::clamp(plugin->getNbOutputs(), 1, most_outputs)};
}

}  // namespace
}  // namespace ferrule::tensorrt

using namespace ferrule::tensorrt;

nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return &registry(); }
bool initLibNvInferPlugins(void* /*logger*/, const char* /*pluginNamespace*/) { return true; }

namespace nvinfer1 {

bool IPluginRegistry::registerCreator(IPluginCreator& creator, const char* pluginNamespace) noexcept {
  const std::scoped_lock lock(registry().mutex);
  const std::string name = text_or_empty(creator.getPluginName());
  const IPluginCreator* const earlier = registry().find(name, text_or_empty(creator.getPluginVersion()));
  if (earlier != nullptr || name.empty()) return std::ranges::count(registry().stock, earlier) > 0;
  creator.setPluginNamespace(pluginNamespace != nullptr ? pluginNamespace : "");
  registry().creators.push_back(&creator);
  register_as_operator(name);
  return true;
}

bool IPluginRegistry::deregisterCreator(const IPluginCreator& creator) noexcept {
  const std::scoped_lock lock(registry().mutex);
  return std::erase(registry().creators, &creator) > 0;
}

IPluginCreator* IPluginRegistry::getPluginCreator(const char* name, const char* version,
                                                  const char* pluginNamespace) noexcept {
  const std::scoped_lock lock(registry().mutex);
  IPluginCreator* const creator = registry().find(text_or_empty(name), text_or_empty(version));
  const std::string wanted = text_or_empty(pluginNamespace);
  const std::string own = creator != nullptr ? text_or_empty(creator->getPluginNamespace()) : "";
  return wanted.empty() || own.empty() || wanted == own ? creator : nullptr;
}

IPluginCreator* const* IPluginRegistry::getPluginCreatorList(int32_t* count) const noexcept {
  const std::scoped_lock lock(registry().mutex);
  if (count != nullptr) *count = static_cast<int32_t>(registry().creators.size());
  return registry().creators.data();
}

IPluginV2Layer* INetworkDefinition::addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept {
  return attempt<NetworkObject, IPluginV2Layer*>(this, __func__, nullptr, [&](auto& self) {
    Definition& definition = self.state->definition;
    definition.dooming([&] {
      const PluginLayer layer = describe(maybe_null(&plugin));
      definition.add_plugin(layer.operation, self.state->indices_of(inputs, count), layer.attributes, layer.outputs);
    });
    return static_cast<IPluginV2Layer*>(self.attach(new IPluginV2Layer, definition.layer_count() - 1));
  });
}

}  // namespace nvinfer1
