// Building a Definition.
#include <algorithm>

#include "core/definition.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr std::size_t least = 0;
constexpr std::size_t usual = 1;
constexpr std::size_t greatest = 2;

Precision precision_of(const BuildSettings& settings, const Log& log) {
  if (settings.wants_dla && !settings.gpu_fallback) {
    refuse(ErrorCode::unsupported, "the build asks for a DLA core, which Ferrule cannot use",
           "allow the GPU fallback (--allowGPUFallback, kGPU_FALLBACK), or do not ask for DLA");
  }
  if (settings.wants_dla && log) log(Severity::warning, "Ferrule cannot use DLA, so every layer falls back");
  if (settings.int8 && log)
    log(Severity::warning, "Ferrule has no INT8 kernels: it builds in FP16 and needs no calibration");
  if (settings.fp16 || settings.int8) return Precision::fp16;
  return settings.tf32 ? Precision::tf32 : Precision::fp32;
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

std::vector<Binding> Definition::bind_outputs(const BuildSettings& settings) {
  if (outputs_.empty()) {
    if (last_miss_) throw Exception(*last_miss_);
    std::string names;
    for (const auto& [name, value] : model_outputs_)
      names += text(names.empty() ? "; the model ends in " : ", ", in_quotes(name));
    refuse(ErrorCode::invalid_model, "the network has no outputs",
           text("mark at least one tensor as an output", names));
  }
  for (const int index : outputs_) lowered(index);
  network_.select_outputs({});
  for (const int index : outputs_) {
    Value value = lowered(index);
    const DType dtype = network_.type(value).dtype;
    const DType wanted = tensor(index).wanted_type.value_or(shown(dtype));
    if (wanted != dtype) value = network_.add("Cast", {value}, {.attributes = {{"to", onnx_type(wanted)}}})[0];
    network_.output(tensor(index).name, value);
    ++inner_names_[tensor(index).name];
  }
  const Profile* first = settings.profiles.empty() ? nullptr : settings.profiles.data();
  std::vector<Binding> bindings;
  for (const auto& [name, type] : network_.outputs(inner_shapes(first, usual, 1))) {
    bindings.push_back({name, false, {type.dtype, is_implicit() ? without_batch(type.shape) : type.shape}, name});
  }
  for (const Profile& profile : settings.profiles) {
    for (const std::size_t which : {least, greatest}) {
      const std::vector<TensorInfo> others = network_.outputs(inner_shapes(&profile, which, 1));
      for (std::size_t i = 0; i < bindings.size(); ++i) open_differences(bindings[i].type.shape, others[i].type.shape);
    }
  }
  return bindings;
}

// An extent that the model fixes varies only in an engine that was once built with it open.
Engine Definition::compile(BuildOptions options, const Shapes& widest) {
  if (!has_reshaped_input_ || is_implicit() || widest == options.shapes) return ferrule::build(network_, options);
  BuildOptions first = options;
  first.shapes = widest;
  first.effort = 0;
  return ferrule::build(ferrule::build(network_, first), options);
}

std::shared_ptr<Plan> Definition::build(const BuildSettings& settings) {
  if (first_error_) throw Exception(*first_error_);
  if (is_implicit() && (settings.max_batch < 1 || !settings.profiles.empty())) {
    refuse(ErrorCode::invalid_argument,
           text("the network has an implicit batch of at most ", settings.max_batch, " and ", settings.profiles.size(),
                " profiles"),
           "use a maximum of 1 or more; profiles need an explicit batch");
  }
  check_profiles(settings.profiles);
  const std::vector<Binding> outputs = bind_outputs(settings);
  Interface interface{.profiles = settings.profiles, .max_batch = is_implicit() ? settings.max_batch : 0};
  const Profile* first = settings.profiles.empty() ? nullptr : settings.profiles.data();
  constexpr std::array efforts = {0, 1, 1, 1, 2, 3};
  BuildOptions options{.device = settings.device,
                       .precision = precision_of(settings, log_),
                       .shapes = inner_shapes(first, usual, settings.max_batch),
                       .effort = efforts[static_cast<std::size_t>(std::clamp(settings.optimisation_level, 0, 5))],
                       .keep_fp32 = settings.keep_fp32,
                       .log = log_,
                       .progress = settings.progress};
  for (const Profile& profile : settings.profiles) {
    for (const auto which : {least, usual, greatest}) {
      const Shapes shapes = inner_shapes(&profile, which, settings.max_batch);
      if (shapes != options.shapes && std::ranges::count(options.more_shapes, shapes) == 0)
        options.more_shapes.push_back(shapes);
    }
  }
  for (const int index : inputs_) {
    interface.bindings.push_back(tensor(index).binding);
    interface.bindings.back().name = tensor(index).name;
  }
  interface.bindings.insert(interface.bindings.end(), outputs.begin(), outputs.end());
  options.metadata = interface.to_metadata();
  for (const DefinedLayer& pinned : layers_) {
    const auto is_fp32 = [](const auto& entry) { return entry.second == DType::f32; };
    if ((pinned.keeps_fp32 || std::ranges::any_of(pinned.output_types, is_fp32)) && pinned.is_lowered)
      options.keep_fp32.push_back(pinned.kind == "model" ? "*" : pinned.name + "*");
  }
  return std::make_shared<Plan>(compile(std::move(options), inner_shapes(nullptr, usual, settings.max_batch)), log_);
}

}  // namespace ferrule::tensorrt
