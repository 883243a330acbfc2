// Readies a runtime for the sizes that it has not been asked for yet.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "engine/runtime.hpp"
#include "engine/size_ladder.hpp"

namespace ferrule {
namespace {

/// Ignores the faults that only say that these sizes will not do.
template <class Body>
bool attempt(const Body& body) {
  try {
    body();
    return true;
  } catch (const Exception& exception) {
    const ErrorCode code = exception.error().code;
    if (code == ErrorCode::internal || code == ErrorCode::cancelled || code == ErrorCode::no_device ||
        code == ErrorCode::device_failure)
      throw;
    return false;
  }
}

/// Smaller or larger than `numbers`, with all sorts of remainders.
Integers nearby(Integers numbers, const Sizes& sizes, std::uint64_t probe) {
  for (std::int64_t& number : numbers) {
    if (number < 2 || number > INT32_MAX || std::ranges::count(sizes.examples(), number) == 0) continue;
    // Equal numbers stay equal.
    const std::uint64_t bits = hash_combine(probe, static_cast<std::uint64_t>(number));
    const double factor = std::exp2(static_cast<double>(bits % 1024) / 256 - 2);
    const auto scaled = static_cast<std::int64_t>(std::ceil(factor * static_cast<double>(number)));
    number = probe == 0 ? 1 : round_up(scaled, std::int64_t{1} << (bits >> 10) % 4);
  }
  return numbers;
}

/// The numbers that a stage is given after one of the probes of the stage before it.
std::optional<Integers> numbers_after(const OpenStage& previous, std::uint64_t probe) {
  const Integers example = previous.examples();
  const Integers& sizes = previous.probes.empty() ? example : previous.probes[probe % previous.probes.size()];
  const std::optional<std::vector<Tensor>> results = invent_results(previous, sizes, probe_counts(probe));
  if (!results) return std::nullopt;
  return StageRequest{&previous, *results, &previous.next->deciding}.numbers();
}

}  // namespace

std::vector<StageHandle> Runtime::later_stages(const StageHandle& first, const CountSource& counts) const {
  constexpr std::size_t most_stages = 32;
  std::vector<StageHandle> stages;
  attempt([&] {
    std::string key;
    for (StageHandle last = first; last->next() != nullptr && stages.size() < most_stages; last = stages.back()) {
      const std::optional<std::vector<Tensor>> inputs = invent_results(*last->open, last->sizes, counts);
      if (!inputs) return;
      const StageRequest request{last->open.get(), *inputs, &last->next()->deciding};
      request.write_key(key);
      stages.push_back(stage(request, key));
    }
  });
  return stages;
}

void Runtime::plan_for_any_counts(const OpenStage& previous) const {
  const Integers sizes = previous.examples();
  const std::optional<std::vector<Tensor>> inputs = invent_results(previous, sizes, example_counts(sizes));
  if (!inputs) return;
  const StageRequest request{&previous, *inputs, &previous.next->deciding};
  std::string key;
  request.write_key(key);
  attempt([&] { later_stage(request, key); });
}

void Runtime::ready_later_stages(const StageHandle& first) const {
  std::vector<StageHandle> stages = later_stages(first, example_counts());
  // Finding nothing is common, and networks branch on it.
  stages.insert(stages.begin(), first);
  for (const StageHandle& stage : stages) later_stages(stage, [](std::int64_t /*most*/) { return 0; });
}

void Runtime::probe(OpenStage& stage, const StageRequest& request) const {
  constexpr std::uint64_t probes = 6 * probes_of_each_size;
  for (std::uint64_t probe = 0; probe < probes; ++probe) {
    const std::optional<Integers> counted =
        request.previous != nullptr ? numbers_after(*request.previous, probe) : std::nullopt;
    Integers& values = stage.probes.emplace_back();
    if (!stage.sizes->evaluate(counted ? *counted : nearby(request.numbers(), *stage.sizes, probe), values)) {
      values = stage.sizes->examples();
    } else if (stage.plans && counted && probe < probes_of_each_size && probe % 2 == 1) {
      attempt([&] {
        if (const PlanHandle plan = stage.plans->bind_tuned(values, *backend_, tuning()))
          stage.plans->add_size_class(*plan);
      });
    } else if (stage.plans) {
      attempt([&] { stage.plans->bind(values, *backend_, Compiling::allowed); });
    }
  }
}

std::optional<Types> Runtime::guess_types() const {
  const SizeLadder ladder(blueprint_);
  if (!ladder.lacks_lengths()) return std::nullopt;
  for (const Types& types : ladder.guesses()) {
    if (attempt([&] { specialise_types(blueprint_.graph, types, blueprint_.new_batch()); })) return types;
  }
  return std::nullopt;
}

std::vector<Types> Runtime::named_types() const {
  std::vector<Types> all;
  const Types usual = blueprint_.rules.resolve({}, blueprint_.built_for);
  if (are_concrete(usual)) {
    all.push_back(usual);
  } else if (const std::optional<Types> guess = guess_types()) {
    all.push_back(*guess);
  }
  for (const Shapes& shapes : blueprint_.also_built_for)
    all.push_back(blueprint_.rules.resolve(shapes, blueprint_.built_for));
  return all;
}

void Runtime::add_size_class(OpenStage& stage, const Types& types, const Timing& timing) const {
  const std::optional<Integers> values = stage.plans ? values_for(stage, types) : std::nullopt;
  const auto plan_with = [&](const Tuning& known) -> PlanHandle {
    const PlanHandle plan = stage.plans->bind_tuned(*values, *backend_, known);
    if (!plan) return nullptr;
    check_memory(plan->weight_bytes, plan->arena_bytes);
    if (timing.results != nullptr) prepare(*plan, *backend_);
    return plan;
  };
  if (!values) return;
  attempt([&] {
    PlanHandle packed;
    if (timing.results != nullptr)
      packed = tune(plan_with, *backend_, timing.effort, timing.shortlist, *timing.results, timing.progress);
    if (const PlanHandle plan = plan_with(tuning())) stage.plans->add_size_class(*plan);
  });
}

std::optional<Graph> Runtime::specialise_at(const Types& types) const {
  std::vector<Fact> facts;
  for (const TensorType& type : types) facts.push_back({.type = type});
  std::optional<Graph> graph;
  attempt([&] { graph = specialise_open(blueprint_.graph, facts, blueprint_.new_batch()); });
  return graph;
}

bool Runtime::is_ready_for(const Types& types) const {
  return std::ranges::any_of(ready_, [&](const auto& one) { return values_for(*one.second, types).has_value(); });
}

std::optional<Graph> Runtime::specialise_example(const SizeLadder& ladder, const Types& usual) const {
  constexpr int most_tried = 4;
  std::vector<Types> probes = ladder.probes();
  // Every fourth will do.
  std::erase_if(probes, [count = 0](const Types& /*probe*/) mutable { return count++ % 4 != 0; });
  std::optional<Graph> best;
  std::pair<bool, std::int64_t> best_reach;
  int tried = 0;
  for (const Types& types : ladder.examples()) {
    std::optional<Graph> graph = specialise_at(types);
    if (!graph) continue;
    if (!graph->sizes()) return std::nullopt;
    // Extents that are equal by chance become guards, which other sizes fail.
    const auto serves = [&](const Types& other) { return values_for({.sizes = graph->sizes()}, other).has_value(); };
    const std::pair reach(serves(usual), std::ranges::count_if(probes, serves));
    if (!best || reach > best_reach) std::tie(best, best_reach) = std::pair(std::move(graph), reach);
    if (best_reach.second * 10 >= std::ssize(probes) * 9 && best_reach.first) break;
    if (++tried >= (best_reach.first ? most_tried : 3 * most_tried)) break;
  }
  return best;
}

void Runtime::ready_for_other_sizes(int effort, const ProgressCallback& progress, bool tunes_ladder) {
  if (settled_) ready_later_stages(settled_);
  const std::vector<Types> named = SizeLadder(blueprint_).has_open_axes() ? named_types() : std::vector<Types>();
  if (named.empty()) return;
  // No size tells what a stage that folds an input's values will be.
  for (std::size_t i = 0; i < deciding_.size(); ++i) {
    if (deciding_[i] && is_foldable(named[0][i].shape)) return;
  }
  Timing timing{.effort = effort, .shortlist = backend_->traits().shortlist, .progress = progress};
  if (effort > 0) timing.results = &blueprint_.tunings[backend_->traits().target];
  std::vector<Types> centres = named;
  if (backend_->traits().compiles)
    std::ranges::copy(SizeLadder(blueprint_.graph, named[0]).phases(), std::back_inserter(centres));
  for (const Types& usual : centres) {
    if (are_concrete(usual) && !is_ready_for(usual)) ready_round(usual, centres, timing, tunes_ladder);
  }
}

void Runtime::ready_round(const Types& usual, std::span<const Types> named, const Timing& timing, bool tunes_ladder) {
  const SizeLadder ladder(blueprint_.graph, usual);
  std::optional<Graph> example = specialise_example(ladder, usual);
  if (!example) return;
  const Types first = types_of_inputs(*example);
  ready_stage(std::move(*example), ladder, named, timing, tunes_ladder);
  if (!backend_->traits().compiles) return;
  // In some networks the extents of branches are equal at some sizes and not at others, and no one plan serves all.
  constexpr std::size_t most_ready = 16;
  constexpr int most_refusals = 6;
  int refusals = 0;
  for (const Types& probe : ladder.probes()) {
    if (refusals == most_refusals || ready_.size() >= most_ready) break;
    if (is_ready_for(probe)) continue;
    const Types alike = ladder.with_batch_of(probe, first);
    example = specialise_at(is_ready_for(alike) ? probe : alike);
    if (example && example->sizes()) ready_stage(std::move(*example), ladder, named, {}, false);
    if (!is_ready_for(probe)) ++refusals;
  }
}

void Runtime::ready_stage(Graph example, const SizeLadder& ladder, std::span<const Types> named, Timing timing,
                          bool tunes_ladder) {
  const Types example_types = types_of_inputs(example);
  std::shared_ptr<OpenStage> stage;
  if (!attempt([&] { stage = plan_stage(std::move(example)); }) || !stage->plans) return;
  for (const Types& types : named) add_size_class(*stage, types, timing);
  // Sizes that nobody named get less of the build's time, and none if they would take much memory.
  constexpr std::int64_t modest_arena = std::int64_t{1} << 30;
  timing.shortlist /= 2;
  std::size_t rung = 0;
  for (const Types& types : ladder.rungs(example_types)) {
    const std::optional<Integers> values = values_for(*stage, types);
    const PlanHandle plan = values ? stage->plans->bind(*values, *backend_, Compiling::allowed) : nullptr;
    if (!plan || std::ranges::count(named, types) > 0) continue;
    const bool is_timed = tunes_ladder && rung++ % 2 == 0 && plan->arena_bytes <= modest_arena;
    add_size_class(*stage, types, is_timed ? timing : Timing{});
  }

  for (const Types& types : ladder.probes()) {
    const std::optional<Integers> values = values_for(*stage, types);
    if (!values) continue;
    attempt([&] { stage->plans->bind(*values, *backend_, Compiling::allowed); });
    if (stage->next) stage->probes.push_back(*values);
  }
  backend_->prepare(stage->plans->kernels());
  ready_.emplace_back(pattern_of(example_types), stage);
  ready_later_stages(example_of(stage));
}

}  // namespace ferrule
