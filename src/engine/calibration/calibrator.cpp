#include "engine/calibration/calibrator.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/runtime/machine.hpp"
#include "base/fail.hpp"
#include "base/thread_pool.hpp"
#include "engine/calibration/smoothing.hpp"
#include "engine/progress.hpp"
#include "engine/runner.hpp"

namespace ferrule {

Calibrator::Calibrator(const Blueprint& blueprint, const BuildOptions& options, std::span<const Tensors> samples)
    : options_(options),
      blueprint_(blueprint),
      comparison_(blueprint_.graph),
      codes_(blueprint.precision == Precision::fp8 ? DType::f8e4m3 : DType::i8),
      cpu_(cpu::make_backend(options.threads)),
      layers_(find_layers(blueprint_.graph, codes_, options.keep_float)) {
  Graph& graph = blueprint_.graph;
  // Trials run once, at the samples' sizes.
  blueprint_.tunings.clear();
  blueprint_.also_built_for.clear();
  if (!samples.empty()) {
    for (const auto& [name, tensor] : samples[0]) blueprint_.built_for[name] = tensor.shape();
  }
  Observations observed = observe("calibrating", samples);
  constexpr std::array clippings = {Clipping::least_error, Clipping::none};
  for (const Clipping clipping : clippings) {
    ValueRanges& named = named_ranges_[clipping];
    for (const auto& [value, range] : choose_ranges(observed, clipping)) named[graph[value].name] = range;
    named.erase("");
  }
  Layers smoothable = layers_;
  std::erase_if(smoothable,
                [&](NodeId id) { return given_range(graph, graph[id].input(0), options.ranges).has_value(); });
  // FP8 keeps its digits at any magnitude.
  if (codes_ == DType::i8 && smooth_outliers(graph, smoothable, observed)) {
    layers_ = find_layers(graph, codes_, options.keep_float);
    observed = observe("calibrating the smoothed network", samples);
  }
  for (const Clipping clipping : clippings) ranges_[clipping] = choose_ranges(observed, clipping);
  prepare_layers(observed);
}

std::shared_ptr<const Runtime> Calibrator::start(Blueprint blueprint) const {
  return std::make_shared<const Runtime>(std::move(blueprint), cpu_, LoadOptions{.seed = 0});
}

Observations Calibrator::observe(std::string_view activity, std::span<const Tensors> samples) const {
  if (samples.empty() || layers_.empty()) return {};
  Observations observed;
  std::vector<Port> probes;
  std::vector<Statistics*> statistics;
  for (const Placement placement(blueprint_.graph, layers_, codes_); const auto& [value, axis] : placement.tensors()) {
    probes.push_back({join(index_of(value)), value});
    statistics.push_back(&observed.try_emplace(value, axis).first->second);
  }
  Blueprint probed = blueprint_;
  probed.graph.set_outputs(probes);
  probed.graph.remove_dead_code();
  Runner runner(start(std::move(probed)));
  ThreadPool pool(options_.threads > 0 ? options_.threads : cpu::usable_cores());
  std::vector<Tensor> floats(probes.size());
  for (std::size_t run = 0; run < samples.size(); ++run) {
    report_progress(options_, activity, run, samples.size());
    const Tensors values =
        at_place([] { return "in the calibration samples"; }, [&] { return runner.run(samples[run], {}); });
    for (std::size_t i = 0; i < probes.size(); ++i) {
      floats[i] = values.at(probes[i].name).as(DType::f32);
      if (floats[i].shape().rank() < 2) floats[i] = floats[i].reshaped({floats[i].count(), 1});
      statistics[i]->expect(floats[i].shape());
    }
    pool.run(std::ssize(probes), [&](std::int64_t i, int /*thread*/) {
      statistics[i]->add(floats[i].values<const float>(), floats[i].shape());
    });
  }
  return observed;
}

Ranges Calibrator::choose_ranges(const Observations& observed, Clipping clipping) const {
  constexpr ValueRange made_up{-4, 4};
  const Graph& graph = blueprint_.graph;
  Ranges ranges;
  for (const Placement placement(graph, layers_, codes_); const auto& [value, axis] : placement.tensors()) {
    const auto seen = observed.find(value);
    if (const std::optional<ValueRange> given = given_range(graph, value, options_.ranges)) {
      ranges[value] = reachable(graph, value, *given);
    } else if (const std::optional<ValueRange> exact = range_of_bytes(graph, value)) {
      ranges[value] = *exact;
    } else if (seen != observed.end() && seen->second.is_usable()) {
      const bool clips = codes_ == DType::i8 && clipping == Clipping::least_error;
      ranges[value] = clips ? seen->second.least_error_range() : seen->second.extremes();
    } else if (observed.empty() && options_.random_ranges) {
      ranges[value] = reachable(graph, value, made_up);
    }
  }
  return ranges;
}

void Calibrator::prepare_layers(const Observations& observed) {
  const Graph& graph = blueprint_.graph;
  std::vector<std::string> left_out;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    report_progress(options_, "quantising weights", i, layers_.size());
    const Node& layer = graph[layers_[i]];
    const auto seen = observed.find(layer.input(0));
    const Statistics* input = seen != observed.end() && seen->second.is_usable() ? &seen->second : nullptr;
    const auto weights =
        ranges_.at(clipping_).contains(layer.input(0)) ? quantise_weights(graph, layer, codes_, input) : std::nullopt;
    if (weights) weights_.emplace(layers_[i], *weights);
    if (!weights) left_out.push_back(layer.origin.label());
  }
  std::erase_if(layers_, [&](NodeId id) { return !weights_.contains(id); });
  if (left_out.empty()) return;
  if (layers_.empty() && observed.empty()) {
    fail(ErrorCode::invalid_argument,
         join("none of the ", options_.ranges.size(), " ranges is for the input of a layer, such as ",
              quote(left_out[0])),
         "give ranges under this model's own tensor names, or samples with --calibrate");
  }
  if (!options_.log) return;
  options_.log(Severity::warning, join("not quantised, since ",
                                       observed.empty() ? "their inputs have no range"
                                                        : "their inputs are 0 on every sample, or not finite",
                                       ": ", quote_all(left_out, 6)));
}

