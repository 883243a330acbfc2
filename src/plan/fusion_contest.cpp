#include "plan/fusion_contest.hpp"

#include <algorithm>

#include "plan/backend.hpp"

namespace ferrule {

bool FusionChoices::allows(std::uint64_t key, double time_fused, double time_apart) {
  // A shorter region gains from having fewer launches, whatever its kernel does.
  constexpr double least_doubtful = 12;
  constexpr double most_error = 2;
  if (time_fused < least_doubtful || time_apart > most_error * time_fused) return true;
  stakes_[key] += time_fused;
  const auto found = tuning_.find(key);
  return found == tuning_.end() || found->second != apart;
}

std::vector<std::uint64_t> FusionChoices::doubtful() const {
  std::vector<std::uint64_t> keys;
  for (const auto& [key, stake] : stakes_) keys.push_back(key);
  std::ranges::stable_sort(keys, std::greater{}, [&](std::uint64_t key) { return stakes_.at(key); });
  return keys;
}

Tuning contest_fusions(const PlanMaker& plan_with, Tuning tuning, std::span<const std::uint64_t> keys,
                       Executor& executor, int effort, const std::function<void(std::size_t, std::size_t)>& report) {
  Tuning results;
  std::array plans{plan_with(tuning), PlanHandle()};
  for (std::size_t i = 0; i < keys.size(); ++i) {
    report(i, keys.size());
    tuning[keys[i]] = FusionChoices::apart;
    plans[1] = plan_with(tuning);
    const std::vector<double> times = executor.time_plans(plans, 3 + 4 * effort);
    const bool is_better_apart = times.size() == plans.size() && times[1] < times[0];
    if (is_better_apart) plans[0] = plans[1];
    results[keys[i]] = tuning[keys[i]] = is_better_apart ? FusionChoices::apart : FusionChoices::fused;
  }
  return results;
}

}  // namespace ferrule
