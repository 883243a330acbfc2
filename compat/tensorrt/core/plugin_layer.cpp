#include "core/plugin_layer.hpp"

#include <algorithm>

namespace ferrule::tensorrt {
namespace {

constexpr int most_outputs = 1024;
/// Older clones are terminated. A few stay, since a CUDA graph of the program's may still use them.
constexpr std::size_t most_instances = 8;

bool is_within(const Shape& shape, const Shape& most) { return std::ranges::equal(shape, most, std::less_equal()); }

/// Whether a plugin that was configured for `made` serves `wanted`.
bool covers(const PluginPorts& made, const PluginPorts& wanted, bool sees_batch) {
  if (!sees_batch) return made.types == wanted.types && made.batch >= wanted.batch;
  return std::ranges::equal(made.types, wanted.types, {}, &TensorType::dtype, &TensorType::dtype) &&
         std::ranges::equal(wanted.most, made.most, is_within);
}

void widen(std::vector<Shape>& most, const std::vector<Shape>& earlier) {
  for (std::size_t i = 0; i < std::min(most.size(), earlier.size()); ++i) {
    for (int axis = 0; axis < std::min(most[i].rank(), earlier[i].rank()); ++axis)
      most[i][axis] = std::max(most[i][axis], earlier[i][axis]);
  }
}

bool are_concrete(std::span<const TensorType> types) {
  return std::ranges::all_of(types, [](const TensorType& type) { return type.shape.is_concrete(); });
}

}  // namespace

PluginLayer::PluginLayer(std::shared_ptr<Plugin> plugin, std::size_t shape_inputs)
    : plugin_(std::move(plugin)), shape_inputs_(shape_inputs) {
  if (!plugin_) refuse(ErrorCode::invalid_argument, "the plugin is null", "check that its creator is registered");
  const int outputs = plugin_->traits.outputs;
  if (outputs < 1 || outputs > most_outputs) refuse_plugin(text("has ", outputs, " outputs"), "check getNbOutputs");
}

PluginLayer::~PluginLayer() {
  // The program may have freed an old plugin by now. Its engine has released it.
  if (!plugin_->traits.is_old) release();
}

void PluginLayer::release() {
  const std::scoped_lock lock(mutex_);
  for (const Instance& instance : instances_) {
    if (instance.is_initialised) instance.plugin->terminate();
  }
  instances_.clear();
}

void PluginLayer::refuse_plugin(const std::string& problem, std::string hint) const {
  refuse(ErrorCode::unsupported, text("the plugin ", in_quotes(plugin_->traits.type), " ", problem), std::move(hint));
}

LayerAttributes PluginLayer::attributes(const std::string& layer, bool prefers_half) {
  const std::scoped_lock lock(mutex_);
  const Plugin::Traits& traits = plugin_->traits;
  return {{"type", traits.type},
          {"plugin_version", traits.version},
          {"plugin_namespace", traits.space},
          {"bytes", traits.is_old ? old_bytes_ : plugin_->serialise()},
          {"layer", layer},
          {"is_old", traits.is_old ? 1 : 0},
          {"prefers_half", prefers_half ? 1 : 0},
          {"shape_inputs", static_cast<std::int64_t>(shape_inputs_)}};
}

Integers PluginLayer::size_outputs(std::size_t output) const {
  return output < size_outputs_.size() ? size_outputs_[output] : Integers();
}

bool PluginLayer::has_size_outputs() const {
  return std::ranges::any_of(size_outputs_, [](const Integers& sources) {
    return std::ranges::any_of(sources, [](std::int64_t source) { return source >= 0; });
  });
}

std::vector<Shape> PluginLayer::shown_shapes(std::span<const TensorType> inputs) const {
  const bool sees_batch = plugin_->traits.sees_batch;
  if (inputs.size() <= shape_inputs_ && !sees_batch) refuse_plugin("has no inputs", "give it one or more");
  std::vector<Shape> shapes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].shape;
    const bool has_batch =
        shape.rank() > 0 && (shape[0] == inputs[0].shape[0] || std::min(shape[0], inputs[0].shape[0]) < 0);
    if (!sees_batch && !has_batch)
      refuse_plugin("has inputs of unequal batches", "give all the same first extent, or use IPluginV2DynamicExt");
    shapes.push_back(!sees_batch || i + shape_inputs_ >= inputs.size() ? without_batch(shape) : shape);
  }
  return shapes;
}

PluginPorts PluginLayer::ports_for(Plugin& plugin, std::span<const TensorType> inputs) {
  const std::vector<Shape> shapes = shown_shapes(inputs);
  PluginPorts ports{.inputs = static_cast<int>(inputs.size() - shape_inputs_),
                    .batch = plugin.traits.sees_batch ? 1 : static_cast<int>(inputs[0].shape[0])};
  std::vector<DType> dtypes;
  for (std::size_t i = 0; i + shape_inputs_ < inputs.size(); ++i) {
    ports.types.push_back({inputs[i].dtype, shapes[i]});
    dtypes.push_back(inputs[i].dtype);
  }
  const std::vector<PluginOutputShape> outputs = plugin.output_shapes(shapes, static_cast<int>(shape_inputs_));
  dtypes = plugin.output_dtypes(dtypes);
  if (std::ssize(outputs) != plugin.traits.outputs || dtypes.size() != outputs.size())
    refuse_plugin(text("describes ", outputs.size(), " outputs"), text("it has ", plugin.traits.outputs));
  size_outputs_.clear();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    ports.types.push_back({dtypes[i], outputs[i].shape});
    size_outputs_.push_back(outputs[i].size_outputs);
  }
  for (const TensorType& type : ports.types) ports.most.push_back(type.shape);
  input_count_ = inputs.size();
  return ports;
}

