// From the builder's flags, the network's types and a calibrator to Ferrule's precision and ranges.
#include <algorithm>
#include <cmath>

#include "core/layers.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr std::size_t usual = 1;

bool is_quantised(const DefinedLayer& layer) {
  const std::string& type = layer.parsed.type;
  return layer.kind.ends_with("quantize") || type.ends_with("uantizeLinear") || type.starts_with("QLinear");
}

}  // namespace

/// In a strongly typed network with narrow floats, the precision is theirs, and what is in FP32 stays so.
std::optional<Precision> Definition::keep_declared_precisions() {
  std::optional<Precision> narrow;
  std::vector<LayerInfo> wide;
  for (const DefinedLayer& each : layers_) {
    if (each.outputs.empty() || !root_.values.contains(each.outputs[0])) continue;
    const DType dtype = root_.network.type(root_.values[each.outputs[0]]).dtype;
    if (is_narrow(dtype)) narrow = dtype == DType::f16 && narrow != Precision::bf16 ? Precision::fp16 : Precision::bf16;
    if (dtype != DType::f32) continue;
    LayerInfo& bounds = wide.emplace_back();
    for (const int input : needs(each.outputs[0])) bounds.inputs.push_back(lowered(input));
    for (const int output : each.outputs) bounds.outputs.push_back(lowered(output));
  }
  for (const LayerInfo& bounds : narrow ? wide : std::vector<LayerInfo>()) root_.network.keep_fp32(bounds);
  return narrow;
}

/// From the engine's names for tensors to the program's.
std::map<std::string, std::string> Definition::shown_names() {
  std::map<Value, std::string> by_value;
  for (const auto* values : {&root_.plain_values, &root_.values}) {
    for (const auto& [index, value] : *values) by_value.emplace(value, tensor(index).name);
  }
  std::map<std::string, std::string> names;
  for (const auto& [name, value] : model_names_) {
    if (parsed_tensors_.contains(value)) names[name] = tensor(parsed_tensors_[value]).name;
  }
  for (const std::string& name : root_.network.tensor_names()) {
    const auto found = by_value.find(root_.network.find(name));
    if (found != by_value.end()) names.emplace(name, found->second);
  }
  return names;
}

/// The cache's ranges, and over them those that the program has set.
ValueRanges Definition::known_ranges(const std::string& cache) {
  ValueRanges given = read_calibration_cache(cache);
  for (const DefinedTensor& each : tensors_) {
    if (each.range) given[each.name] = *each.range;
  }
  ValueRanges ranges = given;
  for (const auto& [inner, name] : shown_names()) {
    if (const auto found = given.find(name); found != given.end()) ranges[inner] = found->second;
  }
  return ranges;
}

void Definition::write_cache(const Calibrator& calibrator, const Engine& engine) {
  const std::optional<QuantisationReport> report = engine.info().quantisation;
  if (!report || !calibrator.write_cache) return;
  const std::map<std::string, std::string> names = shown_names();
  ValueRanges ranges;
  for (const auto& [inner, range] : report->ranges) ranges[names.contains(inner) ? names.at(inner) : inner] = range;
  calibrator.write_cache(write_calibration_cache(ranges, calibrator.algorithm));
}

/// False if there is nothing to quantise by.
bool Definition::gather_ranges(const BuildSettings& settings, const Interface& interface, BuildOptions& options) {
  const std::optional<Calibrator>& calibrator = settings.calibrator;
  const std::string cache = calibrator ? calibrator->read_cache() : "";
  options.ranges = known_ranges(cache);
  if (calibrator && calibrator->next_batch && cache.empty()) {
    const Profile* profile = settings.profiles.empty() ? nullptr : settings.profiles.data();
    if (settings.calibration_profile) profile = &*settings.calibration_profile;
    const std::vector<TensorInfo> inputs = root_.network.inputs(inner_shapes(profile, usual, calibrator->batch));
    options.calibrate = read_batches(*calibrator, interface, inputs, settings.device, log_);
    if (options.calibrate.empty() && options.ranges.empty())
      refuse(ErrorCode::invalid_argument, "the calibrator gave no batch and no cache", "check that it finds its data");
  }
  options.random_ranges = settings.invents_ranges && options.ranges.empty() && options.calibrate.empty();
  if (options.random_ranges && log_)
    log_(Severity::warning,
         "INT8 has no calibration cache, so its ranges are made up and only the times mean anything");
  return options.random_ranges || !options.ranges.empty() || !options.calibrate.empty();
}

void Definition::choose_precision(const BuildSettings& settings, const Interface& interface, BuildOptions& options) {
  const Names& flags = settings.flags;
  options.precision = flags.contains("TF32") ? Precision::tf32 : Precision::fp32;
  if (flags.contains("BF16")) options.precision = Precision::bf16;
  if (flags.contains("FP16")) options.precision = Precision::fp16;
  if (traits_.is_strongly_typed && !flags.contains("BF16") && !flags.contains("FP16"))
    options.precision = keep_declared_precisions().value_or(*options.precision);
  // Where the network itself says what is quantised, TensorRT asks no calibrator either.
  if ((!flags.contains("INT8") && !flags.contains("FP8")) || std::ranges::any_of(layers_, is_quantised)) return;
  BuildSettings allowed = settings;
  allowed.invents_ranges = settings.invents_ranges && flags.contains("INT8");
  if (!gather_ranges(allowed, interface, options)) {
    if (flags.contains("INT8") && options.precision != Precision::bf16) options.precision = Precision::fp16;
    if (log_) log_(Severity::warning, "nothing is quantised: there is no calibrator, dynamic range or quantize layer");
    return;
  }
  options.precision = flags.contains("INT8") ? Precision::int8 : Precision::fp8;
  // These programs cannot raise a bound, and their plugins give detections in any order, which would break every one.
  options.max_error = HUGE_VAL;
  const Names products = {"CONVOLUTION", "DECONVOLUTION", "FULLY_CONNECTED", "MATRIX_MULTIPLY"};
  for (const DefinedLayer& each : layers_) {
    if (!each.precision || !is_real(*each.precision) || each.outputs.empty() || !root_.values.contains(each.outputs[0]))
      continue;
    if (products.contains(enumerator_name("LayerType", type_number(each))))
      options.keep_float.push_back(each.kind == "parsed" ? each.name : each.name + "*");
  }
}

}  // namespace ferrule::tensorrt
