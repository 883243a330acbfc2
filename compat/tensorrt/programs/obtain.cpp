// From the flags to an engine.
#include <dlfcn.h>

#include <algorithm>

#include "api/file_guard.hpp"
#include "core/definition.hpp"
#include "ferrule/custom.hpp"
#include "programs/program.hpp"

namespace ferrule::tensorrt {
namespace {

/// A TensorRT plugin registers itself as it loads; one of Ferrule's own has an entry point.
void load_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr && path.find('/') == std::string::npos) library = dlopen(("./" + path).c_str(), RTLD_NOW);
  if (library == nullptr) {
    refuse(ErrorCode::file_access, text("the plugin library cannot be loaded: ", dlerror()),
           "compile it against Ferrule's NvInfer.h, and link it with ferrule_tensorrt");
  }
  if (dlsym(library, "ferrule_plugin") != nullptr) load_plugin(path);
}

void parse(Definition& definition, const Flags& flags) {
  const std::vector<std::string> outputs = flags.items("output");
  if (flags.has("uff")) {
    std::vector<UffInput> inputs;
    for (const std::string& given : flags.all("uffInput")) {
      const std::size_t comma = std::min(given.find(','), given.size() - 1);
      inputs.push_back(
          {given.substr(0, comma), to_shape("uffInput", given.substr(comma + 1), ','), flags.has("uffNHWC")});
    }
    return definition.parse_uff({flags.value("uff")}, inputs, outputs);
  }
  if (flags.has("onnx")) definition.parse_onnx({flags.value("onnx")});
  if (flags.has("deploy")) definition.parse_caffe({flags.value("deploy")}, {flags.value("model")});
  for (const int output : std::vector(definition.outputs())) definition.unmark_output(output);
  for (const std::string& name : outputs) definition.mark_output(definition.find(name));
  for (const int last : outputs.empty() ? definition.layer(0).outputs : std::vector<int>())
    definition.mark_output(last);
}

void set_formats(Definition& definition, const std::vector<int>& tensors, const Flags& flags, std::string_view flag) {
  const std::map<std::string, DType> dtypes = {{"fp32", DType::f32},  {"fp16", DType::f16},  {"bf16", DType::bf16},
                                               {"int32", DType::i32}, {"int64", DType::i64}, {"uint8", DType::u8}};
  const std::vector<std::string> formats = flags.items(flag);
  for (std::size_t i = 0; i < tensors.size() && !formats.empty(); ++i) {
    const std::vector<std::string> parts = split(formats[std::min(i, formats.size() - 1)], ':');
    if ((formats.size() != 1 && formats.size() != tensors.size()) || parts.size() != 2 || !dtypes.contains(parts[0]) ||
        std::ranges::count(split(parts[1], '+'), "chw") == 0) {
      refuse(ErrorCode::unsupported,
             text("--", flag, " is ", in_quotes(flags.value(flag)), " for ", tensors.size(), " tensors"),
             "give TYPE:chw once, or for each; the types are fp32, fp16, bf16, int32, int64 and uint8");
    }
    definition.set_type(tensors[i], dtypes.at(parts[0]));
  }
}

/// The flags' shapes, which may also override those that the model fixes.
Profile profile_for(Definition& definition, const Flags& flags) {
  Profile profile;
  for (const auto& [name, shape] : flags.shapes("shapes")) profile[name].fill(shape);
  for (const auto& [name, shape] : flags.shapes("optShapes")) profile[name].fill(shape);
  for (const auto& [name, shape] : flags.shapes("minShapes"))
    profile.try_emplace(name, std::array{shape, shape, shape}).first->second[0] = shape;
  for (const auto& [name, shape] : flags.shapes("maxShapes"))
    profile.try_emplace(name, std::array{shape, shape, shape}).first->second[2] = shape;
  for (const int index : definition.inputs()) {
    const std::string& name = definition.tensor(index).name;
    const Shape declared = definition.type(index).shape;
    Shape shape = declared;
    if (!profile.contains(name) && flags.has("batch") && shape.rank() > 0)
      shape[0] = static_cast<std::int64_t>(flags.number("batch", 1, 1));
    if (!profile.contains(name) && shape != declared && shape.is_concrete()) profile[name].fill(shape);
    if (!profile.contains(name)) continue;
    shape = declared.has_rank() ? declared : profile[name][1];
    for (const Shape& given : profile[name]) open_differences(shape, given);
    if (shape != declared) definition.set_shape(index, shape);
  }
  return profile;
}

