// Filling a Definition from a model's file.
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "core/definition.hpp"

namespace ferrule::tensorrt {
namespace {

/// Bytes under a path, for an importer that reads only files.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes)
      : descriptor_(static_cast<int>(syscall(SYS_memfd_create, "caffemodel", MFD_CLOEXEC))) {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written <= 0) {
        close(descriptor_);
        refuse(ErrorCode::out_of_memory, "the weights could not be copied", "pass them as a file");
      }
      bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return text("/proc/self/fd/", descriptor_); }

 private:
  int descriptor_;
};

/// Fills in the binding's shape and order. A UFF graph is channels-last unless its input is declared otherwise,
/// while the buffer is channels-first unless the program says otherwise.
void arrange(Binding& binding, const Shape& declared, const UffInput& given) {
  Shape shape = given.shape;
  if (declared.rank() > 0 && declared.rank() != shape.rank() + 1 && without_batch(declared).count() == shape.count()) {
    shape = without_batch(declared);
  } else if (shape.rank() == 3) {
    const auto is_colour = [](std::int64_t extent) { return extent >= 1 && extent <= 4; };
    // Programs that say kNHWC disagree about the order in which to list the extents.
    const bool is_listed_first = is_colour(shape[0]) && !is_colour(shape[2]);
    if (given.channels_last && is_listed_first) shape = permuted(shape, {1, 2, 0});
    const std::int64_t channels = shape[given.channels_last ? 2 : 0];
    const bool model_is_last = declared.rank() != 4 || declared[1] != channels || declared[3] == channels;
    if (model_is_last != given.channels_last) {
      binding.order = model_is_last ? Integers{0, 2, 3, 1} : Integers{0, 3, 1, 2};
    }
  }
  binding.type.shape = shape;
}

/// An input's name means the last result of the layers that overwrite it, each of which reads the one before.
Value input_value(Value named, const std::vector<LayerInfo>& layers) {
  for (const LayerInfo& layer : std::views::reverse(layers)) {
    if (!layer.inputs.empty() && std::ranges::count(layer.outputs, named) > 0) named = layer.inputs[0];
  }
  return named;
}

}  // namespace

Network import_source(const ModelSource& source, const ImportOptions& options) {
  if (source.path.empty()) return import_model_bytes(source.bytes, options);
  if (source.bytes.empty()) return import_model(source.path, options);
  try {
    Network network = import_model_bytes(source.bytes, options);
    network.outputs({});
    return network;
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::missing_weights) throw;
    return import_model(source.path, options);
  }
}

bool is_known_operator(const std::string& type) {
  try {
    const PluginScope scope;
    Network().add(type, {});
    return true;
  } catch (const Exception& exception) {
    return !exception.error().message.starts_with("there is no operator");
  }
}

/// A factory is asked once about each layer, however often the model is read.
Network Definition::import_with(const ModelSource& source, ImportOptions options, const PluginFactory& factory,
                                Plugins& plugins) {
  const auto replace = [&](const std::string& name, const LayerAttributes& fields, const auto& weights) {
    if (!plugins.contains(name)) {
      std::shared_ptr<Plugin> plugin = factory(name, fields, weights);
      plugins[name] = plugin ? std::make_shared<PluginLayer>(std::move(plugin), 0) : nullptr;
    }
    if (!plugins[name]) return std::optional<CustomLayer>();
    return std::optional(CustomLayer{plugin_operator, plugins[name]->attributes(name, false)});
  };
  if (factory) options.replace_layer = replace;
  const PluginScope scope([&](const LayerAttributes& attributes) { return plugins[text_of(attributes, "layer")]; });
  return import_source(source, options);
}

