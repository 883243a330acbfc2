// How a layer of a model or of an engine finds its plugin.
#include <algorithm>
#include <utility>

#include "core/plugin_layer.hpp"
#include "core/staging.hpp"
#include "ferrule/custom.hpp"

namespace ferrule::tensorrt {

struct PluginScope::State {
  Source source;
  int outputs = 1;
};

namespace {

thread_local std::shared_ptr<PluginScope::State> current_scope;

std::shared_ptr<Plugin> from_attributes(PluginCreator& creator, const LayerAttributes& attributes) {
  if (attributes.contains("tensorrt_plugin_shape_input_indices")) {
    refuse(ErrorCode::unsupported, text("the node of the plugin ", in_quotes(creator.name), " has shape inputs"),
           "add the plugin with addPluginV3");
  }
  Fields fields;
  for (const Field& declared : creator.field_names()) {
    const auto found = attributes.find(declared.name);
    if (found != attributes.end()) fields.push_back(field_of(declared.name, found->second, declared.type));
  }
  return creator.create(creator.name, fields);
}

std::shared_ptr<PluginLayer> from_registry(const std::string& operation, const LayerAttributes& attributes) {
  const bool is_added = operation == plugin_operator;
  if (is_added && integer_of(attributes, "is_old") != 0) {
    refuse(ErrorCode::unsupported, text("layer ", in_quotes(text_of(attributes, "layer")), " is an IPlugin"),
           "pass a factory that makes it to deserializeCudaEngine");
  }
  const std::string type = is_added ? text_of(attributes, "type") : operation;
  const auto creator = best_match(plugin_creators(), type, text_of(attributes, "plugin_version"),
                                  text_of(attributes, "plugin_namespace"));
  std::shared_ptr<Plugin> plugin;
  if (creator) {
    plugin = is_added ? creator->deserialise(text_of(attributes, "layer"), text_of(attributes, "bytes"))
                      : from_attributes(*creator, attributes);
  }
  if (!plugin) {
    refuse(ErrorCode::unsupported, text("the plugin ", in_quotes(type), " is not registered, or its creator gave null"),
           "link the library that registers it, or load that with --plugins=LIBRARY.so");
  }
  const std::int64_t shape_inputs = is_added ? std::max<std::int64_t>(integer_of(attributes, "shape_inputs"), 0) : 0;
  return std::make_shared<PluginLayer>(std::move(plugin), static_cast<std::size_t>(shape_inputs));
}

/// A layer's attributes come only with the first question about it, which is asked as it is added or loaded.
class LazyLayer {
 public:
  explicit LazyLayer(std::string operation) : operation_(std::move(operation)), scope_(current_scope) {}

  PluginLayer& operator()(const LayerAttributes& attributes) {
    const std::scoped_lock lock(mutex_);
    const auto scope = scope_.lock();
    if (!layer_ && scope && scope->source && operation_ == plugin_operator) layer_ = scope->source(attributes);
    if (!layer_) layer_ = from_registry(operation_, attributes);
    return *layer_;
  }

  std::vector<TensorType> infer(const LayerAttributes& attributes, std::span<const TensorType> inputs) {
    PluginLayer& layer = (*this)(attributes);
    if (inputs.size() < layer.shape_inputs())
      refuse(ErrorCode::corrupt_file, "a plugin's layer lacks its shape inputs", "build the engine again");
    std::vector<TensorType> outputs = layer.infer(inputs);
    if (operation_ == plugin_operator || !layer.has_size_outputs()) return outputs;
    refuse(ErrorCode::unsupported, text("the shapes that ", in_quotes(operation_), " gives depend on data"),
           "add the plugin with addPluginV3, and not as a model's node");
  }

 private:
  std::string operation_;
  std::weak_ptr<PluginScope::State> scope_;
  std::shared_ptr<PluginLayer> layer_;
  WorkMutex mutex_;
};

CustomOperator instantiate(const std::string& operation) {
  using TensorList = CustomOperator::TensorList;
  const auto layer = std::make_shared<LazyLayer>(operation);
  CustomOperator custom{.name = operation,
                        .outputs = std::max(current_scope ? current_scope->outputs : 0, least_outputs) + 1,
                        .takes_open_shapes = true};
  custom.infer = [layer](const LayerAttributes& attributes, std::span<const TensorType> inputs) {
    return layer->infer(attributes, inputs);
  };
  custom.input_dtypes = [layer](const LayerAttributes& attributes, std::span<const TensorType> inputs) {
    return (*layer)(attributes).input_dtypes(inputs, integer_of(attributes, "prefers_half") != 0);
  };
  custom.launch = [layer](const LayerAttributes& attributes, TensorList inputs, TensorList outputs, Stream stream) {
    (*layer)(attributes).launch(inputs, outputs, stream);
  };
  custom.run = [layer](const LayerAttributes& attributes, TensorList inputs, TensorList outputs) {
    run_staged(inputs, outputs,
               [&](TensorList from, TensorList to) { (*layer)(attributes).launch(from, to, nullptr); });
  };
  return custom;
}

}  // namespace

std::int64_t integer_of(const LayerAttributes& attributes, std::string_view key) {
  const auto found = attributes.find(key);
  const auto* value = found != attributes.end() ? std::get_if<std::int64_t>(&found->second) : nullptr;
  return value != nullptr ? *value : 0;
}

std::string text_of(const LayerAttributes& attributes, std::string_view key) {
  const auto found = attributes.find(key);
  const auto* value = found != attributes.end() ? std::get_if<std::string>(&found->second) : nullptr;
  return value != nullptr ? *value : "";
}

Field field_of(const std::string& name, const LayerAttribute& attribute, int type) {
  constexpr int real_type = 1;
  constexpr int integer_type = 5;
  constexpr int text_type = 6;
  const auto to_field = [&]<class T>(T value) -> Field {
    if constexpr (std::is_same_v<T, std::string>) {
      return {name, text_type, static_cast<int>(value.size()), value};
    } else if constexpr (std::is_arithmetic_v<T>) {
      return field_of(name, std::vector<T>{value}, type);
    } else {
      using Element = typename T::value_type;
      const int plain = std::is_integral_v<Element> ? integer_type : real_type;
      const int chosen = field_dtype(type) == DType::u8 ? plain : type;
      const Tensor values =
          Tensor::wrap(value.data(), {dtype_of<Element>(), {std::ssize(value)}}).as(field_dtype(chosen));
      return {name, chosen, static_cast<int>(value.size()),
              std::string(static_cast<const char*>(values.data()), values.byte_count())};
    }
  };
  return std::visit(to_field, attribute);
}

void register_as_operator(const std::string& name) {
  register_operator({.name = name, .instantiate = [name] { return instantiate(name); }});
}

PluginScope::PluginScope(Source source, int outputs)
    : state_(std::make_shared<State>(State{std::move(source), outputs})) {
  register_as_operator(plugin_operator);
  const std::vector<std::string> stock = stock_plugin_names();
  for (const auto& creator : plugin_creators()) {
    if (std::ranges::count(stock, creator->name) == 0) register_as_operator(creator->name);
  }
  outer_ = std::exchange(current_scope, state_);
}

PluginScope::~PluginScope() { current_scope = outer_; }

}  // namespace ferrule::tensorrt