/// `engine` is where the engine will be saved in giexec's way.
FileGuard guard_files(const Flags& flags, const std::string& engine) {
  FileGuard guard;
  for (const char* flag : {"onnx", "deploy", "model", "uff", "loadEngine", "plugins", "staticPlugins"}) {
    for (const std::string& path : flags.all(flag)) guard.reads(path);
  }
  for (const char* flag : {"loadInputs", "loadRefOutputs"}) {
    for (const auto& [name, path] : flags.named(flag)) guard.reads(path);
  }
  if (engine.empty()) guard.reads(flags.value("engine"));
  if (engine != flags.value("saveEngine")) guard.writes(engine, "--engine", "the engine", FileGuard::Content::engine);
  guard.writes(flags.value("saveEngine"), "--saveEngine", "the engine", FileGuard::Content::engine);
  for (const char* flag : {"exportOutput", "exportProfile", "exportLayerInfo", "exportTimes"})
    guard.writes(flags.value(flag), text("--", flag));
  return guard;
}

std::shared_ptr<Plan> build_plan(const Flags& flags, Dialect dialect, const std::string& device, const Log& log,
                                 FileGuard& guard) {
  const bool is_explicit =
      flags.has("onnx") || flags.has("explicitBatch") || flags.has("shapes") || flags.has("optShapes");
  Definition definition(is_explicit ? Definition::Batch::explicit_ : Definition::Batch::implicit, false, log);
  guard.reads_during([&] { parse(definition, flags); });
  set_formats(definition, definition.inputs(), flags, "inputIOFormats");
  set_formats(definition, definition.outputs(), flags, "outputIOFormats");
  BuildSettings settings{
      .device = device,
      .fp16 = flags.has("fp16") || flags.has("half2") || flags.has("bf16"),
      .int8 = flags.has("int8") || flags.has("best"),
      .tf32 = dialect == Dialect::trtexec && !flags.has("noTF32"),
      .wants_dla = flags.number("useDLACore", -1, -1) >= 0,
      .gpu_fallback = flags.has("allowGPUFallback"),
      .max_batch = static_cast<std::int64_t>(flags.number("maxBatch", flags.number("batch", 1, 1), 1)),
      .optimisation_level = static_cast<int>(flags.number("builderOptimizationLevel", 3))};
  if (const Profile profile = is_explicit ? profile_for(definition, flags) : Profile(); !profile.empty())
    settings.profiles = {profile};
  const bool obeys = flags.has("precisionConstraints") && flags.value("precisionConstraints") != "none";
  for (const auto& [layer, precision] : flags.named("layerPrecisions")) {
    if (obeys && precision == "fp32") settings.keep_fp32.push_back(layer);
  }
  return definition.build(settings);
}

}  // namespace

std::shared_ptr<Plan> obtain_plan(const Flags& flags, Dialect dialect, const Log& log) {
  for (const char* flag : {"plugins", "staticPlugins"}) {
    for (const std::string& path : flags.all(flag)) load_library(path);
  }
  const auto gpu = static_cast<int>(flags.number("device", 0));
  const std::string device = gpu == 0 ? default_device() : text("cuda:", gpu);
  const int models = (flags.has("onnx") ? 1 : 0) + (flags.has("deploy") ? 1 : 0) + (flags.has("uff") ? 1 : 0);
  const std::string source = flags.has("loadEngine") || models > 0 ? flags.value("loadEngine") : flags.value("engine");
  if (source.empty() && models != 1) {
    refuse(ErrorCode::invalid_argument, text("the command names ", models, " models"),
           "give one of --onnx, --deploy, --uff and --loadEngine");
  }
  FileGuard guard = guard_files(flags, source.empty() ? flags.value("engine") : "");
  std::shared_ptr<Plan> plan = source.empty()
                                   ? build_plan(flags, dialect, device, log, guard)
                                   : std::make_shared<Plan>(Engine::load(source, {.device = device, .log = log}), log);
  if (flags.has("saveEngine")) plan->engine().save(flags.value("saveEngine"));
  if (flags.has("engine") && source.empty()) plan->engine().save(flags.value("engine"));
  return plan;
}

}  // namespace ferrule::tensorrt
