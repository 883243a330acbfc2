#include "model.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "calibration.hpp"
#include "feed.hpp"
#include "ferrule/custom.hpp"
#include "files.hpp"
#include "mean_file.hpp"
#include "terminal.hpp"
#include "vision/labels/labels.hpp"

namespace ferrule::cli {
namespace {

std::vector<std::string> names_of(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  return names;
}

/// An engine keeps only what its outputs need, so it cannot be given others.
void check_engine_flags(const Arguments& arguments, const Engine& engine) {
  if (!arguments.weights.empty()) {
    fail(ErrorCode::invalid_argument, join(quote(arguments.model), " is an engine, which holds its own weights"),
         "leave out --weights");
  }
  const std::vector<std::string> names = names_of(engine.outputs());
  for (const std::string& name : arguments.outputs) {
    if (std::ranges::find(names, name) != names.end()) continue;
    fail(ErrorCode::unknown_name, join("the engine ", quote(arguments.model), " has no output ", quote(name)),
         join("it was built with ", quote_all(names), "; for others, build the model again with --output"));
  }
}

std::vector<Tensors> samples_of(const Arguments& arguments, const Model& model) {
  std::vector<Tensors> samples;
  if (arguments.check_inputs.empty()) return samples;
  const Feed feed(find_input_files(arguments.check_inputs), model, arguments);
  for (std::int64_t index = 0; index < feed.batch_count(); ++index) samples.push_back(feed.batch(index).tensors);
  return samples;
}

bool show_progress(const Progress& progress) {
  show_status(progress.total > 0 ? join(progress.activity, " ", progress.done, "/", progress.total)
                                 : std::string(progress.activity));
  return true;
}

}  // namespace

Model::Model(const Arguments& arguments, const Shapes& shapes) : arguments_(arguments) {
  for (const std::string& plugin : arguments.plugins) load_plugin(plugin);
  show_status(join("reading ", arguments.model));
  if (is_engine_file(arguments.model)) {
    engine_ = Engine::load(arguments.model, {.device = arguments.device.value_or("auto"),
                                             .threads = arguments.threads,
                                             .memory_limit = arguments.memory_limit,
                                             .log = log_line,
                                             .seed = arguments.seed});
    check_engine_flags(arguments, *engine_);
  } else {
    const ImportOptions options{
        .weights = arguments.weights, .random_weights = arguments.random_weights, .shapes = shapes, .log = log_line};
    file_guard().reads_during([&] { network_ = import_model(arguments.model, options); });
    if (!arguments.outputs.empty()) network_.select_outputs(arguments.outputs);
  }
  clear_status();
}

std::vector<std::string> Model::output_names() const {
  std::vector<std::string> names = names_of(engine_ ? engine_->outputs() : network_.outputs());
  const std::vector<std::string>& chosen = arguments_.outputs;
  if (engine_ && !chosen.empty())
    std::erase_if(names, [&](const std::string& name) { return std::ranges::find(chosen, name) == chosen.end(); });
  return names;
}

Engine Model::engine(const Shapes& shapes) const {
  if (!engine_) return build(shapes);
  const bool same_precision = arguments_.precision.value_or(engine_->info().precision) == engine_->info().precision;
  const bool same_pins = arguments_.keep_fp32.empty() && arguments_.check_inputs.empty() &&
                         arguments_.calibrate.empty() && !arguments_.max_error && arguments_.keep_float.empty();
  return same_precision && same_pins && arguments_.effort.value_or(0) == 0 ? *engine_ : build(shapes);
}

Engine Model::build(const Shapes& shapes, const Metadata& metadata) const {
  BuildOptions options{.device = arguments_.device.value_or("auto"),
                       .precision = arguments_.precision,
                       .shapes = shapes,
                       .threads = arguments_.threads,
                       .effort = arguments_.effort.value_or(BuildOptions{}.effort),
                       .memory_limit = arguments_.memory_limit,
                       .keep_fp32 = arguments_.keep_fp32,
                       .check_inputs = samples_of(arguments_, *this),
                       .metadata = metadata,
                       .log = log_line,
                       .progress = show_progress,
                       .seed = arguments_.seed,
                       .more_shapes = arguments_.more_shapes,
                       .max_error = arguments_.max_error,
                       .keep_float = arguments_.keep_float,
                       .random_ranges = arguments_.random_weights};
  add_calibration(options, *this, arguments_);
  Engine result = engine_ ? ferrule::build(*engine_, options) : ferrule::build(network_, options);
  clear_status();
  return result;
}

TensorInfo find_input(const std::vector<TensorInfo>& inputs, const std::string& name) {
  for (const TensorInfo& input : inputs) {
    if (input.name == name || (name.empty() && inputs.size() == 1)) return input;
  }
  const std::vector<std::string> names = names_of(inputs);
  if (names.empty()) fail(ErrorCode::unknown_name, "the model has no inputs", "leave out --input and --shape");
  if (name.empty()) {
    fail(ErrorCode::unknown_name, join("the model has ", names.size(), " inputs: ", quote_all(names)),
         join("put the name first, as in ", printable(names[0]), "=..."));
  }
  fail(ErrorCode::unknown_name, join("the model has no input ", quote(name)), join("it has ", quote_all(names)));
}

Shapes named_shapes(const std::vector<TensorInfo>& inputs, const Shapes& shapes) {
  Shapes result;
  for (const auto& [name, shape] : shapes) result[name.empty() ? find_input(inputs, name).name : name] = shape;
  return result;
}

Shapes complete_shapes(const Model& model, const Shapes& given) {
  const std::vector<TensorInfo> inputs = model.inputs();
  Shapes shapes = named_shapes(inputs, given);
  shapes.merge(model.built_shapes());
  for (const TensorInfo& input : inputs) {
    Shape& shape = shapes.try_emplace(input.name, input.type.shape).first->second;
    if (shape.rank() > 0 && shape[0] < 0) shape[0] = 1;
    if (shape.is_concrete()) continue;
    std::string example = shape.has_rank() ? "" : "x1x3x224x224";
    for (const std::int64_t extent : shape) example += join("x", extent < 0 ? 224 : extent);
    fail(ErrorCode::invalid_shape, join("input ", quote(input.name), " is ", input.type, ", so its size is not known"),
         join("state it, as in --shape ", printable(input.name), "=", example.substr(1)));
  }
  return shapes;
}

vision::Preprocessing preprocessing_of(const Arguments& arguments) {
  vision::Preprocessing settings = arguments.preprocessing;
  if (!arguments.mean_file.empty()) settings.mean = read_mean_file(arguments.mean_file);
  return arguments.config.empty() ? settings : vision::with_config(settings, arguments.config);
}

std::string flags_of(const vision::Preprocessing& settings) {
  std::string flags;
  for (const auto& [key, value] : vision::to_metadata(settings)) {
    flags += join(" --", key.substr(key.find('.') + 1), " ", value.size() > 100 ? "IMAGE" : printable(value));
  }
  return flags;
}

std::vector<std::string> labels_of(const Arguments& arguments, const Metadata& metadata) {
  return arguments.labels.empty() ? vision::stored_labels(metadata) : vision::read_labels(arguments.labels);
}

void warn_of_random_weights(const Engine& engine) {
  const EngineInfo info = engine.info();
  if (!info.has_random_weights) return;
  log_line(Severity::warning,
           join("the weights ", info.quantisation ? "or ranges " : "", "are random, so the results are too"));
}

std::string describe_device(const EngineInfo& info) {
  const bool is_promoted = info.device == "cpu" && info.precision != Precision::fp32 &&
                           info.precision != Precision::bf16 && info.precision != Precision::int8;
  return join(info.device, " (", info.device_name, "), ", to_string(info.precision),
              is_promoted ? ", which a CPU runs in fp32" : "");
}

void add_tensor_rows(std::vector<std::vector<std::string>>& rows, const char* heading,
                     const std::vector<TensorInfo>& tensors) {
  for (const TensorInfo& tensor : tensors) rows.push_back({heading, join(tensor.name, "  ", tensor.type)});
}

}  // namespace ferrule::cli
