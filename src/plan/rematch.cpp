#include "plan/rematch.hpp"

#include <algorithm>

namespace ferrule {
namespace {

/// The plan with the kernel of this name in all of `steps`. Null if that needs more scratch memory than they have.
PlanHandle with_kernel(const Plan& plan, std::span<const std::size_t> steps, const std::string& name,
                       Backend& backend) {
  const auto changed = std::make_shared<Plan>(plan);
  for (const std::size_t index : steps) {
    Step& step = changed->steps[index];
    const std::vector<Candidate> candidates = backend.candidates(step);
    const auto found = std::ranges::find(candidates, name, &Candidate::name);
    if (found == candidates.end()) return nullptr;
    step.kernel = found->make();
    step.kernel_name = name;
    if (step.kernel->scratch_bytes() > plan.steps[index].kernel->scratch_bytes()) return nullptr;
  }
  prepare(*changed, backend);
  return changed;
}

}  // namespace

bool is_worth_a_rematch(const PlanHandle& plan, Executor& executor) {
  constexpr double most_microseconds = 1500;
  const std::vector<double> times = executor.time_plans(std::span(&plan, 1), 1);
  return !times.empty() && times[0] < most_microseconds;
}

Tuning rematch(PlanHandle plan, const Finalists& finalists, Backend& backend, Executor& executor, int effort,
               const std::function<void(std::size_t, std::size_t)>& report) {
  std::map<std::uint64_t, std::vector<std::size_t>> steps;
  for (std::size_t index = 0; index < plan->steps.size(); ++index)
    steps[tuning_key(plan->steps[index])].push_back(index);
  std::vector<std::uint64_t> keys;
  for (const auto& [key, names] : finalists) {
    if (names.size() > 1 && steps.contains(key)) keys.push_back(key);
  }
  std::ranges::stable_sort(keys, std::greater{}, [&](std::uint64_t key) { return steps.at(key).size(); });
  keys.resize(std::min(keys.size(), std::size_t{12} * effort));
  Tuning changes;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    report(i, keys.size());
    const std::uint64_t key = keys[i];
    std::vector plans{plan};
    for (const std::string& name : std::span(finalists.at(key)).subspan(1)) {
      if (PlanHandle rival = with_kernel(*plan, steps.at(key), name, backend)) plans.push_back(std::move(rival));
    }
    if (plans.size() == 1) continue;
    const std::vector<double> times = executor.time_plans(plans, 5 + 4 * effort);
    plan = plans[std::ranges::min_element(times) - times.begin()];
    if (plan != plans[0]) changes[key] = plan->steps[steps.at(key)[0]].kernel_name;
  }
  return changes;
}

}  // namespace ferrule
