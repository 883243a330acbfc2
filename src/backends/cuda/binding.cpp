// The executor's way from a plan and its tensors to launches. It redoes as little as it can of an earlier run's.
#include <algorithm>
#include <utility>

#include "backends/cuda/executor.hpp"
#include "backends/cuda/runtime/pointer_check.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t most_bound = 16;

/// The room that a port takes in the staging memory.
std::int64_t staged_bytes(const Plan& plan, std::size_t port) {
  const TensorType& type = port < plan.inputs.size() ? plan.inputs[port] : plan.outputs[port - plan.inputs.size()];
  return round_up(type.shape.count() * static_cast<std::int64_t>(size_of(type.dtype)) + 1, 256);
}

/// Kernels move 16 bytes at a time, so any other tensor goes through a copy.
void* usable_address(const Tensor& tensor) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data()) % 16 == 0;
  return tensor.memory() == Memory::cuda && aligned ? tensor.data() : nullptr;
}

bool run_the_same_code(const Plan& a, const Plan& b) {
  const auto same = [](const Step& one, const Step& other) {
    return one.kernel == other.kernel || one.kernel->code() == other.kernel->code();
  };
  return &a == &b || (a.lineage == b.lineage && std::ranges::equal(a.steps, b.steps, same));
}

bool is_bound_alike(const Plan& a, const Bases& at, const Plan& b, const Bases& other, std::size_t index) {
  const Step& step = a.steps[index];
  if (step.kernel != b.steps[index].kernel) return false;
  for (std::size_t i = 0; i < step.inputs.size() + step.extras.size() + step.outputs.size(); ++i) {
    if (address_of(a, step.operand(i).buffer, at) != address_of(b, step.operand(i).buffer, other)) return false;
  }
  return step.kernel->scratch_bytes() == 0 || address_of(a, step.scratch, at) == address_of(b, step.scratch, other);
}

}  // namespace

void GpuExecutor::reserve(Block& block, std::int64_t bytes, std::int64_t spare) {
  if (bytes <= block.bytes) return;
  const bool grows = block.bytes > 0;
  wait();
  bound_.clear();
  holds_sample_ = false;
  block = {};
  const auto take = [&](std::int64_t size) { block = {device_->allocate(static_cast<std::size_t>(size)), size}; };
  try {
    // Sizes that have grown once will again, and each allocation stalls the GPU.
    if (grows && spare > 0) return take(bytes + std::min(bytes, spare));
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::out_of_memory) throw;
  }
  take(bytes);
}

Bases GpuExecutor::bases_of(const Bound& bound) {
  const std::span<void* const> ports = bound.ports;
  return {bound.arena, ports.first(bound.plan->inputs.size()), ports.subspan(bound.plan->inputs.size())};
}

std::vector<void*> GpuExecutor::checked_addresses(const Bindings& bindings) const {
  PointerCheck check_pointer(*device_);
  const std::size_t inputs = bindings.inputs.size();
  std::vector<void*> given(inputs + bindings.outputs.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    check_pointer(port(bindings, i), i < inputs ? "input" : "output", i < inputs ? i : i - inputs);
    given[i] = usable_address(port(bindings, i));
  }
  return given;
}

std::int64_t GpuExecutor::staging_bytes(const Plan& plan, std::span<void* const> given) {
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < given.size(); ++i) bytes += given[i] == nullptr ? staged_bytes(plan, i) : 0;
  return bytes;
}

GpuExecutor::Bound GpuExecutor::make_bound(const PlanHandle& plan, std::vector<void*> given, void* arena,
                                           void* staging) {
  Bound bound{.plan = plan, .given = given, .ports = std::move(given), .arena = arena};
  for (std::size_t i = 0; i < bound.ports.size(); ++i) {
    if (bound.ports[i] == nullptr)
      bound.ports[i] = std::exchange(staging, static_cast<char*>(staging) + staged_bytes(*plan, i));
  }
  return bound;
}

Task GpuExecutor::task_of(const Bound& bound, std::size_t index) const {
  const Step& step = bound.plan->steps[index];
  return {gpu_kernel(*step.kernel).bind(addresses_of(*bound.plan, index, bases_of(bound), status())), step.after};
}