std::vector<DType> PluginLayer::input_dtypes(std::span<const TensorType> inputs, bool prefers_half) {
  const std::scoped_lock lock(mutex_);
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  std::vector<DType> dtypes(types.size());
  const auto is_taken = [&](std::optional<DType> reals, bool narrows) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      const DType own = inputs[i].dtype;
      dtypes[i] = types[i].dtype = is_real(own) ? reals.value_or(own) : narrows && own == DType::i64 ? DType::i32 : own;
    }
    const auto is_ranked = [](const TensorType& type) { return type.shape.has_rank(); };
    return !std::ranges::all_of(types, is_ranked) || plugin_->supports(ports_for(*plugin_, types));
  };
  // Before release 10 there was no int64, and a plugin that does not check would misread it.
  for (const bool narrows : {plugin_->traits.era < 10, plugin_->traits.era >= 10}) {
    if ((prefers_half && is_taken(DType::f16, narrows)) || is_taken({}, narrows) || is_taken(DType::f32, narrows) ||
        is_taken(DType::f16, narrows)) {
      return dtypes;
    }
  }
  refuse_plugin(text("does not take ", inputs.empty() ? "its tensors" : to_string(inputs[0])),
                "let it take FP32 or FP16 in the linear format");
}

void PluginLayer::initialise(Instance& instance) {
  if (instance.is_initialised) return;
  instance.plugin->initialise();
  instance.is_initialised = true;
}

PluginLayer::Instance& PluginLayer::instance_for(std::span<const TensorType> inputs, PluginPorts& ports) {
  const Plugin::Traits& traits = plugin_->traits;
  const auto found = std::ranges::find_if(
      instances_, [&](const Instance& each) { return covers(each.ports, ports, traits.sees_batch); });
  if (found != instances_.end()) {
    if (!traits.sees_batch) return *found;
    ports.most = found->ports.most;
    if (found->ports != ports) found->plugin->configure(ports);
    found->ports = ports;
    return *found;
  }
  if (traits.is_old && !instances_.empty()) {
    if (instances_.front().is_initialised)
      refuse_plugin(text("is not ready for ", to_string(inputs[0])), "raise the builder's maximum batch size");
    instances_.clear();
  }
  if (traits.sees_batch && !instances_.empty()) widen(ports.most, instances_.front().ports.most);
  Instance made{.plugin = traits.is_old ? plugin_ : plugin_->clone(), .ports = ports};
  // Some plugins note their shapes when they are asked for those of their outputs.
  ports_for(*made.plugin, inputs);
  made.plugin->configure(ports);
  // Shapes are worked out before a run, and so never while a stream is capturing.
  if (!traits.is_old) initialise(made);
  if (instances_.size() == most_instances) {
    instances_.back().plugin->terminate();
    instances_.pop_back();
  }
  return instances_.emplace_front(std::move(made));
}

std::vector<TensorType> PluginLayer::infer(std::span<const TensorType> inputs) {
  const std::scoped_lock lock(mutex_);
  PluginPorts ports = ports_for(*plugin_, inputs);
  const std::int64_t batch = !inputs.empty() && inputs[0].shape.rank() > 0 ? inputs[0].shape[0] : 1;
  std::vector<TensorType> outputs(ports.types.begin() + ports.inputs, ports.types.end());
  for (TensorType& output : outputs) {
    if (!plugin_->traits.sees_batch) output.shape = with_batch(batch, output.shape);
  }
  std::int64_t share = unknown_extent;
  if (are_concrete(inputs) && are_concrete(outputs)) {
    // The engine takes another batch than the declared one only if every result grows with it.
    Plugin& ready = *instance_for(inputs, ports).plugin;
    const auto items = static_cast<std::size_t>(std::max<std::int64_t>(batch, 1));
    const std::size_t for_all = ready.workspace(ports);
    ports.batch = 1;
    const std::size_t for_one = ready.traits.sees_batch ? 0 : ready.workspace(ports);
    share = static_cast<std::int64_t>(std::max({for_one, (for_all + items - 1) / items, std::size_t{1}}));
  }
  outputs.resize(std::max<std::size_t>(outputs.size(), least_outputs), {DType::u8, {batch}});
  outputs.push_back({DType::u8, {batch == 0 ? 1 : batch, share}});
  return outputs;
}

void PluginLayer::launch(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (launched_.empty() || !std::ranges::equal(inputs, launched_, {}, &Tensor::type)) {
    std::vector<TensorType> types;
    for (const Tensor& input : inputs) types.push_back(input.type());
    launched_ports_ = ports_for(*plugin_, types);
    launched_ = std::move(types);
  }
  std::vector<void*> addresses;
  for (const Tensor& input : inputs.first(inputs.size() - shape_inputs_)) addresses.push_back(input.data());
  for (const Tensor& output : outputs) addresses.push_back(output.data());
  PluginPorts ports = launched_ports_;
  Instance& instance = instance_for(launched_, ports);
  initialise(instance);
  const int status = instance.plugin->enqueue(ports, addresses.data(), addresses.back(), stream);
  if (status == 0) return;
  refuse(ErrorCode::device_failure, text("the plugin ", in_quotes(plugin_->traits.type), " returned ", status),
         "a plugin that launches CUDA kernels needs an engine on a GPU");
}

void PluginLayer::serialise_for(std::span<const TensorType> inputs, bool prefers_half) {
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  const std::vector<DType> dtypes = input_dtypes(inputs, prefers_half);
  for (std::size_t i = 0; i < types.size(); ++i) types[i].dtype = dtypes[i];
  const std::scoped_lock lock(mutex_);
  PluginPorts ports = ports_for(*plugin_, types);
  initialise(instance_for(types, ports));
  old_bytes_ = plugin_->serialise();
}

}  // namespace ferrule::tensorrt
