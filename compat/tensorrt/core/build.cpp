// Building a Definition.
#include <algorithm>

#include "core/layers.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr std::size_t least = 0;
constexpr std::size_t usual = 1;
constexpr std::size_t greatest = 2;

void check_device(const BuildSettings& settings, const Log& log) {
  if (settings.wants_dla && !settings.flags.contains("GPU_FALLBACK")) {
    refuse(ErrorCode::unsupported, "the build asks for a DLA core, which Ferrule cannot use",
           "allow the GPU fallback (--allowGPUFallback, kGPU_FALLBACK), or do not ask for DLA");
  }
  if (settings.wants_dla && log) log(Severity::warning, "Ferrule cannot use DLA, so every layer falls back");
  if (settings.flags.contains("SAFETY_SCOPE") && log)
    log(Severity::warning, "Ferrule has no safety runtime: this is an ordinary engine, and certified for nothing");
}

bool is_refittable(const Names& flags) {
  return flags.contains("STRIP_PLAN") ||
         std::ranges::any_of(flags, [](const auto& flag) { return flag.starts_with("REFIT"); });
}

Value single(Network& network, const std::string& operation, const std::vector<Value>& inputs,
             LayerAttributes attributes = {}, const std::string& name = {}) {
  return network.add(operation, inputs, {.name = name, .attributes = std::move(attributes)})[0];
}

}  // namespace

void Definition::check_profiles(const std::vector<Profile>& profiles) {
  for (const Profile& profile : profiles) {
    for (const auto& [name, shapes] : profile) {
      const auto input = std::ranges::find_if(inputs_, [&](int index) { return tensor(index).name == name; });
      if (input == inputs_.end()) {
        std::string names;
        for (const int index : inputs_) names += text(" ", in_quotes(tensor(index).name));
        refuse(ErrorCode::unknown_name, text("a profile names ", in_quotes(name), ", which is no input"),
               text("the inputs are", names));
      }
      const Shape& declared = tensor(*input).binding.type.shape;
      const auto fits = [&](const Shape& shape) {
        return std::ranges::equal(shape, declared,
                                  [](auto given, auto fixed) { return fixed < 0 ? given >= 0 : given == fixed; });
      };
      if (std::ranges::all_of(shapes, fits) && std::ranges::equal(shapes[least], shapes[usual], std::less_equal()) &&
          std::ranges::equal(shapes[usual], shapes[greatest], std::less_equal())) {
        continue;
      }
      refuse(ErrorCode::invalid_shape,
             text("input ", in_quotes(name), " is ", declared, ", and a profile gives it ", shapes[least], ", ",
                  shapes[usual], " and ", shapes[greatest]),
             "give a minimum, an optimum and a maximum, in rising order; to let an extent vary, set it to -1 on the "
             "input");
    }
  }
}

void Definition::serialise_old_plugins(std::int64_t max_batch) {
  for (int index = 0; index < layer_count(); ++index) {
    const DefinedLayer& each = layer(index);
    if (!each.plugin || !each.plugin->plugin().traits.is_old) continue;
    std::vector<TensorType> types;
    for (const int input : each.inputs) {
      types.push_back({root_.network.type(lowered(input)).dtype, type(input).shape});
      if (is_implicit()) types.back().shape = with_batch(max_batch, types.back().shape);
    }
    each.plugin->serialise_for(types, prefers_half(each, tensor(each.inputs.at(0))));
    invalidate(index);
  }
}

/// Makes the shape of `value` depend on an index that is out of range wherever an assertion fails.
Value Definition::with_assertions(Value value) {
  Network& network = root_.network;
  for (const DefinedLayer& each : layers_) {
    if (each.kind != "assertion") continue;
    const Value faults =
        single(network, "Cast", {single(network, "Not", {lowered(each.inputs[0])})}, {{"to", onnx_type(DType::i64)}});
    const Value zero =
        single(network, "Gather",
               {network.constant(integer_vector({0})), single(network, "ReduceMax", {faults}, {{"keepdims", 0}})}, {},
               unique_name(text("the assertion that fails: ", each.settings.text("message"))));
    const Value shape = single(network, "Add", {single(network, "Shape", {value}), zero});
    value = single(network, "Reshape", {value, shape}, {{"allowzero", 1}});
  }
  return value;
}

