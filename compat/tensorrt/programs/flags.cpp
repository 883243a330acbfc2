#include "programs/flags.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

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
    {"fp16", "", "Builds in FP16"},
    {"half2", "", "The same"},
    {"bf16", "", "Builds in FP16"},
    {"int8", "", "Builds in FP16, with a warning"},
    {"best", "", "The same"},
    {"noTF32", "", "Keeps FP32 products exact"},
    {"precisionConstraints", "none|prefer|obey", "Whether --layerPrecisions counts"},
    {"layerPrecisions", "NAME:fp32,...", "Layers that stay in FP32; * is a wildcard"},
    {"inputIOFormats", "fp16:chw,...", "The types of the inputs' buffers"},
    {"outputIOFormats", "fp16:chw,...", "The types of the outputs' buffers"},
    {"builderOptimizationLevel", "0..5", "How long to tune; by default 3"},
    {"buildOnly", "", "Stops after building"},
    {"skipInference", "", "The same"},
    {"plugins", "FILE", "Loads a plugin library"},
    {"staticPlugins", "FILE", "The same"},
    {"device", "N", "The GPU. FERRULE_DEVICE=cpu chooses the CPU"},
    {"useDLACore", "N", "Refused without --allowGPUFallback"},
    {"allowGPUFallback", "", "Runs on the GPU instead of DLA"},
    {"iterations", "N", "The least number of runs (giexec: of averages); by default 10"},
    {"avgRuns", "N", "Runs in an average; by default 10"},
    {"warmUp", "MS", "By default 200"},
    {"duration", "S", "By default 3"},
    {"percentile", "P,...", "By default 90,95,99"},
    {"hostTime", "", "Times by the host's clock"},
    {"noDataTransfers", "", "Leaves out the copies to and from the device"},
    {"loadInputs", "NAME:FILE,...", "Raw input data; by default random"},
    {"loadRefOutputs", "NAME:FILE,...", "Raw data that the outputs must match"},
    {"atol", "X", "Its absolute tolerance; by default 1e-5"},
    {"rtol", "X", "Its relative tolerance; by default 1e-5"},
    {"dumpOutput", "", "Prints the outputs"},
    {"exportOutput", "FILE", "Writes them as JSON"},
    {"dumpProfile", "", "Prints each step's time"},
    {"exportProfile", "FILE", "Writes them as JSON"},
    {"dumpLayerInfo", "", "Prints the steps"},
    {"exportLayerInfo", "FILE", "Writes them as JSON"},
    {"exportTimes", "FILE", "Writes each run's times as JSON"},
    {"verbose", "", "Prints the steps too"},
    {"help", "", "Prints this"},
});

constexpr std::string_view idle_flags =
    "workspace,memPoolSize,calib,stronglyTyped,layerOutputTypes,timingCacheFile,noBuilderCache,versionCompatible,vc,"
    "hardwareCompatibilityLevel,streams,infStreams,threads,useCudaGraph,noCudaGraph,useSpinWait,noSpinWait,"
    "includeDataTransfers,profilingVerbosity,nvtxMode,tacticSources,sparsity,separateProfileRun,minTiming,avgTiming,"
    "directIO,refit,exposeDMA,useManagedMemory,maxAuxStreams,sleepTime,idleTime,heuristic,preview,strictTypes";

[[noreturn]] void refuse_value(std::string_view flag, std::string_view value, std::string_view wanted) {
  refuse(ErrorCode::invalid_argument, text("--", flag, " cannot be ", in_quotes(value)), text("give ", wanted));
}

}  // namespace

std::vector<std::string> split(std::string_view list, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start < list.size();) {
    const std::size_t end = std::min(list.find(separator, start), list.size());
    parts.emplace_back(list.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

double to_number(std::string_view flag, std::string_view digits, double least) {
  constexpr double most = 2e9;
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error == std::errc() && end == digits.data() + digits.size() && number >= least && number <= most) return number;
  refuse_value(flag, digits, text("a number from ", static_cast<int>(least), " on"));
}

Shape to_shape(std::string_view flag, std::string_view extents, char separator) {
  Shape shape;
  for (const std::string& digits : split(extents, separator)) {
    const double extent = to_number(flag, digits);
    if (extent != std::floor(extent)) refuse_value(flag, extents, "whole numbers");
    shape.push_back(static_cast<std::int64_t>(extent));
  }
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
  lines += "\nAccepted, with no effect:";
  for (const std::string& name : split(idle_flags, ',')) lines += text(" --", name);
  return lines;
}

Flags::Flags(const std::vector<std::string>& words, const Log& log) {
  const std::vector<std::string> idle = split(idle_flags, ',');
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    std::string name = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    if (word == "-h") name = "help";
    const auto* const flag = std::ranges::find(flags, name, &Flag::name);
    if (std::ranges::count(idle, name) > 0) {
      log(Severity::note, text("--", name, " is accepted, and has no effect in Ferrule"));
    } else if (flag == flags.end()) {
      refuse(ErrorCode::invalid_argument, text("there is no flag ", in_quotes(word)), "--help lists the flags");
    } else if (flag->value.empty() != (equals == std::string::npos) || equals + 1 == word.size()) {
      refuse(ErrorCode::invalid_argument, text(in_quotes(word), " is not how that flag is written"),
             text("write --", name, flag->value.empty() ? "" : "=", flag->value));
    } else {
      values_[name].push_back(flag->value.empty() ? "" : word.substr(equals + 1));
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

Shapes Flags::shapes(std::string_view name) const {
  Shapes found;
  for (const auto& [input, extents] : named(name))
    found[input] = extents == "scalar" ? Shape() : to_shape(name, extents);
  return found;
}

}  // namespace ferrule::tensorrt
