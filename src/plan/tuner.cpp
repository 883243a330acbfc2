#include <algorithm>
#include <numeric>
#include <set>

#include "base/fail.hpp"
#include "plan/planner.hpp"
#include "plan/rematch.hpp"
#include "plan/tuning_cache.hpp"

namespace ferrule {
namespace {

using Kernels = std::vector<std::shared_ptr<const Kernel>>;

struct Contest {
  std::size_t step = 0;
  std::uint64_t key = 0;
  std::vector<Candidate> candidates;
  Kernels kernels;
};

/// One contest for each distinct step that has a choice and no result yet. The results that `plan` was made with,
/// among `known`, go into `tuning`.
std::vector<Contest> find_contests(const Plan& plan, Backend& backend, std::size_t shortlist, const Tuning& known,
                                   Tuning& tuning) {
  std::vector<Contest> contests;
  std::set<std::uint64_t> seen;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    if (step.kernel->is_reference()) continue;
    const std::uint64_t key = tuning_key(step);
    if (!seen.insert(key).second) continue;
    if (const auto found = known.find(key); found != known.end() && found->second == step.kernel_name) {
      tuning[key] = step.kernel_name;
      continue;
    }
    std::vector<Candidate> candidates = backend.candidates(step);
    if (candidates.size() < 2) continue;
    std::ranges::stable_sort(candidates, {}, &Candidate::cost);
    candidates.resize(std::min(candidates.size(), shortlist));
    contests.push_back({index, key, std::move(candidates)});
  }
  return contests;
}

/// False if the compiler refuses one of them, as it may a tile that needs more registers than was estimated.
bool can_prepare(Backend& backend, std::span<const std::shared_ptr<const Kernel>> kernels) {
  try {
    backend.prepare(kernels);
    return true;
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::internal) throw;
    return false;
  }
}

void drop_refused(Contest& contest, Backend& backend) {
  if (can_prepare(backend, contest.kernels)) return;
  for (std::ptrdiff_t i = std::ssize(contest.kernels) - 1; i >= 0; --i) {
    if (can_prepare(backend, std::span(contest.kernels).subspan(i, 1))) continue;
    contest.kernels.erase(contest.kernels.begin() + i);
    contest.candidates.erase(contest.candidates.begin() + i);
  }
}

/// The names of the winner and of up to two close rivals, in order. Each further MiB of packed weights must earn 0.7%,
/// for the memory and the loading time that it costs.
std::vector<std::string> finalists_of(const Contest& contest, const std::vector<double>& times) {
  FERRULE_ASSERT(times.size() == contest.candidates.size());
  const std::int64_t least = std::ranges::min(contest.candidates, {}, &Candidate::packed_bytes).packed_bytes;
  const auto score = [&](std::int64_t i) {
    return times[i] * (1 + 0.007 * static_cast<double>(contest.candidates[i].packed_bytes - least) / (1 << 20));
  };
  Integers order(times.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, score);
  std::vector<std::string> names;
  for (const std::int64_t i : order) {
    if (names.size() < 3 && score(i) <= 1.15 * score(order[0])) names.push_back(contest.candidates[i].name);
  }
  return names;
}

void report(const ProgressCallback& progress, std::string_view activity, std::size_t done, std::size_t total) {
  if (!progress || progress({activity, static_cast<std::int64_t>(done), static_cast<std::int64_t>(total)})) return;
  fail(ErrorCode::cancelled, "the build was cancelled", "run it again; effort 0 builds without timing anything");
}

