// The executor's way of running sizes that seldom repeat: one CUDA graph in pieces, whose nodes each run updates.
#include <algorithm>

#include "backends/cuda/executor.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t most_remembered = 16;
/// The first steps are launched plainly, which starts the GPU soonest. The host then updates a piece in less time than
/// the GPU takes for one of half its length.
constexpr std::size_t plain_length = 6;
constexpr std::size_t greatest_length = 128;
/// How far past its end a piece looks for weights to prefetch.
constexpr std::size_t lookahead = 8;

}  // namespace

/// Recording a graph costs as much as several runs save by it.
bool GpuExecutor::deserves_own_graph(const PlanHandle& plan) {
  constexpr int frequent = 4;
  const auto is_same = [&](const auto& visit) {
    return !visit.first.owner_before(plan) && !plan.owner_before(visit.first);
  };
  if (const auto found = std::ranges::find_if(visits_, is_same); found != visits_.end()) {
    visits_.splice(visits_.begin(), visits_, found);
  } else {
    visits_.emplace_front(plan, 0);
    if (visits_.size() > most_remembered) visits_.pop_back();
  }
  if (++visits_.front().second < frequent) return false;
  visits_.pop_front();
  return true;
}

void GpuExecutor::release_finished() {
  if (is_on_callers_stream_ && !running_.empty() && driver().query_event(finished_.get()) == 0) running_.clear();
  if (running_.size() > most_remembered) wait();
}

GpuExecutor::Piecewise* GpuExecutor::find_piecewise(const PlanHandle& plan, const Bindings& bindings) {
  if (std::ranges::find(bound_, plan, &Bound::plan) != bound_.end()) return nullptr;
  const auto is_sibling = [&](const Bound& bound) { return bound.plan->lineage == plan->lineage; };
  auto found = std::ranges::find_if(piecewise_, is_sibling, &Piecewise::bound);
  // The first size that comes may be the only one.
  if (found == piecewise_.end() && (!last_plan_ || last_plan_->lineage != plan->lineage) &&
      std::ranges::none_of(bound_, is_sibling))
    return nullptr;
  if (deserves_own_graph(plan)) return nullptr;
  release_finished();
  Bound fresh = prepare_bound(plan, checked_addresses(bindings));
  const std::size_t count = plan->steps.size();
  running_.push_back(plan);
  if (found == piecewise_.end()) {
    Piecewise made{.bound = std::move(fresh), .is_outdated = std::vector(count, true)};
    for (const Step& step : plan->steps) made.bound.tasks.push_back({.after = step.after});
    for (std::size_t first = plain_length, length = first; first + 2 < count; first = made.pieces.back().end) {
      length = std::min(2 * length, greatest_length);
      made.pieces.push_back({first, first + 3 * length / 2 >= count ? count : first + length});
    }
    if (piecewise_.size() == most_remembered) {
      wait();
      running_.push_back(plan);
      piecewise_.pop_back();
    }
    return &piecewise_.emplace_front(std::move(made));
  }
  piecewise_.splice(piecewise_.begin(), piecewise_, found);
  Bound& bound = found->bound;
  for (std::size_t i = 0; i < count; ++i)
    found->is_outdated[i] = found->is_outdated[i] || !is_bound_alike(bound, fresh, i);
  std::tie(bound.plan, bound.arena) = std::tie(fresh.plan, fresh.arena);
  bound.given = std::move(fresh.given);
  bound.ports = std::move(fresh.ports);
  return &*found;
}

bool GpuExecutor::update(Piecewise::Piece& piece, std::span<Task> tasks, bool& may_record) {
  constexpr int most_misses = 4;
  if (piece.graph.suits(tasks)) {
    piece.misses = 0;
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      if (!tasks[i].is_recorded) piece.graph.update(i, tasks[i]);
      tasks[i].is_recorded = true;
    }
    return true;
  }
  // A graph without nodes says that the driver cannot update one.
  const bool is_wanted = !piece.graph.executable || (!piece.graph.nodes.empty() && ++piece.misses >= most_misses);
  const auto visits_host = [](const Task& task) { return task.launches.empty() || task.is_foreign(); };
  if (!may_record || !is_wanted || std::ranges::any_of(tasks, visits_host)) return false;
  may_record = false;
  piece.graph = recorder_.record(tasks, static_cast<int>(piece.first));
  piece.misses = 0;
  for (Task& task : tasks) task.is_recorded = true;
  return true;
}

std::span<Task> GpuExecutor::current_tasks(Piecewise& shared, std::size_t first, std::size_t end) {
  std::vector<Task>& all = shared.bound.tasks;
  const auto weights_of = [&](std::size_t index) {
    if (shared.is_outdated[index]) {
      all[index].launches = launches_of(shared.bound, index);
      all[index].is_recorded = false;
      shared.is_outdated[index] = false;
    }
    return all[index].weights();
  };
  bool prefetches = false;
  for (std::size_t i = first; i < end; ++i) prefetches = weights_of(i).bytes > 0 || prefetches;
  Span next;
  for (std::size_t i = end; prefetches && next.bytes == 0 && i < std::min(end + lookahead, all.size()); ++i)
    next = weights_of(i);
  const std::span tasks = std::span(all).subspan(first, end - first);
  chain_prefetches(tasks, next);
  return tasks;
}

void GpuExecutor::run(Piecewise& shared, Handle stream) {
  const std::size_t count = shared.bound.tasks.size();
  std::size_t done = 0;
  const auto launch_plainly = [&](std::size_t end) {
    for (; done < end; ++done) {
      current_tasks(shared, done, done + 1);
      run_step(shared.bound, done, stream);
    }
  };
  // A graph whose nodes nearly all change costs the host as much as plain launches do, and starts later.
  const std::int64_t outdated = std::ranges::count(shared.is_outdated, true);
  if (4 * outdated > 3 * std::ssize(shared.is_outdated)) return launch_plainly(count);
  // No run records more than one piece, so that none waits for long.
  bool may_record = outdated > 0;
  for (Piecewise::Piece& piece : shared.pieces) {
    launch_plainly(piece.first);
    if (!update(piece, current_tasks(shared, piece.first, piece.end), may_record)) continue;
    check(driver().launch_graph(piece.graph.executable.get(), stream), "launch a graph");
    done = piece.end;
  }
  launch_plainly(count);
}

}  // namespace ferrule::cuda
