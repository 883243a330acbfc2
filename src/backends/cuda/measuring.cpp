// The executor's ways of timing and observing a plan.
#include <algorithm>
#include <cmath>

#include "backends/cuda/executor.hpp"
#include "backends/cuda/host_view.hpp"
#include "base/hash.hpp"
#include "plan/in_place.hpp"

namespace ferrule::cuda {
namespace {

/// Real values draw more power than zeros, which changes the clock and so the ranking. Indices stay at zero.
void fill_with_sample(Device& device, void* address, const TensorType& type) {
  constexpr std::int64_t period = 65536;
  Reals values(static_cast<std::size_t>(std::min(period, type.shape.count())));
  for (std::size_t i = 0; i < values.size() && is_float(type.dtype); ++i) {
    values[i] = static_cast<double>(hash_combine(1, i) >> 40) * 0x1p-23 - 1;
  }
  const Tensor pattern = real_tensor({type.dtype, {std::ssize(values)}}, values);
  device.copy(pattern.data(), address, pattern.byte_count());
  const std::size_t bytes = static_cast<std::size_t>(type.shape.count()) * size_of(type.dtype);
  for (std::size_t done = pattern.byte_count(); done < bytes; done *= 2) {
    device.copy(address, static_cast<char*>(address) + done, std::min(done, bytes - done));
  }
}

double median_of_sorted(const Reals& times) { return times[times.size() / 2]; }

}  // namespace

double GpuExecutor::milliseconds(const std::function<void()>& work) {
  const Driver& calls = driver();
  check(calls.record_event(started_.get(), stream_.get()), "start its clock");
  work();
  check(calls.record_event(ended_.get(), stream_.get()), "stop its clock");
  check(calls.wait_for_event(ended_.get()), "finish the run");
  float elapsed = 0;
  check(calls.elapsed_time(&elapsed, started_.get(), ended_.get()), "read its clock");
  return elapsed;
}

double GpuExecutor::time(const PlanHandle& plan, const Bindings& bindings) {
  const Device::Scope scope(*device_);
  wait();
  Bound& bound = bind(plan, bindings);
  last_plan_ = plan;
  const double elapsed = milliseconds([&] {
    copy_in(bound, bindings, stream_.get());
    run(bound, stream_.get());
    copy_out(bound, bindings, stream_.get());
  });
  throw_reported();
  return elapsed;
}

std::vector<Reals> GpuExecutor::race(std::span<const std::shared_ptr<void>> graphs, int rounds) {
  std::vector<Reals> times(graphs.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < graphs.size(); ++i) {
      const auto replay = [&] { check(driver().launch_graph(graphs[i].get(), stream_.get()), "launch a graph"); };
      // With the device still busy, the host's delay in launching stays out of the time.
      replay();
      times[i].push_back(1000 * milliseconds(replay));
    }
  }
  for (Reals& own : times) std::ranges::sort(own);
  return times;
}

/// A busy card's clock drifts by more than close kernels differ, so the least of a few times would choose by chance.
std::vector<double> GpuExecutor::race_with_playoff(std::span<const std::shared_ptr<void>> graphs, int effort) {
  constexpr double close = 1.05;
  std::vector<double> times;
  for (const Reals& own : race(graphs, 1 + 2 * effort)) times.push_back(own[0]);
  const double best = std::ranges::min(times);
  std::vector<std::size_t> places;
  std::vector<std::shared_ptr<void>> finalists;
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    if (times[i] > close * best) continue;
    places.push_back(i);
    finalists.push_back(graphs[i]);
  }
  if (finalists.size() < 2) return times;
  std::vector<double> medians;
  for (const Reals& own : race(finalists, 3 + 4 * effort)) medians.push_back(median_of_sorted(own));
  for (std::size_t i = 0; i < places.size(); ++i) times[places[i]] = best * medians[i] / std::ranges::min(medians);
  return times;
}

/// Launches overlap, so an event between two steps would add more time than many a step takes. A step's time is
/// instead what it adds to a graph of the steps before it.
std::vector<double> GpuExecutor::profile(const PlanHandle& plan, const Bindings& bindings) {
  const Device::Scope scope(*device_);
  time(plan, bindings);
  const Bound& bound = bind(plan, bindings);
  std::vector<double> times;
  if (bound.visits_host) {
    for (std::size_t i = 0; i < bound.tasks.size(); ++i)
      times.push_back(milliseconds([&] { run_step(bound, i, stream_.get()); }));
    return times;
  }
  constexpr std::size_t longest = 128;
  for (std::size_t first = 0; first < bound.tasks.size(); first += longest) {
    // A window starts with the last step of the one before.
    std::vector<Task> prefix;
    if (first > 0) prefix.push_back(bound.tasks[first - 1]);
    std::vector<std::shared_ptr<void>> graphs{recorder_.record_in_turn(prefix)};
    for (std::size_t i = first; i < std::min(first + longest, bound.tasks.size()); ++i) {
      prefix.push_back(bound.tasks[i]);
      graphs.push_back(recorder_.record_in_turn(prefix));
    }
    const std::vector<Reals> sums = race(graphs, 3);
    for (std::size_t i = 1; i < sums.size(); ++i) times.push_back(std::max(sums[i][0] - sums[i - 1][0], 0.0) / 1000);
  }
  // Partial runs read stale tensors, so a last whole one leaves the outputs right.
  status()[0] = 0;
  time(plan, bindings);
  return times;
}