Blueprint Calibrator::with_quantised(const Layers& layers) const {
  Blueprint copy = blueprint_;
  copy.graph = Placement(blueprint_.graph, layers, codes_).apply(ranges_.at(clipping_), weights_);
  return copy;
}

std::vector<Tensors> Calibrator::run(const Layers& quantised, std::span<const Tensors> samples) {
  std::shared_ptr<const Runtime> runtime = start(with_quantised(quantised));
  std::vector<Tensors> outputs = run_samples(runtime, samples);
  latest_ = std::move(runtime);
  return outputs;
}

std::vector<std::pair<NodeId, double>> Calibrator::rank(std::span<const Tensors> samples) {
  const std::vector<Tensors> expected = run({}, samples);
  std::vector<std::pair<NodeId, double>> harms;
  for (const NodeId layer : layers_) {
    report_progress(options_, "measuring each layer's harm", harms.size(), layers_.size());
    harms.emplace_back(layer, worst_of(comparison_.errors(run({layer}, samples), expected)));
  }
  std::ranges::stable_sort(harms, std::greater<>(), &std::pair<NodeId, double>::second);
  return harms;
}

std::vector<Tensors> run_samples(const std::shared_ptr<const Runtime>& runtime, std::span<const Tensors> samples) {
  Runner runner(runtime);
  std::vector<Tensors> outputs;
  for (const Tensors& sample : samples)
    outputs.push_back(at_place([] { return "in the calibration samples"; }, [&] { return runner.run(sample, {}); }));
  return outputs;
}

}  // namespace ferrule
