#include "trial.hpp"

#include <algorithm>
#include <cmath>

#include "api/access.hpp"
#include "backends/cpu/backend.hpp"
#include "engine/build.hpp"
#include "ferrule/compare.hpp"
#include "support/posing_backend.hpp"

namespace ferrule::testing {
namespace {

struct Arithmetic {
  /// The error allowed in any one element, against the larger of itself and the tensor's root mean square.
  double tolerance = 0;
  /// What one layer's rounding may add, on the same scale.
  double noise = 0;
};

bool is_reduced(const Setting& setting) { return setting.device != "cpu" && setting.precision != Precision::fp32; }

Arithmetic arithmetic_of(const Recipe& recipe, const Setting& setting) {
  const bool has_halves = std::ranges::any_of(
      recipe.layers, [&](const Layer& layer) { return recipe.tensors[layer.outputs[0]].value.dtype() == DType::f16; });
  return has_halves || is_reduced(setting) ? Arithmetic{2e-2, 1e-3} : Arithmetic{2e-4, 4e-6};
}

double root_mean_square(const Reals& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(std::max<std::size_t>(values.size(), 1)));
}

struct Difference {
  double error = 0;
  std::string text;
};

/// What the reference gives.
struct Expected {
  Tensors outputs;
  /// For inputs that were spiked, the outputs before that.
  Tensors calm;
};

/// The worst element. One that is the same in `calm` owes nothing to the spike, and is judged on the calm scale.
Difference difference_of(const Tensor& actual, const Tensor& expected, const Tensor& calm = {}) {
  if (actual.type() != expected.type()) return {INFINITY, join("is ", actual.type(), ", not ", expected.type())};
  const Reals got = read_reals(actual);
  const Reals wanted = read_reals(expected);
  const double typical = is_float(expected.dtype()) ? std::max(root_mean_square(wanted), 1e-3) : 0;
  const Reals before = calm && calm.type() == expected.type() ? read_reals(calm) : wanted;
  const double calm_typical = std::min(typical, std::max(root_mean_square(before), 1e-3));
  double worst = 0;
  std::size_t place = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double scale = before[i] == wanted[i] ? calm_typical : typical;
    double error = typical > 0 ? std::abs(got[i] - wanted[i]) / std::max(scale, std::abs(wanted[i])) : 1;
    if (std::isnan(error)) error = INFINITY;
    if (error > worst) std::tie(worst, place) = std::pair(error, i);
  }
  if (worst == 0) return {};
  return {worst, join(actual.type(), " has ", got[place], " at element ", place, ", not ", wanted[place])};
}

/// How far rounding alone can move the reference's output `name`. A comparison, a cancellation or a norm of nearly
/// equal numbers magnifies it.
double sensitivity_of(const Recipe& recipe, const Tensors& inputs, const std::string& name, const Tensor& expected,
                      const Tensor& calm, double noise) {
  Random random(1);
  const auto disturb = [&](const Item& item, const Tensor& tensor) {
    // Short constants include exponents and scale factors, which are exact.
    if (!is_float(tensor.dtype()) || (item.role == Item::Role::constant && tensor.count() <= 5)) return tensor;
    Reals values = read_reals(tensor);
    const double typical = item.role == Item::Role::result ? std::min(root_mean_square(values), 1.0) : 0;
    for (double& value : values) {
      const double moved = value + random.real(-noise, noise) * std::max(std::abs(value), typical);
      if (std::isfinite(moved)) value = value < 0 ? moved : std::abs(moved);
    }
    return real_tensor(tensor.type(), values);
  };
  double worst = 0;
  for (int round = 0; round < 8; ++round) {
    try {
      worst = std::max(worst, difference_of(recipe.evaluate(inputs, disturb).at(name), expected, calm).error);
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::invalid_shape) throw;
      return INFINITY;
    }
  }
  return worst;
}

/// The engine, with any one of its candidates as the tuning result for each step of the first stage.
Engine with_any_kernels(const Engine& engine, const Tensors& inputs, const LoadOptions& options, Random& random) {
  const Runtime& runtime = *Access::runtime(engine);
  Blueprint blueprint = runtime.blueprint();
  Types types;
  for (const TensorInfo& input : engine.inputs()) types.push_back(inputs.at(input.name).type());
  const StageHandle stage = runtime.first_stage(types);
  if (!stage->plan) return engine;
  for (const Step& step : stage->plan->steps) {
    if (step.kernel->is_reference()) continue;
    const std::vector<Candidate> candidates = runtime.backend().candidates(step);
    blueprint.tunings[runtime.backend().traits().target][tuning_key(step)] =
        candidates[random.below(std::ssize(candidates))].name;
  }
  return Access::make_engine(load_runtime(blueprint, options));
}

