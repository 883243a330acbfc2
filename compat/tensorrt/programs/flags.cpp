#include "programs/flags.hpp"

#include <algorithm>
#include <charconv>

#include "cli/values.hpp"

namespace ferrule::tensorrt {
namespace {

struct Flag {
  std::string_view name;
  /// Empty for a switch.
  std::string_view value;
  std::string_view meaning;
};

constexpr auto flags = std::to_array<Flag>({
    {"onnx", "FILE", "An ONNX model"},
    {"deploy", "FILE", "A Caffe prototxt"},
    {"model", "FILE", "Its caffemodel; without it the weights are random"},
    {"uff", "FILE", "A UFF model"},
    {"uffInput", "NAME,C,H,W", "One of its inputs"},
    {"uffNHWC", "", "Those numbers are H,W,C"},
    {"output", "NAME,...", "Output blobs; by default the model's last"},
    {"saveEngine", "FILE", "Writes the engine"},
    {"loadEngine", "FILE", "Reads one"},
    {"engine", "FILE", "Writes the engine if a model is given, else reads it"},
    {"batch", "N", "The batch to run"},
    {"maxBatch", "N", "The greatest implicit batch; by default --batch"},
    {"explicitBatch", "", "Makes the batch part of a Caffe or UFF model's shapes"},
    {"shapes", "NAME:1x3x224x224,...", "The shapes to run"},
    {"minShapes", "SHAPES", "The least shapes"},
    {"optShapes", "SHAPES", "The shapes to tune for"},
    {"maxShapes", "SHAPES", "The greatest shapes"},
    {"profile", "N", "The profile that the next three flags describe"},
    {"useProfile", "N", "The profile to run"},
    {"fp16", "", "Builds in FP16"},
    {"bf16", "", "Builds in BF16, unless FP16 is allowed too"},
    {"int8", "", "Builds in INT8: by --calib, by the model's Q/DQ nodes, or else for timing only"},
    {"fp8", "", "Builds in FP8: by --calib, or by the model's Q/DQ nodes"},
    {"best", "", "Allows FP16, BF16 and INT8"},
    {"calib", "FILE", "A calibration cache"},
    {"stronglyTyped", "", "Takes the precision from the model's types"},
    {"noTF32", "", "Keeps FP32 products exact"},
    {"precisionConstraints", "none|prefer|obey", "Whether --layerPrecisions counts"},
    {"layerPrecisions", "NAME:fp32,...", "Layers that stay in FP32; * is a wildcard"},
    {"layerOutputTypes", "NAME:fp32,...", "The same"},
    {"inputIOFormats", "fp16:chw,...", "The types of the inputs' buffers"},
    {"outputIOFormats", "fp16:chw,...", "The types of the outputs' buffers"},
    {"builderOptimizationLevel", "0..5", "How long to tune; by default 3"},
    {"refit", "", "Builds an engine that takes new weights"},
    {"refitFromOnnx", "FILE", "Gives it a model's weights before it runs"},
    {"dumpRefit", "", "Prints the weights that it takes"},
    {"skipInference", "", "Stops after building"},
    {"cpuOnly", "", "Builds without a GPU, and stops"},
    {"dryRun", "", "Stops after reading the flags"},
    {"plugins", "FILE", "Loads a plugin library"},
    {"device", "N", "The GPU. FERRULE_DEVICE=cpu chooses the CPU"},
    {"useDLACore", "N", "Refused without --allowGPUFallback"},
    {"buildDLAStandalone", "", "Likewise"},
    {"layerDeviceTypes", "NAME:GPU|DLA,...", "Likewise, for DLA"},
    {"safe", "", "Warns that there is no safety runtime"},
    {"allowGPUFallback", "", "Runs on the GPU instead of DLA"},
    {"iterations", "N", "The least number of runs (giexec: of averages); by default 10"},
    {"avgRuns", "N", "Runs in an average; by default 10"},
    {"warmUp", "MS", "By default 200"},
    {"duration", "S", "By default 3"},
    {"streams", "N", "Runs this many contexts at once, each with a thread and a stream"},
    {"idleTime", "MS", "Waits between runs"},
    {"percentile", "P,...", "By default 90,95,99"},
    {"hostTime", "", "Times by the host's clock"},
    {"noDataTransfers", "", "Leaves out the copies to and from the device"},
    {"loadInputs", "NAME:FILE,...", "Raw input data; by default random"},
    {"loadRefOutputs", "NAME:FILE,...", "Raw data that the outputs must match"},
    {"atol", "X", "Its absolute tolerance; by default 1e-5"},
    {"rtol", "X", "Its relative tolerance; by default 1e-5"},
    {"dumpOutput", "", "Prints the outputs"},
    {"exportOutput", "FILE", "Writes them as JSON"},
    {"dumpRawBindingsToFile", "", "Writes each input and output to NAME.input.1.3.float32.raw or its like"},
    {"dumpOptimizationProfile", "", "Prints the profiles"},
    {"dumpProfile", "", "Prints each step's time"},
    {"exportProfile", "FILE", "Writes them as JSON"},
    {"dumpLayerInfo", "", "Prints the steps"},
    {"exportLayerInfo", "FILE", "Writes them as JSON"},
    {"exportTimes", "FILE", "Writes each run's times as JSON"},
    {"verbose", "", "Prints the steps too"},
    {"help", "", "Prints this"},
});

/// Other spellings, and flags that come to the same here.
constexpr auto aliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"buildOnly", "skipInference"},
    {"consistency", "safe"},
    {"dumpLayerTime", "dumpProfile"},
    {"dynamicPlugins", "plugins"},
    {"getPlanVersionOnly", "skipInference"},
    {"half2", "fp16"},
    {"helpBuildRoute", "dryRun"},
    {"infStreams", "streams"},
    {"restricted", "safe"},
    {"safetyPlugins", "plugins"},
    {"staticPlugins", "plugins"},
    {"stripAllWeights", "refit"},
    {"stripWeights", "refit"},
    {"weightless", "refit"},
});

