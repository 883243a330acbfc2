#include "ferrule/compare.hpp"

#include <algorithm>
#include <cmath>

#include "api/access.hpp"
#include "engine/build.hpp"
#include "engine/calibration/errors.hpp"
#include "engine/calibration/quantise.hpp"
#include "ops/random.hpp"

namespace ferrule {
namespace {

/// A code that is one out, as at a tie, is a small error, and not a wrong integer.
double error_of(const Tensor& actual, const Tensor& expected, bool has_codes = false) {
  Deviation deviation;
  const bool are_codes = has_codes && is_code(actual.dtype());
  deviation.add(are_codes ? actual.as(DType::f32) : actual, expected);
  return deviation.value();
}

/// A tensor that a step wrote and the model names.
struct Written {
  std::size_t step = 0;
  std::string name;
  std::vector<std::string> layers;
  Tensor tensor;
};

struct Trace {
  std::vector<StepError> steps;
  std::vector<Written> written;
  Tensors outputs;
  bool has_codes = false;
};

Trace trace_engine(const Engine& engine, const Tensors& inputs) {
  Trace trace{.has_codes = rounds_activations(Access::runtime(engine)->blueprint().graph)};
  const auto observe = [&](const Step& step, std::span<const Tensor> read, std::span<const Tensor> written) {
    StepError error{.step = describe_step(step)};
    const std::vector<Tensor> expected = evaluate_step(step, read);
    for (std::size_t i = 0; i < written.size(); ++i) {
      if (!written[i]) continue;
      error.own = std::max(error.own, error_of(written[i], expected[i], trace.has_codes));
      if (step.outputs[i].name.empty()) continue;
      trace.written.push_back({trace.steps.size(), step.outputs[i].name, step.origin.names, host_copy(written[i])});
    }
    trace.steps.push_back(std::move(error));
  };
  const Watcher watcher{
      [&](Executor& executor, const PlanHandle& plan, const Bindings& bound) { executor.trace(plan, bound, observe); },
      [&](const Node& node, std::span<const Tensor> results, double /*milliseconds*/) {
        trace.steps.push_back({.step = describe_host_node(node, results)});
      }};
  trace.outputs = Runner(Access::runtime(engine)).run(inputs, {.watcher = &watcher});
  return trace;
}

using ValuesByName = std::multimap<std::string_view, ValueId>;

/// Layers that work in place give one name to several values; the step's own layers tell which it wrote.
ValueId counterpart(const Graph& graph, const ValuesByName& values, const Written& written) {
  const auto [first, last] = values.equal_range(written.name);
  if (first != last && std::next(first) == last) return first->second;
  ValueId found = ValueId::none;
  for (auto entry = first; entry != last; ++entry) {
    const std::vector<std::string>& layers = graph.producer(entry->second)->origin.names;
    if (std::ranges::find_first_of(layers, written.layers) != layers.end()) found = entry->second;
  }
  return found;
}

/// Sets the steps' accumulated errors, and gives the reference's outputs.
Tensors run_beside(Graph graph, const Tensors& inputs, Trace& trace) {
  const InputRules rules = InputRules::after_pruning(graph);
  std::vector<Tensor> arranged;
  rules.arrange(inputs, arranged);
  ValuesByName values;
  for (const NodeId id : graph.order()) {
    for (const ValueId value : graph[id].outputs) values.emplace(graph[value].name, value);
  }
  const std::size_t output_count = graph.outputs().size();
  std::vector<const Written*> probed;
  for (const Written& written : trace.written) {
    const ValueId value = counterpart(graph, values, written);
    if (value == ValueId::none) continue;
    graph.add_output({}, value);
    probed.push_back(&written);
  }
  const std::vector<Tensor> results = evaluate_graph(graph, arranged);
  for (std::size_t i = 0; i < probed.size(); ++i) {
    const Tensor& expected = results[output_count + i];
    const Tensor& actual = probed[i]->tensor;
    const double error = error_of(actual.count() == expected.count() ? actual.reshaped(expected.shape()) : actual,
                                  expected, trace.has_codes);
    std::optional<double>& accumulated = trace.steps[probed[i]->step].accumulated;
    accumulated = std::max(accumulated.value_or(0), error);
  }
  Tensors outputs;
  for (std::size_t i = 0; i < output_count; ++i) outputs.emplace(graph.outputs()[i].name, results[i]);
  return outputs;
}

std::vector<OutputError> compare_outputs(const Graph& graph, const Tensors& actual, const Tensors& expected,
                                         double tolerance, bool has_codes) {
  std::vector<std::string> names;
  for (const Port& port : graph.outputs()) names.push_back(port.name);
  const auto name_of = [&](const std::string& key) { return key.empty() && names.size() == 1 ? names[0] : key; };
  std::vector<OutputError> errors;
  for (const auto& [key, wanted] : expected) {
    const auto found = actual.find(name_of(key));
    if (found == actual.end()) refuse_name("output", key, names);
    const double error = error_of(found->second, wanted.as(wanted.dtype()), has_codes);
    errors.push_back({found->first, error, error <= (is_float(found->second.dtype()) || has_codes ? tolerance : 0)});
  }
  return errors;
}

std::string advise(const Comparison& result, Precision precision, bool has_expected) {
  const bool is_reduced = precision != Precision::fp32;
  if (!result.matches && !result.harm.empty()) {
    return join("add --keep-float ", quote(result.harm[0].layer.substr(0, result.harm[0].layer.find(" + "))),
                ", lower --max-error, or calibrate on samples that are more like this one");
  }
  if (result.first_fault) {
    const StepError& fault = result.steps[*result.first_fault];
    const std::string layer = quote(fault.step.name.substr(0, fault.step.name.find(" + ")));
    if (is_reduced && std::isinf(fault.own)) {
      return join("its result does not fit in FP16: add --keep-fp32 ", layer,
                  ", or --check-input FILE to pin all that overflows");
    }
    if (is_reduced) return join("add --keep-fp32 ", layer, " (and the layers just before it), or use --precision fp32");
    if (fault.own > result.tolerance) {
      return join("kernel ", quote(fault.step.kernel),
                  " disagrees with the reference; please report it with the model");
    }
    return "every step is right by itself, so the network magnifies rounding errors from here on; raise --tolerance";
  }
  if (result.matches) return {};
  if (is_reduced) return "no single step is at fault; use --precision fp32, or --keep-fp32 for the last layers";
  return has_expected
             ? "every step agrees with the reference; check that the expected values come from these very inputs"
             : "every step is right by itself, so the network magnifies rounding errors; raise --tolerance";
}

std::optional<std::size_t> find_fault(const Comparison& result) {
  auto fault = std::ranges::find_if(result.steps, [&](const StepError& step) { return step.own > result.tolerance; });
  if (fault == result.steps.end() && !result.matches) {
    fault =
        std::ranges::find_if(result.steps, [&](const StepError& step) { return step.accumulated > result.tolerance; });
  }
  return fault != result.steps.end() ? std::optional<std::size_t>(fault - result.steps.begin()) : std::nullopt;
}

/// A code that rounds the other way at a tie changes later ones too, so even two right runs of a quantised network can
/// differ by as much as quantising it does.
double usual_tolerance(const Runtime& runtime) {
  const Blueprint& blueprint = runtime.blueprint();
  if (blueprint.quantisation && std::isfinite(blueprint.quantisation->max_error))
    return blueprint.quantisation->max_error;
  if (rounds_activations(blueprint.graph)) return usual_max_error;
  if (runtime.precision() == Precision::bf16) return 5e-2;
  return runtime.precision() == Precision::fp32 ? 1e-4 : 2e-2;
}

}  // namespace

Comparison compare(const Engine& engine, const Tensors& inputs, const CompareOptions& options) {
  return guarded([&] {
    const Runtime& runtime = *Access::runtime(engine);
    const Graph& graph = runtime.blueprint().graph;
    Comparison result{.tolerance = options.tolerance.value_or(usual_tolerance(runtime))};
    if (!std::isfinite(result.tolerance) || result.tolerance < 0) {
      fail(ErrorCode::invalid_argument, join("the tolerance cannot be ", result.tolerance), "give one such as 1e-3");
    }
    Tensors shared = inputs;
    // Both sides must draw the same numbers.
    if (runtime.blueprint().rules.has_random_state()) runtime.random().advance(shared[std::string(random_state_name)]);
    Trace trace = trace_engine(engine, shared);
    const Tensors expected =
        !options.expected.empty()
            ? options.expected
            : run_beside(options.network ? Access::model(*options.network).graph : graph, shared, trace);
    result.outputs = compare_outputs(graph, trace.outputs, expected, result.tolerance, trace.has_codes);
    result.matches = std::ranges::all_of(result.outputs, &OutputError::matches);
    result.steps = std::move(trace.steps);
    if (options.network && runtime.blueprint().quantisation)
      result.harm = rank_layers(make_blueprint(Access::model(*options.network).graph, {}), runtime.blueprint(), inputs);
    result.first_fault = find_fault(result);
    result.advice = advise(result, runtime.precision(), !options.expected.empty());
    return result;
  });
}

}  // namespace ferrule