Value Definition::converted_output(int index) {
  Network& network = root_.network;
  const Value value = lowered(index);
  const DType dtype = network.type(value).dtype;
  const DType wanted = shown_type(index, dtype);
  if (wanted == dtype) return value;
  if (wanted != DType::i8 || !is_real(dtype)) return single(network, "Cast", {value}, {{"to", onnx_type(wanted)}});
  if (!tensor(index).range) {
    refuse(ErrorCode::invalid_type, text("output ", in_quotes(tensor(index).name), " is int8 and has no dynamic range"),
           "give it one with setDynamicRange, or leave it in floats");
  }
  const Value scale = network.constant(scale_of(*tensor(index).range).as(dtype));
  return single(network, "QuantizeLinear", {value, scale}, {{"output_dtype", onnx_type(wanted)}});
}

/// The bounds of a profile need not be shapes that the network can run, as when all the least extents are 1.
bool Definition::suits(const Profile& profile, std::size_t which) {
  try {
    if (which != usual) root_.network.outputs(inner_shapes(&profile, which, 1));
    return true;
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::invalid_shape && exception.error().code != ErrorCode::bad_index) throw;
    return false;
  }
}

std::vector<Binding> Definition::bind_outputs(const BuildSettings& settings) {
  if (outputs_.empty()) {
    if (last_miss_) throw Exception(*last_miss_);
    std::string names;
    for (const int index : model_outputs_)
      names += text(names.empty() ? "; the model ends in " : ", ", in_quotes(tensor(index).name));
    refuse(ErrorCode::invalid_model, "the network has no outputs",
           text("mark at least one tensor as an output", names));
  }
  check_outputs_are_outside_loops();
  std::vector<Value> values;
  for (const int index : outputs_) values.push_back(converted_output(index));
  values[0] = with_assertions(values[0]);
  Network& network = root_.network;
  network.select_outputs({});
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    network.output(tensor(outputs_[i]).name, values[i]);
    ++inner_names_[tensor(outputs_[i]).name];
  }
  const Profile* first = settings.profiles.empty() ? nullptr : settings.profiles.data();
  std::vector<Binding> bindings;
  for (const auto& [name, type] : network.outputs(inner_shapes(first, usual, 1))) {
    Binding binding = tensor(outputs_[bindings.size()]).binding;
    bindings.push_back({.name = name,
                        .type = {type.dtype, is_implicit() ? without_batch(type.shape) : type.shape},
                        .inner_name = name,
                        .is_shape = binding.is_shape,
                        .is_on_host = binding.is_on_host});
  }
  for (const Profile& profile : settings.profiles) {
    for (const std::size_t which : {least, greatest}) {
      const std::vector<TensorInfo> others =
          network.outputs(inner_shapes(suits(profile, which) ? &profile : nullptr, which, 1));
      for (std::size_t i = 0; i < bindings.size(); ++i) open_differences(bindings[i].type.shape, others[i].type.shape);
    }
  }
  return bindings;
}