void tune_fusions(const PlanMaker& plan_with, std::vector<std::uint64_t> keys, Backend& backend, int effort,
                  Tuning& tuning, const ProgressCallback& progress) {
  const Tuning recalled = recall_tuning(backend.traits(), effort);
  for (const std::uint64_t key : keys) {
    if (const auto found = recalled.find(key); found != recalled.end()) tuning.insert(*found);
  }
  keys.resize(std::min(keys.size(), std::size_t{6} * effort));
  std::erase_if(keys, [&](std::uint64_t key) { return tuning.contains(key); });
  if (keys.empty()) return;
  // The layers of all of them compile together.
  Tuning all_apart = tuning;
  for (const std::uint64_t key : keys) all_apart[key] = FusionChoices::apart;
  const PlanHandle packed = tune(plan_with, backend, effort, backend.traits().shortlist / 2, all_apart, progress);
  for (const std::uint64_t key : keys) all_apart.erase(key);
  const auto show = [&](std::size_t done, std::size_t total) { report(progress, "tuning", done, total); };
  Tuning results = contest_fusions(plan_with, all_apart, keys, *backend.make_executor(), effort, show);
  remember_tuning(backend.traits(), effort, results);
  results.merge(all_apart);
  tuning = std::move(results);
}

}  // namespace

PlanHandle tune(const Graph& graph, Backend& backend, Precision precision, int effort, Tuning& tuning,
                const ProgressCallback& progress) {
  PlanHandle in_doubt;
  const auto plan_with = [&](const Tuning& known) {
    PlanHandle plan = make_plan(graph, backend, precision, known);
    if (!in_doubt && !plan->doubtful_fusions.empty()) in_doubt = plan;
    return plan;
  };
  const PlanHandle tuned = tune(plan_with, backend, effort, backend.traits().shortlist, tuning, progress, true);
  if (in_doubt) tune_fusions(plan_with, in_doubt->doubtful_fusions, backend, effort, tuning, progress);
  return in_doubt ? in_doubt : tuned;
}

PlanHandle tune(const PlanMaker& plan_with, Backend& backend, int effort, int shortlist, Tuning& tuning,
                const ProgressCallback& progress, bool has_rematch) {
  if (effort <= 0) return nullptr;
  report(progress, "planning", 0, 1);
  Tuning known = tuning;
  known.merge(recall_tuning(backend.traits(), effort));
  PlanHandle plan = plan_with(known);
  if (!plan) return nullptr;
  std::vector<Contest> contests =
      find_contests(*plan, backend, static_cast<std::size_t>(shortlist) << (effort - 1), known, tuning);
  if (contests.empty()) return plan;
  Tuning timed;
  Finalists finalists;
  const std::unique_ptr<Executor> executor = backend.make_executor();

  // Contests are prepared together so that they compile on all cores, as far as their packings leave room.
  const std::int64_t budget = std::int64_t{backend.traits().memory == Memory::host ? 32 : 1024} << 20;
  for (std::size_t first = 0, last = 0; first < contests.size(); first = last) {
    report(progress, "compiling", first, contests.size());
    Kernels group;
    for (const std::int64_t before = backend.weights().bytes();
         last < contests.size() && backend.weights().bytes() - before < budget; ++last) {
      for (const Candidate& candidate : contests[last].candidates) contests[last].kernels.push_back(candidate.make());
      group.insert(group.end(), contests[last].kernels.begin(), contests[last].kernels.end());
    }
    const bool are_all_ready = can_prepare(backend, group);
    for (std::size_t i = first; i < last; ++i) {
      report(progress, "tuning", i, contests.size());
      Contest contest = std::move(contests[i]);
      if (!are_all_ready) drop_refused(contest, backend);
      if (contest.kernels.empty()) continue;
      finalists[contest.key] =
          finalists_of(contest, executor->time_kernels(plan, contest.step, contest.kernels, effort));
      timed[contest.key] = known[contest.key] = tuning[contest.key] = finalists[contest.key][0];
    }
  }
  PlanHandle tuned;
  if (has_rematch && is_worth_a_rematch(plan, *executor)) {
    report(progress, "planning", 0, 1);
    tuned = plan_with(known);
    const auto show = [&](std::size_t done, std::size_t total) { report(progress, "tuning", done, total); };
    for (const auto& [key, name] : rematch(tuned, finalists, backend, *executor, effort, show))
      timed[key] = tuning[key] = name;
  }
  remember_tuning(backend.traits(), effort, timed);
  return tuned;
}

}  // namespace ferrule
