// A fused kernel saves traffic, but may multiply more slowly than the kernels that it replaces. Where a cost model
// cannot be sure, the tuner times the whole plan both ways.
#pragma once

#include <map>

#include "plan/plan.hpp"

namespace ferrule {

class Executor;

/// For one target: the hash of a step's signature, and the name of the candidate that timed best; or the key of a
/// fusion, and whether that won. These are hints; a name that is not on offer is ignored.
using Tuning = std::map<std::uint64_t, std::string>;

/// What a back end's rewrites ask before a fusion that their estimates favour.
class FusionChoices {
 public:
  static constexpr std::string_view fused = "fused";
  static constexpr std::string_view apart = "apart";

  explicit FusionChoices(const Tuning& tuning) : tuning_(tuning) {}

  /// Regions with equal keys are alike but for their weights. The estimates are microseconds.
  bool allows(std::uint64_t key, double time_fused, double time_apart);
  /// The keys of those that were in doubt, with the most time at stake first.
  std::vector<std::uint64_t> doubtful() const;

 private:
  const Tuning& tuning_;
  std::map<std::uint64_t, double> stakes_;
};

using PlanMaker = std::function<std::shared_ptr<const Plan>(const Tuning&)>;

/// Takes the fusions of `keys` apart in turn, and leaves apart each that makes the plan faster so. `tuning` has the
/// kernels for both ways. Gives the result for each key.
Tuning contest_fusions(const PlanMaker& plan_with, Tuning tuning, std::span<const std::uint64_t> keys,
                       Executor& executor, int effort, const std::function<void(std::size_t, std::size_t)>& report);

}  // namespace ferrule