std::string describe_steps(const Engine& engine, const Tensors& inputs) {
  std::string text;
  for (const StepError& step : compare(engine, inputs).steps) {
    text += join("\n  step ", step.step.name, ": ", step.step.operation, " by ", step.step.kernel, ", own error ",
                 step.own);
  }
  return text;
}

/// The reference multiplies a hidden value by 0, which passes a NaN on. A kernel that skips that value must give what
/// there would be without the NaN.
Tensor unless_skipped(const Tensor& expected, const Tensor& actual, const Tensor& calm) {
  if (!calm || calm.type() != expected.type() || actual.type() != expected.type() || !is_float(expected.dtype()))
    return expected;
  Reals wanted = read_reals(expected);
  const Reals got = read_reals(actual);
  const Reals before = read_reals(calm);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (std::isnan(wanted[i]) && !std::isnan(got[i])) wanted[i] = before[i];
  }
  return real_tensor(expected.type(), wanted);
}

void judge(const Recipe& recipe, const Setting& setting, const Engine& engine, const Tensors& inputs,
           const Expected& expected, Verdict& verdict) {
  // The host would read shapes and indices that no kernel has computed.
  if (!setting.checks_values && std::ranges::any_of(verdict.steps, &StepInfo::is_reference)) return;
  const Tensors actual = engine.run(inputs);
  if (!setting.checks_values) return;
  const auto [tolerance, noise] = arithmetic_of(recipe, setting);
  const bool attends = std::ranges::count(verdict.steps, "Attention", &StepInfo::operation) > 0;
  for (const auto& [name, reference] : expected.outputs) {
    const bool is_strict = recipe.output(name).is_strict;
    const Tensor calm = expected.calm.empty() ? Tensor() : expected.calm.at(name);
    const Tensor wanted = attends ? unless_skipped(reference, actual.at(name), calm) : reference;
    const Difference difference = difference_of(actual.at(name), wanted, calm);
    if (difference.error <= tolerance || (is_strict && is_reduced(setting))) continue;
    if (!is_strict && difference.error <= 3 * sensitivity_of(recipe, inputs, name, wanted, calm, noise)) {
      verdict.is_ill_conditioned = true;
      continue;
    }
    verdict.fault = join(name, " ", difference.text, verdict.variation);
    verdict.fault += describe_steps(engine, inputs);
    return;
  }
  for (const auto& [name, again] : engine.run(inputs)) {
    const Difference difference = difference_of(again, actual.at(name));
    if (difference.error > 0) verdict.fault = join("on a second run, ", name, " ", difference.text);
  }
}

/// Nothing if the network does not take these inputs, or overflows on them.
std::optional<Tensors> reference_if_valid(const Recipe& recipe, const Tensors& inputs) {
  bool is_ordinary = true;
  try {
    Tensors outputs = recipe.evaluate(inputs, [&](const Item& item, const Tensor& tensor) {
      if (item.role != Item::Role::result || item.is_strict || !is_float(tensor.dtype())) return tensor;
      for (const double value : read_reals(tensor))
        is_ordinary = is_ordinary && (std::abs(value) < 1e3 || value <= -1e4);
      return tensor;
    });
    if (is_ordinary) return outputs;
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::internal) throw;
  }
  return std::nullopt;
}