void GpuExecutor::add_tasks(Bound& bound, std::size_t through) const {
  const std::vector<Step>& steps = bound.plan->steps;
  bound.tasks.reserve(steps.size());
  while (bound.finished_tasks <= through && bound.tasks.size() < steps.size()) {
    const std::size_t index = bound.tasks.size();
    const std::vector<Launch>& launches = bound.tasks.emplace_back(task_of(bound, index)).launches;
    const bool is_foreign = std::ranges::any_of(launches, [](const Launch& what) { return !what.module; });
    bound.visits_host = bound.visits_host || steps[index].kernel->is_reference() || is_foreign;
    // A task is finished once the next weights are known, which it prefetches.
    const bool is_last = index + 1 == steps.size();
    if (!is_last && std::ranges::none_of(launches, [](const Launch& what) { return what.weights.bytes > 0; })) continue;
    chain_prefetches(std::span(bound.tasks).subspan(bound.finished_tasks));
    bound.finished_tasks = is_last ? steps.size() : index;
  }
}

bool GpuExecutor::take_over(Bound& old, Bound& fresh) {
  if (!old.has_run || old.visits_host || old.finished_tasks < old.plan->steps.size()) return false;
  if (old.graph.executable && old.graph.nodes.empty()) return false;
  std::vector<std::size_t> changed;
  for (std::size_t i = 0; i < old.tasks.size(); ++i) {
    if (!is_bound_alike(*old.plan, bases_of(old), *fresh.plan, bases_of(fresh), i)) changed.push_back(i);
  }
  // Sizes that come back deserve a graph each. Those that creep, as a decoder's cache does, share one. Where most
  // steps change, plain launches are quicker, since they overlap with the GPU's work.
  constexpr int creeping = 3;
  const bool is_resized = old.plan != fresh.plan;
  const bool changes_most = 4 * changed.size() > 3 * old.tasks.size() && old.resizes < creeping;
  const auto is_fresh = [&](const std::weak_ptr<const Plan>& plan) { return plan.lock() == fresh.plan; };
  if (is_resized && (changes_most || std::ranges::any_of(displaced_, is_fresh))) return false;
  std::vector<Task> tasks;
  for (const std::size_t index : changed) {
    if (!can_replace(tasks.emplace_back(task_of(fresh, index)), old.tasks[index])) return false;
  }

  // Until the end, no request can be taken for the one that `old` served.
  old.given.clear();
  old.has_run = false;
  for (std::size_t i = 0; i < changed.size(); ++i) {
    replace(old.tasks[changed[i]], std::move(tasks[i]));
    if (old.graph.executable) old.graph.update(changed[i], old.tasks[changed[i]]);
  }
  if (old.plan.use_count() == 1) wait();
  if (is_resized) displaced_.emplace_front(old.plan);
  if (displaced_.size() > most_bound) displaced_.pop_back();
  std::tie(old.plan, old.given, old.ports) = std::tie(fresh.plan, fresh.given, fresh.ports);
  old.has_run = true;
  old.resizes = std::min(old.resizes + (is_resized ? 1 : 0), creeping);
  return true;
}

GpuExecutor::Bound& GpuExecutor::find_or_start(const PlanHandle& plan, const Bindings& bindings) {
  const std::size_t count = bindings.inputs.size() + bindings.outputs.size();
  const auto found = std::ranges::find_if(bound_, [&](const Bound& bound) {
    bool same = bound.plan == plan && bound.given.size() == count;
    for (std::size_t i = 0; same && i < count; ++i) same = bound.given[i] == usable_address(port(bindings, i));
    return same;
  });
  if (found == bound_.end()) return start(plan, checked_addresses(bindings));
  bound_.splice(bound_.begin(), bound_, found);
  return *found;
}

void GpuExecutor::drop_oldest(bool may_wait) {
  if (bound_.size() <= most_bound) return;
  // The last reference to a plan frees its weights, which a run may still be reading.
  if (bound_.back().plan.use_count() == 1) {
    if (!may_wait) return;
    wait();
  }
  bound_.pop_back();
}

GpuExecutor::Bound& GpuExecutor::start(const PlanHandle& plan, std::vector<void*> given) {
  reserve(arena_, plan->arena_bytes, plan->spare_bytes);
  reserve(staging_, staging_bytes(*plan, given), plan->spare_bytes);
  Bound bound = make_bound(plan, std::move(given), arena_.memory.get(), staging_.memory.get());
  auto near = std::ranges::find(bound_, plan, &Bound::plan);
  if (near == bound_.end())
    near = std::ranges::find_if(bound_, [&](const Bound& other) { return run_the_same_code(*other.plan, *plan); });
  if (near != bound_.end() && take_over(*near, bound)) {
    bound_.splice(bound_.begin(), bound_, near);
    return *near;
  }
  drop_oldest(true);
  return bound_.emplace_front(std::move(bound));
}

GpuExecutor::Bound& GpuExecutor::bind(const PlanHandle& plan, const Bindings& bindings) {
  Bound& bound = find_or_start(plan, bindings);
  add_tasks(bound);
  return bound;
}

}  // namespace ferrule::cuda