void Definition::adopt_layer(const LayerInfo& info, const std::map<Value, std::string>& names, bool has_unit_images) {
  const int index = layer_count();
  DefinedLayer& adopted = layers_.emplace_back(DefinedLayer{.kind = "parsed", .name = info.name, .parsed = info});
  for (const Value& input : info.inputs) adopted.inputs.push_back(parsed_tensors_.at(input));
  for (const Value& output : info.outputs) {
    const std::string unnamed = text("(Unnamed Layer* ", index, ") [", info.type, "]_output",
                                     adopted.outputs.empty() ? "" : text("_", adopted.outputs.size() + 1));
    const bool is_flat = root_.network.type(output).shape.rank() == 2 && info.type != "Reshape";
    adopted.outputs.push_back(add_tensor({.name = names.contains(output) ? names.at(output) : unnamed,
                                          .layer = index,
                                          .parsed = output,
                                          .has_unit_image = has_unit_images && is_flat}));
    parsed_tensors_[output] = adopted.outputs.back();
  }
}

/// The tensor that has this value under this name. A further name is an identity layer.
int Definition::alias(const std::string& name, const Value& value) {
  if (!parsed_tensors_.contains(value))
    parsed_tensors_[value] = add_tensor({.name = name, .parsed = value, .is_constant = true});
  const int original = parsed_tensors_[value];
  if (tensor(original).name == name && !tensor(original).is_input) return original;
  const int output = layer(add_layer("identity", {original})).outputs[0];
  tensor(output).name = name;
  return output;
}

void Definition::adopt(Network parsed, const Plugins& plugins, bool has_unit_images) {
  if (!tensors_.empty()) {
    refuse(ErrorCode::unsupported, "the network already has layers or inputs", "parse each model into a new network");
  }
  const Network& network = root_.network = std::move(parsed);
  std::map<Value, std::string> names;
  for (const TensorInfo& output : network.outputs()) names.emplace(network.find(output.name), output.name);
  for (const std::string& name : network.tensor_names()) {
    inner_names_[name] = 1;
    names.emplace(model_names_[name] = network.find(name), name);
  }
  const std::vector<LayerInfo> layers = network.layers();
  for (const auto& [name, type] : network.inputs()) {
    if (shown(type.dtype) != type.dtype && log_) {
      log_(Severity::warning,
           text("input ", in_quotes(name), " is int64, and its binding is int32, as before TensorRT 10"));
    }
    const Binding binding{.is_input = true,
                          .type = {shown(type.dtype), is_implicit() ? without_batch(type.shape) : type.shape},
                          .inner_name = name};
    const Value value = input_value(network.find(name), layers);
    inputs_.push_back(add_tensor({.name = name, .is_input = true, .binding = binding, .parsed = value}));
    // A Caffe layer may overwrite its input, and then the name means the result; but programs look up the input.
    found_[name] = parsed_tensors_[value] = inputs_.back();
  }
  for (const LayerInfo& info : layers) {
    adopt_layer(info, names, has_unit_images);
    if (const auto plugin = plugins.find(info.name); plugin != plugins.end() && plugin->second)
      adopt_plugin(layers_.back(), plugin->second);
  }
  for (const TensorInfo& output : network.outputs())
    model_outputs_.push_back(found_[output.name] = alias(output.name, network.find(output.name)));
}

/// It becomes a layer like those that a program adds, since an old plugin is serialised only by the build.
void Definition::adopt_plugin(DefinedLayer& adopted, const std::shared_ptr<PluginLayer>& plugin) {
  const Plugin::Traits& traits = plugin->plugin().traits;
  if (plugin->input_count() == 0) return;  // it has refused its inputs, which the build reports if it is needed
  if (plugin->input_count() != adopted.inputs.size() || std::ssize(adopted.outputs) > traits.outputs) {
    refuse(ErrorCode::unsupported,
           text("the factory's layer ", in_quotes(adopted.name), " has constant or repeated inputs"),
           "register its plugin with a creator instead");
  }
  adopted.kind = traits.is_old ? "plugin" : "plugin_v2";
  adopted.settings = Settings(&class_of(adopted.kind));
  adopted.plugin = plugin;
}

void Definition::restore_outputs() {
  root_.network.select_outputs({});
  for (const int index : model_outputs_) {
    const auto own = model_names_.find(tensor(index).name);
    if (own != model_names_.end()) root_.network.output(own->first, own->second);
  }
}

