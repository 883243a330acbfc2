#include "engine/calibration/quantise.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "engine/calibration/calibrator.hpp"
#include "engine/calibration/samples.hpp"
#include "engine/pinning.hpp"
#include "engine/progress.hpp"

namespace ferrule {
namespace {

bool is_narrow(Precision precision) { return precision == Precision::int8 || precision == Precision::fp8; }

void say(const BuildOptions& options, Severity severity, const std::string& line) {
  if (options.log) options.log(severity, line);
}

std::int64_t rows_of(std::span<const Tensors> runs) {
  std::int64_t rows = 0;
  for (const Tensors& run : runs) {
    const Shape& shape = run.begin()->second.shape();
    rows += shape.rank() > 1 ? shape[0] : 1;
  }
  return rows;
}

/// Finds how many of the most harmful layers must stay in floats.
class Widening {
 public:
  Widening(Calibrator& calibrator, const BuildOptions& options, const SampleSets& samples, double bound)
      : calibrator_(calibrator),
        options_(options),
        samples_(samples),
        bound_(bound),
        expected_(calibrator.run({}, samples.held_out)) {}

  /// By bisection, as the error nearly always falls with each layer.
  void search() {
    choose_clipping();
    if (worst_of(errors_) <= bound_ || calibrator_.layers().empty()) return;
    rank();
    std::size_t failing = 0;
    widened_ = harms_.size();
    errors_ = compare(expected_);
    while (widened_ - failing > 1) {
      const std::size_t middle = (failing + widened_) / 2;
      Errors errors = errors_on_cpu(middle);
      if (worst_of(errors) > bound_) {
        failing = middle;
      } else {
        std::tie(widened_, errors_) = std::pair(middle, std::move(errors));
      }
    }
  }

  /// A GPU computes the other layers in FP16, which adds an error of its own.
  void confirm(const OpenOnDevice& open) {
    keeps_blocks_whole_ = true;
    for (std::size_t more = 1;; more *= 2) {
      const std::shared_ptr<const Runtime> runtime = open(calibrator_.with_quantised(quantised(widened_)));
      if (runtime->backend().traits().memory == Memory::host) {
        keeps_blocks_whole_ = false;
        return;
      }
      report_progress(options_, "measuring the error on the GPU");
      errors_ = compare(run_samples(runtime, samples_.held_out));
      if (worst_of(errors_) <= bound_) return;
      if (widened_ == calibrator_.layers().size()) {
        fail(ErrorCode::limit_exceeded,
             join("with no layer quantised, FP16 alone has an error of ", worst_of(errors_), ", and the bound is ",
                  bound_),
             "raise --max-error, pin layers with --keep-fp32, or use --precision fp32");
      }
      if (harms_.empty()) rank();
      widened_ = std::min(widened_ + more, harms_.size());
    }
  }

  Layers finish(QuantisationReport& report) const {
    report.errors = errors_;
    Layers layers = quantised(widened_);
    for (const auto& [layer, error] : harms_) {
      if (std::ranges::count(layers, layer) == 0) report.widened.push_back({calibrator_.name_of(layer), error});
    }
    return layers;
  }

 private:
  void choose_clipping() {
    errors_ = errors_on_cpu(0);
    calibrator_.set_clipping(Clipping::none);
    if (Errors unclipped = errors_on_cpu(0); worst_of(unclipped) < worst_of(errors_)) {
      errors_ = std::move(unclipped);
    } else {
      calibrator_.set_clipping(Clipping::least_error);
    }
  }

  /// Each layer costs a run of these, and the held-out samples stay out of the choice.
  void rank() {
    const std::size_t most_samples = std::clamp<std::size_t>(256 / calibrator_.layers().size(), 4, 32);
    const std::size_t count = std::min(most_samples, samples_.calibration.size());
    std::vector<Tensors> few;
    for (std::size_t i = 0; i < count; ++i)
      few.push_back(samples_.calibration[i * samples_.calibration.size() / count]);
    harms_ = calibrator_.rank(few);
  }

  Layers quantised(std::size_t widened) const {
    Layers layers = calibrator_.layers();
    for (const auto& [layer, error] : std::span(harms_).first(widened)) std::erase(layers, layer);
    return keeps_blocks_whole_ && widened > 0 ? whole_blocks(calibrator_.graph(), layers) : layers;
  }