/// Runs again with NaNs, infinities, outliers or a run of zeros in the first input.
void judge_spiked(const Recipe& recipe, const Setting& setting, const Engine& engine, const Tensors& calm,
                  Random& random, Verdict& verdict) {
  Tensors inputs = recipe.inputs();
  if (!inputs.contains("t0") || inputs.at("t0").count() == 0) return;
  Tensor& first = inputs.at("t0");
  const bool has_range = arithmetic_of(recipe, setting).tolerance < 1e-3;
  const double spike =
      random.among<double>({NAN, NAN, INFINITY, -INFINITY, has_range ? 1e6 : 0, has_range ? -1e6 : 0, 0});
  // A long product underflows in FP32, and zero times infinity is NaN; the reference multiplies in FP64.
  if (std::isinf(spike) && std::ranges::count(recipe.layers, "ReduceProd", &Layer::operation) > 0) return;
  Reals values = read_reals(first);
  const std::int64_t start = random.below(first.count());
  const std::int64_t end = spike == 0 ? random.between(start + 1, first.count()) : start + 1;
  std::fill(values.begin() + (spike == 0 && random.one_in(2) ? 0 : start), values.begin() + end, spike);
  first = real_tensor(first.type(), values);
  Expected expected{.calm = calm};
  bool squares_overflow = false;
  try {
    expected.outputs = recipe.evaluate(inputs, [&](const Item& item, const Tensor& tensor) {
      if (item.is_strict || !is_float(tensor.dtype())) return tensor;
      for (const double value : read_reals(tensor)) squares_overflow |= std::isfinite(value) && std::abs(value) > 1e15;
      return tensor;
    });
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::internal) throw;
    return;
  }
  if (squares_overflow) return;
  verdict.variation = join(", with ", spike, " in t0");
  judge(recipe, setting, engine, inputs, expected, verdict);
}

/// With its open plan made beforehand, as a build that tunes makes it on a GPU.
Engine one_in_two_readied(const Engine& engine, const LoadOptions& options, Random& random) {
  if (options.device != "cpu" || random.one_in(2)) return engine;
  const auto runtime =
      std::make_shared<Runtime>(Access::runtime(engine)->blueprint(),
                                std::make_shared<PosingBackend>(cpu::make_backend(options.threads)), options);
  if (random.one_in(4)) runtime->ready_for_other_sizes(0, {});
  return Access::make_engine(runtime);
}

/// The first sizes are larger, so that one open plan is likely to serve the others: odd and even ones, ones that are
/// equal by chance, 1 and 0.
void judge_resized(const Recipe& recipe, const Setting& setting, const Engine& engine, Random& random,
                   Verdict& verdict) {
  constexpr int sizes = 6;
  for (int round = 0; round < sizes && verdict.fault.empty(); ++round) {
    std::array<std::int64_t, Shape::max_rank> extents{};
    std::array<bool, Shape::max_rank> are_added{};
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      are_added[axis] = round == 0 || !random.one_in(axis == 0 ? 2 : 4);
      extents[axis] =
          are_added[axis] ? random.between(round == 0 ? 1 : -2, 3) : random.among({0, 1, 1, 1, 1, 2, 2, 3, 4, 8});
    }
    const Tensors inputs = recipe.inputs([&](std::int64_t axis, std::int64_t extent) {
      return are_added[axis] ? std::max<std::int64_t>(extent + extents[axis], 1) : extents[axis];
    });
    if (inputs.empty()) return;
    const std::optional<Tensors> expected = reference_if_valid(recipe, inputs);
    if (!expected) continue;
    verdict.was_resized = true;
    verdict.variation =
        join(", at size ", round, ", where ", inputs.begin()->first, " is ", inputs.begin()->second.shape());
    judge(recipe, setting, engine, inputs, {*expected}, verdict);
  }
}

}  // namespace

Verdict try_recipe(const Recipe& recipe, const Setting& setting, std::uint64_t seed) {
  Random random(~seed);
  const LoadOptions options{.device = setting.device, .threads = random.among({1, 1, 1, 1, 2, 3})};
  Verdict verdict;
  try {
    const Network network = recipe.network();
    const Tensors inputs = recipe.inputs();
    Shapes shapes;
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
    Engine engine = build(network, {.device = options.device,
                                    .precision = setting.precision,
                                    .shapes = shapes,
                                    .threads = options.threads,
                                    .effort = 0});
    if (random.one_in(2)) engine = with_any_kernels(engine, inputs, options, random);
    if (random.one_in(4)) engine = Engine::load_bytes(engine.save_bytes(), options);
    verdict.steps = engine.plan().steps;
    const Tensors calm = run_reference(network, inputs);
    judge(recipe, setting, engine, inputs, {calm}, verdict);
    if (verdict.fault.empty()) judge_spiked(recipe, setting, engine, calm, random, verdict);

    if (!std::ranges::all_of(recipe.tensors, &Integers::empty, &Item::open_axes))
      judge_resized(recipe, setting, one_in_two_readied(engine, options, random), random, verdict);
  } catch (const Exception& exception) {
    verdict.fault = join(exception.what(), verdict.variation);
  }
  return verdict;
}

}  // namespace ferrule::testing