int Definition::find(const std::string& name) {
  if (const auto found = found_.find(name); found != found_.end()) return found->second;
  if (first_error_) throw Exception(*first_error_);
  if (model_names_.contains(name)) return found_[name] = alias(name, model_names_[name]);
  try {
    restore_outputs();
    root_.network.find(name);
    refuse(ErrorCode::unknown_name, text("the model has no tensor ", in_quotes(name)), "name one that its file has");
  } catch (const Exception& exception) {
    last_miss_ = exception.error();
    throw;
  }
}

void Definition::parse_caffe(const ModelSource& deploy, const ModelSource& weights, const PluginFactory& factory) {
  dooming([&] {
    const std::optional<MemoryFile> file =
        weights.bytes.empty() ? std::nullopt : std::make_optional<MemoryFile>(weights.bytes);
    const std::string path = file ? file->path() : weights.path;
    Plugins plugins;
    const ImportOptions options{.weights = path, .random_weights = path.empty(), .log = log_};
    const Network parsed = import_with(deploy, options, factory, plugins);
    adopt(parsed, plugins, true);
  });
}

void Definition::parse_onnx(const ModelSource& source) {
  dooming([&] {
    const PluginScope scope;
    Network parsed = import_source(source, {.log = log_});
    parsed.outputs({});  // reports the operators that could not be imported
    if (traits_.batch == Batch::implicit_unless_onnx && tensors_.empty()) {
      traits_.batch = Batch::explicit_;
      traits_.narrows_int64 = false;
    }
    adopt(std::move(parsed));
    outputs_ = model_outputs_;
  });
}

void Definition::parse_uff(const ModelSource& source, const std::vector<UffInput>& inputs,
                           const std::vector<std::string>& outputs, const PluginFactory& factory) {
  dooming([&] {
    const std::vector<TensorInfo> declared = import_source(source, {}).inputs();
    std::map<std::string, Binding> bindings;
    Shapes shapes;
    for (UffInput given : inputs) {
      const auto found = std::ranges::find(declared, given.name, &TensorInfo::name);
      if (found == declared.end()) {
        std::string names;
        for (const TensorInfo& input : declared) names += text(" ", in_quotes(input.name), " ", input.type.shape);
        refuse(ErrorCode::unknown_name, text("the model has no input ", in_quotes(given.name)), text("it has", names));
      }
      // With an explicit batch, programs may list it too.
      std::int64_t batch = 1;
      if (!is_implicit() && given.shape.rank() == (found->type.shape.has_rank() ? found->type.shape.rank() : 4)) {
        batch = given.shape[0];
        given.shape = without_batch(given.shape);
      }
      Binding& binding = bindings[given.name];
      arrange(binding, found->type.shape, given);
      shapes[given.name] = permuted(with_batch(batch, binding.type.shape), binding.order);
      if (!is_implicit()) binding.type.shape = with_batch(batch, binding.type.shape);
    }
    Plugins plugins;
    const Network parsed = import_with(source, {.shapes = shapes, .log = log_}, factory, plugins);
    adopt(parsed, plugins);
    for (const auto& [name, binding] : bindings) {
      Binding& adopted = tensor(find(name)).binding;
      adopted.type.shape = binding.type.shape;
      adopted.order = binding.order;
    }
    has_reshaped_input_ = true;
    mark_uff_outputs(outputs);
    for (const int output : outputs_) type(output);  // reports a shape that the model cannot take
  });
}

void Definition::mark_uff_outputs(const std::vector<std::string>& names) {
  if (names.empty()) outputs_ = model_outputs_;
  for (const std::string& name : names) {
    int index = -1;
    for (std::size_t i = 0; i < model_outputs_.size(); ++i) {
      if (name == text("MarkOutput_", i)) index = model_outputs_[i];
    }
    mark_output(index >= 0 ? index : find(name));
  }
  // NMS_TRT's count comes with its rows, under a name that is not in the file.
  for (const int output : std::vector(outputs_)) {
    const auto count = model_names_.find(text(tensor(output).name, "_1"));
    if (count == model_names_.end()) continue;
    const TensorType found = root_.network.type(count->second);
    if (found.dtype == DType::i32 && found.shape.rank() == 4) mark_output(find(count->first));
  }
}

}  // namespace ferrule::tensorrt