/// They steer TensorRT's own search, memory or diagnostics, and cannot change what an engine computes.
constexpr std::string_view idle_flags =
    "adjustForDLA,allocationStrategy,allowWeightStreaming,asyncFileReader,avgTiming,calibOut,calibProfile,continue,"
    "decomposableAttentions,directIO,distributiveIndependence,dumpKernelText,enablePluginOverride,"
    "errorOnTimingCacheMiss,excludeLeanRuntime,explicitPrecision,exposeDMA,hardwareCompatibilityLevel,heuristic,"
    "ignoreParsedPluginLibs,includeDataTransfers,int4,l2LimitForTiling,leanDLLPath,markDebug,"
    "markUnfusedTensorsAsDebugTensors,maxAuxStreams,maxShapesCalib,maxTactics,memPoolSize,minShapesCalib,minTiming,"
    "monitorMemory,nativeInstanceNorm,ni,noBuilderCache,noCompilationCache,noCudaGraph,noSpinWait,nvtxMode,"
    "optShapesCalib,persistentCacheRatio,pi,pluginInstanceNorm,preview,profilingVerbosity,remoteAutoTuningConfig,"
    "reportCapabilityDLA,runtimePlatform,saveAllDebugTensors,saveAllEngines,saveDebugTensors,separateProfileRun,"
    "serialized,setBuildRoute,setPluginsToSerialize,sleepTime,sparsity,std,strictTypes,tacticSources,tempdir,"
    "tempfileControls,threads,tilingOptimizationLevel,timeDeserialize,timeRefit,timingCacheFile,tuneBuildRouteFile,"
    "tuneBuildRoutes,tuningCacheFile,tuningResultFile,tuningSearch,tuningTimeOut,uint8AsymmetricQuantizationDLA,"
    "useCudaGraph,useManagedMemory,useRuntime,useSpinWait,vc,versionCompatible,weightStreamingBudget,workspace";
/// These would change the verdict on --loadRefOutputs.
constexpr std::string_view comparison_flags = "accuracyAlgorithm,accuracyThreshold,refPair";

bool is_listed(std::string_view name, std::string_view list) { return std::ranges::count(split(list, ','), name) > 0; }

[[noreturn]] void refuse_value(std::string_view flag, std::string_view value, std::string_view wanted) {
  cli::refuse_value(text("--", flag), value, text("give ", wanted));
}

std::string key_of(std::string_view name, std::int64_t profile) {
  return profile > 0 && name.ends_with("Shapes") ? text(name, " of profile ", profile) : std::string(name);
}

}  // namespace