  Errors errors_on_cpu(std::size_t widened) {
    report_progress(options_, widened == 0 ? "measuring the error"
                                           : join("measuring the error with ", widened, " layers in floats"));
    return compare(calibrator_.run(quantised(widened), samples_.held_out));
  }

  Errors compare(const std::vector<Tensors>& actual) const {
    Errors errors = calibrator_.comparison().errors(actual, expected_);
    const TaskError& task = options_.task_error;
    const double error = task.measure ? task.measure(samples_.held_out, expected_, actual) : NAN;
    if (!std::isnan(error)) errors[errors.contains(task.name) ? task.name + " (decoded)" : task.name] = error;
    return errors;
  }

  Calibrator& calibrator_;
  const BuildOptions& options_;
  const SampleSets& samples_;
  double bound_;
  std::vector<Tensors> expected_;
  std::vector<std::pair<NodeId, double>> harms_;
  std::size_t widened_ = 0;
  /// On a GPU, half of a fused block in floats would be slower than all of it.
  bool keeps_blocks_whole_ = false;
  Errors errors_;
};

SampleSets sample_sets(const Blueprint& blueprint, const BuildOptions& options, double bound) {
  constexpr std::size_t few = 32;
  if (options.calibrate.empty()) return {};
  std::vector<Tensors> runs = split_samples(blueprint, options.calibrate);
  const std::int64_t rows = rows_of(runs);
  SampleSets sets = std::isinf(bound) ? SampleSets{std::move(runs)} : hold_out(std::move(runs));
  if (std::cmp_less(rows, few)) {
    say(options, Severity::warning,
        join(rows, " distinct calibration samples are too few to trust the ranges or the error; give 100 or more"));
  }
  return sets;
}

void check_ranges(const ValueRanges& ranges) {
  for (const auto& [name, range] : ranges) {
    const double reach = std::max(-range.low, range.high);
    if (range.low <= range.high && reach > 1e-30 && reach < 1e38) continue;
    fail(ErrorCode::invalid_argument, join("the range of ", quote(name), " is from ", range.low, " to ", range.high),
         "give finite ends, the lower first, that are not both 0");
  }
}

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.
bool has_operator(const Graph& graph, bool (*test)(const Op&)) {
  const auto holds_one = [&](const Attribute& field) {
    const auto* inner = std::get_if<Subgraph>(&field.data);
    return inner != nullptr && *inner && has_operator(**inner, test);
  };
  return std::ranges::any_of(graph.order(), [&](NodeId id) {
    return test(graph[id].op) || std::ranges::any_of(graph[id].op.attributes(), holds_one);
  });
}
// NOLINTEND(misc-no-recursion)

bool is_quantised(const Graph& graph) {
  return has_operator(graph, [](const Op& op) { return op.is<Quantize>() || op.is<Dequantize>(); });
}

}  // namespace

bool rounds_activations(const Graph& graph) {
  return has_operator(graph, [](const Op& op) {
    return op.is<Quantize>() || op.is<DynamicQuantize>() ||
           (op.is<Dequantize>() && op.as<Dequantize>()->lets_input_round);
  });
}

void check_quantisation_options(const Blueprint& blueprint, const BuildOptions& options) {
  const Precision precision = options.precision.value_or(blueprint.precision);
  const bool has_data = !options.calibrate.empty() || !options.ranges.empty();
  const bool has_options = has_data || options.max_error || !options.keep_float.empty();
  if (has_options && !is_narrow(precision)) {
    fail(ErrorCode::invalid_argument,
         join("calibration and its options are for int8 and fp8, and the precision is ", to_string(precision)),
         "add --precision int8");
  }
  if (blueprint.quantisation && (has_options || precision != blueprint.precision || !options.keep_fp32.empty())) {
    fail(ErrorCode::invalid_argument,
         join("the engine is quantised to ", to_string(blueprint.precision), ", and no longer has the model's weights"),
         "build from the model");
  }
  if (!(options.max_error.value_or(1) > 0))
    fail(ErrorCode::invalid_argument, join("the bound on the error cannot be ", *options.max_error),
         "give one such as 0.05");
  check_ranges(options.ranges);
}

void quantise(Blueprint& blueprint, const BuildOptions& options, const OpenOnDevice& open) {
  if (!is_narrow(blueprint.precision) || blueprint.quantisation) return;
  const bool has_data = !options.calibrate.empty() || !options.ranges.empty();
  if (is_quantised(blueprint.graph)) {
    if (has_data || options.max_error)
      say(options, Severity::warning,
          "the model is quantised already, so it is not calibrated, and its error is not measured");
    return;
  }
  if (blueprint.unsimplified) {
    fail(ErrorCode::unsupported, "a calibrated engine cannot be refittable, since its ranges fit only these weights",
         "build it again for each set of weights, or quantise the model itself");
  }
  BuildOptions own = options;
  own.random_ranges = !has_data && (options.random_ranges || blueprint.has_random_weights);
  const double bound = options.max_error.value_or(usual_max_error);
  if ((!has_data && !own.random_ranges) || (options.calibrate.empty() && options.max_error && std::isfinite(bound))) {
    fail(ErrorCode::invalid_argument,
         has_data || own.random_ranges
             ? "a bound on the error needs samples to measure it on"
             : join(to_string(blueprint.precision),
                    " needs the range of each tensor, and there are no samples to take them from"),
         "give 100 or more typical inputs with --calibrate FILE...; for timing alone, use --random-weights");
  }
  const SampleSets samples = sample_sets(blueprint, options, bound);
  if (!samples.calibration.empty()) pin_overflows(blueprint, samples.calibration[0], options.threads);
  Calibrator calibrator(blueprint, own, samples.calibration);
  QuantisationReport report{.calibration_samples = rows_of(samples.calibration),
                            .held_out_samples = rows_of(samples.held_out),
                            .max_error = samples.held_out.empty() ? HUGE_VAL : bound};
  Layers layers = calibrator.layers();
  if (!samples.held_out.empty()) {
    Widening widening(calibrator, options, samples, bound);
    widening.search();
    if (options.device != "cpu") widening.confirm(open);
    layers = widening.finish(report);
  }
  if (!own.random_ranges) report.ranges = calibrator.named_ranges();
  report.quantised_layers = std::ssize(layers);
  if (layers.empty()) {
    say(options, Severity::warning,
        report.widened.empty() ? "the model has no layer that can be quantised"
                               : "no layer is quantised, since each would break the bound on the error");
  }
  blueprint.graph = calibrator.with_quantised(layers).graph;
  calibrator.comparison().restore_outputs(blueprint.graph);
  blueprint.has_random_weights = blueprint.has_random_weights || own.random_ranges;
  blueprint.quantisation = std::move(report);
}

std::vector<LayerHarm> rank_layers(Blueprint network, const Blueprint& engine, const Tensors& inputs) {
  // Smoothed tensors have lost their names, and are smoothed again from these inputs.
  BuildOptions options;
  std::set<std::string> quantised;
  for (const NodeId id : engine.graph.order()) {
    const Node& node = engine.graph[id];
    if (is_product(node.op) && dequantiser_of(engine.graph, node.input(1)) != nullptr)
      quantised.insert(node.origin.names.begin(), node.origin.names.end());
    if (!node.op.is<Quantize>()) continue;
    const auto range = engine.quantisation->ranges.find(engine.graph[node.input(0)].name);
    if (range != engine.quantisation->ranges.end()) options.ranges.insert(*range);
  }
  for (const NodeId id : network.graph.order()) {
    const auto is_quantised_there = [&](const std::string& name) { return quantised.contains(name); };
    if (std::ranges::none_of(network.graph[id].origin.names, is_quantised_there) && is_product(network.graph[id].op))
      network.graph.set_keep_fp32(id, true);
  }
  network.precision = engine.precision;
  network.rules = engine.rules;
  Calibrator calibrator(network, options, {&inputs, 1});
  std::vector<LayerHarm> harms;
  for (const auto& [layer, error] : calibrator.rank({&inputs, 1})) harms.push_back({calibrator.name_of(layer), error});
  return harms;
}

}  // namespace ferrule