Interface Definition::interface_for(const BuildSettings& settings) {
  const std::vector<Binding> outputs = bind_outputs(settings);
  Interface interface{.profiles = settings.profiles,
                      .max_batch = is_implicit() ? settings.max_batch : 0,
                      .name = settings.name,
                      .counts_data = std::ranges::any_of(layers_, counts_data),
                      .profile_values = settings.profile_values};
  for (const int index : inputs_) {
    Binding& binding = interface.bindings.emplace_back(tensor(index).binding);
    binding.name = tensor(index).name;
    binding.is_shape = is_shape_tensor(index);
    binding.is_on_host = binding.is_on_host || binding.is_shape;
  }
  interface.bindings.insert(interface.bindings.end(), outputs.begin(), outputs.end());
  for (int index = 0; index < layer_count() && is_refittable(settings.flags); ++index) {
    for (const auto& [key, source] : layer(index).settings.sources()) {
      const auto named = weight_names_.find(source);
      interface.weights.push_back({.inner_name = weights_name(index, key),
                                   .name = named != weight_names_.end() ? named->second : "",
                                   .layer = layer(index).name,
                                   .key = key});
    }
  }
  return interface;
}

void Definition::check(const BuildSettings& settings) {
  if (first_error_) throw Exception(*first_error_);
  if (is_implicit() && (settings.max_batch < 1 || !settings.profiles.empty())) {
    refuse(ErrorCode::invalid_argument,
           text("the network has an implicit batch of at most ", settings.max_batch, " and ", settings.profiles.size(),
                " profiles"),
           "use a maximum of 1 or more; profiles need an explicit batch");
  }
  check_device(settings, log_);
  check_profiles(settings.profiles);
  for (const int index : outputs_) lowered(index);
}

// An extent that the model fixes varies only in an engine that was once built with it open.
Engine Definition::compile(BuildOptions options, const Shapes& widest) {
  if (!has_reshaped_input_ || is_implicit() || widest == options.shapes) return ferrule::build(root_.network, options);
  const BuildOptions first{.device = options.device, .shapes = widest, .effort = 0, .refittable = options.refittable};
  return ferrule::build(ferrule::build(root_.network, first), options);
}

std::shared_ptr<Plan> Definition::build(const BuildSettings& settings) {
  check(settings);
  serialise_old_plugins(settings.max_batch);
  const Interface interface = interface_for(settings);
  const Profile* first = settings.profiles.empty() ? nullptr : settings.profiles.data();
  constexpr std::array efforts = {0, 1, 1, 1, 2, 3};
  BuildOptions options{.device = settings.device,
                       .shapes = inner_shapes(first, usual, settings.max_batch),
                       .effort = efforts[static_cast<std::size_t>(std::clamp(settings.optimisation_level, 0, 5))],
                       .keep_fp32 = settings.keep_fp32,
                       .metadata = interface.to_metadata(),
                       .log = log_,
                       .refittable = is_refittable(settings.flags),
                       .allocator = settings.allocator};
  for (const Profile& profile : settings.profiles) {
    for (const auto which : {least, usual, greatest}) {
      const Shapes shapes = inner_shapes(&profile, which, settings.max_batch);
      if (shapes == options.shapes || std::ranges::count(options.more_shapes, shapes) > 0) continue;
      if (suits(profile, which)) {
        options.more_shapes.push_back(shapes);
      } else if (log_) {
        log_(Severity::warning, text("the network cannot run at a profile's ", which == least ? "minimum" : "maximum"));
      }
    }
  }
  choose_precision(settings, interface, options);
  Phases phases(settings.monitor);
  options.progress = [&](const Progress& progress) {
    return (!settings.progress || settings.progress(progress)) && phases.report(progress);
  };
  std::optional<Engine> engine;
  try {
    engine = compile(options, inner_shapes(nullptr, usual, settings.max_batch));
  } catch (const Exception&) {
    phases.finish();
    throw;
  }
  phases.finish();
  if (!options.calibrate.empty()) write_cache(*settings.calibrator, *engine);
  std::vector<std::shared_ptr<PluginLayer>> old_plugins;
  for (const DefinedLayer& each : layers_) {
    if (each.plugin && each.plugin->plugin().traits.is_old) old_plugins.push_back(each.plugin);
  }
  return std::make_shared<Plan>(*engine, log_, old_plugins);
}

}  // namespace ferrule::tensorrt
