// From the flags to an engine.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "api/file_guard.hpp"
#include "cli/values.hpp"
#include "core/refitter.hpp"
#include "programs/program.hpp"

namespace ferrule::tensorrt {
namespace {

/// A missing cache is no fault: scripts name the file that a first run would write.
std::string read_cache(const std::string& path, const Log& log) {
  std::ostringstream content;
  if (!(content << std::ifstream(path, std::ios::binary).rdbuf()))
    log(Severity::warning, text("the calibration cache ", in_quotes(path), " is empty or cannot be read"));
  return content.str();
}

/// Only the flag --explicitBatch, which release 10 dropped, tells of an older release.
bool narrows_int64(const Flags& flags) {
  const std::vector<std::string> version =
      split(secure_getenv("FERRULE_TENSORRT_VERSION") != nullptr ? secure_getenv("FERRULE_TENSORRT_VERSION") : "", '.');
  return version.empty() ? flags.has("explicitBatch")
                         : cli::parse_bounded("FERRULE_TENSORRT_VERSION", version[0], 3, 11) < 10;
}

Names builder_flags(const Flags& flags, Dialect dialect) {
  const std::map<std::string, std::string> meanings = {{"fp16", "FP16"},           {"bf16", "BF16"},
                                                       {"int8", "INT8"},           {"fp8", "FP8"},
                                                       {"best", "FP16 BF16 INT8"}, {"allowGPUFallback", "GPU_FALLBACK"},
                                                       {"safe", "SAFETY_SCOPE"},   {"refit", "REFIT"},
                                                       {"refitFromOnnx", "REFIT"}, {"dumpRefit", "REFIT"}};
  Names names;
  for (const auto& [flag, meaning] : meanings) {
    for (const std::string& name : split(flags.has(flag) ? meaning : "", ' ')) names.insert(name);
  }
  if (dialect == Dialect::trtexec && !flags.has("noTF32")) names.insert("TF32");
  return names;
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
  for (const int last : outputs.empty() ? definition.model_outputs() : std::vector<int>()) definition.mark_output(last);
}

void set_formats(Definition& definition, const std::vector<int>& tensors, const Flags& flags, std::string_view flag) {
  const std::map<std::string, DType> dtypes = {{"fp32", DType::f32},    {"fp16", DType::f16},  {"bf16", DType::bf16},
                                               {"int32", DType::i32},   {"int64", DType::i64}, {"uint8", DType::u8},
                                               {"bool", DType::boolean}};
  const std::vector<std::string> formats = flags.items(flag);
  for (std::size_t i = 0; i < tensors.size() && !formats.empty(); ++i) {
    const std::vector<std::string> parts = split(formats[std::min(i, formats.size() - 1)], ':');
    if ((formats.size() != 1 && formats.size() != tensors.size()) || parts.size() != 2 || !dtypes.contains(parts[0]) ||
        std::ranges::count(split(parts[1], '+'), "chw") == 0) {
      refuse(ErrorCode::unsupported,
             text("--", flag, " is ", in_quotes(flags.value(flag)), " for ", tensors.size(), " tensors"),
             "give TYPE:chw once, or for each; the types are fp32, fp16, bf16, int32, int64, uint8 and bool");
    }
    definition.set_type(tensors[i], dtypes.at(parts[0]));
  }
}

/// The flags' shapes, which may also override those that the model fixes. For a shape input they are its values.
void add_profile(Definition& definition, const Flags& flags, int number, BuildSettings& settings) {
  Profile given;
  for (const auto& [name, shape] : flags.has("minShapes") || flags.has("optShapes") ? Shapes() : flags.shapes("shapes"))
    given[name].fill(shape);
  for (const auto& [name, shape] : flags.shapes("optShapes", number)) given[name].fill(shape);
  for (const auto& [name, shape] : flags.shapes("minShapes", number))
    given.try_emplace(name, std::array{shape, shape, shape}).first->second[0] = shape;
  for (const auto& [name, shape] : flags.shapes("maxShapes", number))
    given.try_emplace(name, std::array{shape, shape, shape}).first->second[2] = shape;
  Profile profile = given;
  ProfileValues values;
  for (const int index : definition.inputs()) {
    const std::string& name = definition.tensor(index).name;
    for (const auto& [pattern, shapes] : given) {
      if (pattern != name && is_named(name, pattern)) profile.erase(pattern), profile.try_emplace(name, shapes);
    }
    const Shape declared = definition.type(index).shape;
    Shape shape = declared;
    if (!profile.contains(name) && flags.has("batch") && shape.rank() > 0) shape[0] = flags.count("batch", 1, 1);
    if (!profile.contains(name) && shape != declared && shape.is_concrete()) profile[name].fill(shape);
    if (!profile.contains(name)) continue;
    if (definition.is_shape_tensor(index)) {
      std::ranges::transform(profile[name], values[name].begin(),
                             [](const Shape& each) { return Integers(each.begin(), each.end()); });
      profile.erase(name);
      continue;
    }
    shape = declared.has_rank() ? declared : profile[name][1];
    for (const Shape& each : profile[name]) open_differences(shape, each);
    if (shape != declared) definition.set_shape(index, shape);
  }
  if (profile.empty() && values.empty() && flags.profile_count() == 1) return;
  settings.profiles.push_back(profile);
  settings.profile_values.push_back(values);
}

/// `engine` is where the engine will be saved in giexec's way.
FileGuard guard_files(const Flags& flags, const std::string& engine) {
  FileGuard guard;
  for (const char* flag : {"onnx", "deploy", "model", "uff", "loadEngine", "plugins", "calib", "refitFromOnnx"}) {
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
  Definition definition({.batch = is_explicit ? Definition::Batch::explicit_ : Definition::Batch::implicit,
                         .narrows_int64 = narrows_int64(flags),
                         .is_strongly_typed = flags.has("stronglyTyped")},
                        log);
  guard.reads_during([&] { parse(definition, flags); });
  set_formats(definition, definition.inputs(), flags, "inputIOFormats");
  set_formats(definition, definition.outputs(), flags, "outputIOFormats");
  const auto is_dla = [](const auto& entry) { return entry.second == "DLA"; };
  BuildSettings settings{.device = device,
                         .flags = builder_flags(flags, dialect),
                         .wants_dla = flags.number("useDLACore", -1, -1) >= 0 || flags.has("buildDLAStandalone") ||
                                      std::ranges::any_of(flags.named("layerDeviceTypes"), is_dla),
                         .max_batch = flags.count("maxBatch", flags.count("batch", 1, 1), 1),
                         .optimisation_level = static_cast<int>(flags.count("builderOptimizationLevel", 3)),
                         .invents_ranges = true};
  for (int profile = 0; is_explicit && profile < flags.profile_count(); ++profile)
    add_profile(definition, flags, profile, settings);
  if (flags.has("calib"))
    settings.calibrator = Calibrator{.read_cache = [&] { return read_cache(flags.value("calib"), log); }};
  const bool obeys = flags.has("precisionConstraints") && flags.value("precisionConstraints") != "none";
  for (const char* flag : {"layerPrecisions", "layerOutputTypes"}) {
    for (const auto& [layer, precision] : flags.named(flag)) {
      if (obeys && precision == "fp32") settings.keep_fp32.push_back(layer);
    }
  }
  return definition.build(settings);
}

}  // namespace

std::shared_ptr<Plan> obtain_plan(const Flags& flags, Dialect dialect, const Log& log) {
  for (const std::string& path : flags.all("plugins")) load_plugin_library(path);
  const PluginScope scope;
  const std::int64_t gpu = flags.count("device", 0);
  const std::string device = flags.has("cpuOnly") ? "cpu" : gpu == 0 ? default_device() : text("cuda:", gpu);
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
  if (flags.has("refitFromOnnx")) {
    Refitter refitter(plan);
    refitter.set_from({flags.value("refitFromOnnx")});
    refitter.refit();
  }
  if (flags.has("saveEngine")) plan->engine().save(flags.value("saveEngine"));
  if (flags.has("engine") && source.empty()) plan->engine().save(flags.value("engine"));
  return plan;
}

}  // namespace ferrule::tensorrt