void GpuExecutor::trace(const PlanHandle& plan, const Bindings& bindings, const StepObserver& observer) {
  const Device::Scope scope(*device_);
  wait();
  const Bound& bound = bind(plan, bindings);
  last_plan_ = plan;
  const Bases bases = bases_of(bound);
  const HostView host(*device_, *plan, bases);
  copy_in(bound, bindings, stream_.get());
  wait();
  for (std::size_t i = 0; i < plan->steps.size(); ++i) {
    const Step& step = plan->steps[i];
    const std::vector<Tensor> read = host.read_operands(step);
    for (const Operand& output : step.outputs) {
      const auto is_here = [&](const Operand& extra) {
        return address_of(*plan, extra, bases) == address_of(*plan, output, bases);
      };
      const double poison = is_float(output.layout.dtype) ? std::nan("") : 113;
      if (std::ranges::any_of(step.extras, is_here) || (updates_in_place(step) && is_here(step.inputs[0]))) continue;
      host.write(broadcast_view(scalar_tensor(output.layout.dtype, poison), output.shape()), output);
    }
    run_step(bound, i, stream_.get());
    synchronise();
    std::vector<Tensor> written;
    for (const Operand& output : step.outputs) written.push_back(host.read(output));
    observer(step, read, written);
  }
  copy_out(bound, bindings, stream_.get());
  wait();
}

const GpuExecutor::Bound& GpuExecutor::bind_for_tuning(const PlanHandle& plan) {
  const auto is_staged = [](void* address) { return address == nullptr; };
  const bool is_bound = !bound_.empty() && bound_.front().plan == plan && !bound_.front().given.empty() &&
                        std::ranges::all_of(bound_.front().given, is_staged);
  Bound& bound =
      is_bound ? bound_.front() : start(plan, std::vector<void*>(plan->inputs.size() + plan->outputs.size()));
  add_tasks(bound);
  if (holds_sample_ && is_bound) return bound;
  for (std::size_t i = 0; i < plan->inputs.size(); ++i) fill_with_sample(*device_, bound.ports[i], plan->inputs[i]);
  for (const Task& task : bound.tasks) launch(device_->properties(), task, stream_.get());
  holds_sample_ = true;
  return bound;
}

/// Each kernel is timed between the step's real neighbours, since how launches overlap, and what is left in the
/// cache, depend on them. Their share is the same for all.
std::vector<double> GpuExecutor::time_kernels(const PlanHandle& plan, std::size_t step,
                                              std::span<const std::shared_ptr<const Kernel>> kernels, int effort) {
  const Device::Scope scope(*device_);
  wait();
  for (const auto& kernel : kernels) reserve(tuning_scratch_, kernel->scratch_bytes());
  const Bound& bound = bind_for_tuning(plan);
  Addresses addresses;
  find_addresses(*plan, step, bases_of(bound), status(), addresses);
  addresses.scratch = tuning_scratch_.memory.get();

  const auto is_ours = [&](std::size_t index) {
    return index < bound.tasks.size() &&
           std::ranges::all_of(bound.tasks[index].launches, [](const Launch& what) { return what.module != nullptr; });
  };
  const auto graph_of = [&](const Kernel& kernel, int repeats) {
    std::vector<Task> tasks;
    for (const Task own{gpu_kernel(kernel).bind(addresses)}; repeats > 0; --repeats) {
      if (is_ours(step - 1)) tasks.push_back(bound.tasks[step - 1]);
      tasks.push_back(own);
      if (is_ours(step + 1)) tasks.push_back(bound.tasks[step + 1]);
    }
    return recorder_.record_in_turn(std::move(tasks));
  };
  constexpr double enough_microseconds = 100;
  const double once = race(std::array{graph_of(*kernels[0], 1)}, 1)[0][0];
  const int repeats = static_cast<int>(std::clamp(enough_microseconds / std::max(once, 1.0), 1.0, 8.0));
  std::vector<std::shared_ptr<void>> graphs;
  for (const auto& kernel : kernels) graphs.push_back(graph_of(*kernel, repeats));
  std::vector<double> times = race_with_playoff(graphs, effort);
  for (double& elapsed : times) elapsed /= repeats;
  status()[0] = 0;
  return times;
}

std::vector<double> GpuExecutor::time_plans(std::span<const PlanHandle> plans, int rounds) {
  const Device::Scope scope(*device_);
  wait();
  // Memory that grew later would move under the graphs.
  for (const PlanHandle& plan : plans) reserve(arena_, plan->arena_bytes);
  std::vector<std::shared_ptr<void>> graphs;
  for (const PlanHandle& plan : plans) {
    const Bound& bound = bind_for_tuning(plan);
    if (!bound.visits_host) graphs.push_back(recorder_.record(bound.tasks).executable);
  }
  std::vector<double> times;
  for (const Reals& own : race(graphs, rounds)) times.push_back(median_of_sorted(own));
  wait();
  status()[0] = 0;
  return times;
}

}  // namespace ferrule::cuda
