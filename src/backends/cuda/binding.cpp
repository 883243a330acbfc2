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

}  // namespace

void GpuExecutor::reserve(Block& block, std::int64_t bytes, std::int64_t spare) {
  if (bytes <= block.bytes) return;
  constexpr std::int64_t least_spare = 1 << 20;
  constexpr std::int64_t most_spare_at_first = 32 << 20;
  spare = std::min({spare, std::max(bytes, least_spare), block.bytes > 0 ? spare : most_spare_at_first});
  wait();
  bound_.clear();
  holds_sample_ = false;
  block = {};
  const auto take = [&](std::int64_t size) { block = {device_->allocate(static_cast<std::size_t>(size)), size}; };
  try {
    // Sizes that vary will grow, and each allocation stalls the GPU.
    if (spare > 0) return take(bytes + spare);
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

bool GpuExecutor::is_bound_alike(const Bound& a, const Bound& b, std::size_t index) {
  const Step& step = a.plan->steps[index];
  if (step.kernel != b.plan->steps[index].kernel) return false;
  const auto stays = [&, at = bases_of(a), other = bases_of(b)](int buffer) {
    return address_of(*a.plan, buffer, at) == address_of(*b.plan, buffer, other);
  };
  for (const auto* operands : {&step.inputs, &step.extras, &step.outputs}) {
    if (!std::ranges::all_of(*operands, stays, &Operand::buffer)) return false;
  }
  return step.kernel->scratch_bytes() == 0 || stays(step.scratch);
}

std::vector<Launch> GpuExecutor::launches_of(const Bound& bound, std::size_t index) {
  find_addresses(*bound.plan, index, bases_of(bound), status(), addresses_);
  return gpu_kernel(*bound.plan->steps[index].kernel).bind(addresses_);
}

void GpuExecutor::add_tasks(Bound& bound, std::size_t through) {
  const std::vector<Step>& steps = bound.plan->steps;
  bound.tasks.reserve(steps.size());
  while (bound.finished_tasks <= through && bound.tasks.size() < steps.size()) {
    const std::size_t index = bound.tasks.size();
    const Task& task = bound.tasks.emplace_back(Task{launches_of(bound, index), steps[index].after});
    bound.visits_host = bound.visits_host || steps[index].kernel->is_reference() || task.is_foreign();
    // A task is finished once the next weights are known, which it prefetches.
    const bool is_last = index + 1 == steps.size();
    if (!is_last && task.weights().bytes == 0) continue;
    chain_prefetches(std::span(bound.tasks).subspan(bound.finished_tasks));
    bound.finished_tasks = is_last ? steps.size() : index;
  }
}

bool GpuExecutor::take_over(Bound& old, Bound& fresh) {
  if (!old.has_run || old.visits_host || old.finished_tasks < old.plan->steps.size()) return false;
  if (old.graph.executable && old.graph.nodes.empty()) return false;
  std::vector<std::size_t> changed;
  for (std::size_t i = 0; i < old.tasks.size(); ++i) {
    if (!is_bound_alike(old, fresh, i)) changed.push_back(i);
  }
  std::vector<Task> tasks;
  for (const std::size_t index : changed) {
    if (!can_replace(tasks.emplace_back(Task{launches_of(fresh, index)}), old.tasks[index])) return false;
  }

  // Until the end, no request can be taken for the one that `old` served.
  old.given.clear();
  old.has_run = false;
  for (std::size_t i = 0; i < changed.size(); ++i) {
    replace(old.tasks[changed[i]], std::move(tasks[i]));
    if (old.graph.executable) old.graph.update(changed[i], old.tasks[changed[i]]);
  }
  std::tie(old.given, old.ports) = std::tie(fresh.given, fresh.ports);
  old.has_run = true;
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

GpuExecutor::Bound GpuExecutor::prepare_bound(const PlanHandle& plan, std::vector<void*> given) {
  reserve(arena_, plan->arena_bytes, plan->spare_bytes);
  reserve(staging_, staging_bytes(*plan, given), plan->spare_bytes);
  return make_bound(plan, std::move(given), arena_.memory.get(), staging_.memory.get());
}

GpuExecutor::Bound& GpuExecutor::start(const PlanHandle& plan, std::vector<void*> given) {
  Bound bound = prepare_bound(plan, std::move(given));
  if (const auto near = std::ranges::find(bound_, plan, &Bound::plan);
      near != bound_.end() && take_over(*near, bound)) {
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