double to_number(std::string_view flag, std::string_view digits, double least) {
  constexpr double most = 2e9;
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error == std::errc() && end == digits.data() + digits.size() && number >= least && number <= most) return number;
  refuse_value(flag, digits, text("a number from ", static_cast<int>(least), " on"));
}

Shape to_shape(std::string_view flag, std::string_view extents, char separator) {
  Shape shape;
  for (const std::string& digits : split(extents, separator))
    shape.push_back(cli::parse_bounded(text("--", flag), digits, 0, INT32_MAX));
  return shape;
}

std::string usage() {
  std::string lines = "Builds and times an engine. This is Ferrule's program, not NVIDIA's.\n\n";
  constexpr std::size_t width = 42;
  for (const Flag& flag : flags) {
    std::string form = text("  --", flag.name, flag.value.empty() ? "" : "=", flag.value);
    form.resize(std::max(width, form.size() + 1), ' ');
    lines += text(form, flag.meaning, "\n");
  }
  lines += "\nOther spellings:";
  for (const auto& [alias, name] : aliases) lines += text(" --", alias, " (--", name, ")");
  lines += "\n\nAccepted, with no effect:";
  for (const std::string& name : split(text(comparison_flags, ",", idle_flags), ',')) lines += text(" --", name);
  return lines;
}

Flags::Flags(const std::vector<std::string>& words, const Log& log) {
  constexpr int most_profiles = 1024;
  std::int64_t profile = 0;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    std::string name = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    if (word == "-h") name = "help";
    for (const auto& [alias, usual] : aliases) name = name == alias ? usual : name;
    const auto* const flag = std::ranges::find(flags, name, &Flag::name);
    if (is_listed(name, comparison_flags)) {
      log(Severity::warning,
          text("--", name,
               " has no effect: every element of the last reference outputs must be within --atol and --rtol"));
    } else if (is_listed(name, idle_flags)) {
      log(Severity::note, text("--", name, " is accepted, and has no effect in Ferrule"));
    } else if (flag == flags.end()) {
      refuse(ErrorCode::invalid_argument, text("there is no flag ", in_quotes(word)), "--help lists the flags");
    } else if (flag->value.empty() != (equals == std::string::npos) || equals + 1 == word.size()) {
      refuse(ErrorCode::invalid_argument, text(in_quotes(word), " is not how that flag is written"),
             text("write --", name, flag->value.empty() ? "" : "=", flag->value));
    } else {
      values_[key_of(name, profile)].push_back(flag->value.empty() ? "" : word.substr(equals + 1));
      if (name == "profile") profile = cli::parse_bounded("--profile", value(name), 0, most_profiles - 1);
      profile_count_ = std::max(profile_count_, static_cast<int>(profile) + 1);
    }
  }
}

std::vector<std::string> Flags::all(std::string_view name) const {
  return has(name) ? values_.find(name)->second : std::vector<std::string>();
}

std::string Flags::value(std::string_view name) const { return has(name) ? all(name).back() : ""; }

std::vector<std::string> Flags::items(std::string_view name) const {
  std::vector<std::string> found;
  for (const std::string& list : all(name)) {
    for (std::string& item : split(list, ',')) found.push_back(std::move(item));
  }
  return found;
}

double Flags::number(std::string_view name, double otherwise, double least) const {
  return has(name) ? to_number(name, value(name), least) : otherwise;
}

std::int64_t Flags::count(std::string_view name, std::int64_t otherwise, std::int64_t least) const {
  return has(name) ? cli::parse_bounded(text("--", name), value(name), least, INT32_MAX) : otherwise;
}

std::map<std::string, std::string> Flags::named(std::string_view name) const {
  std::map<std::string, std::string> found;
  for (const std::string& item : items(name)) {
    const std::size_t closing = item.starts_with('\'') ? item.find("':") : std::string::npos;
    const std::size_t colon = closing != std::string::npos ? closing + 1 : item.rfind(':');
    if (colon == std::string::npos) refuse_value(name, item, "NAME:VALUE");
    found[closing != std::string::npos ? item.substr(1, closing - 1) : item.substr(0, colon)] = item.substr(colon + 1);
  }
  return found;
}

Shapes Flags::shapes(std::string_view name, int profile) const {
  Shapes found;
  for (const auto& [input, extents] : named(key_of(name, profile)))
    found[input] = extents == "scalar" ? Shape() : to_shape(name, extents);
  return found;
}

}  // namespace ferrule::tensorrt
