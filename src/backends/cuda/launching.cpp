#include "backends/cuda/launching.hpp"

#include <algorithm>
#include <ranges>

#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t lane_count = 12;

void allow_shared_memory(Module& module, unsigned bytes) {
  if (bytes <= module.shared_bytes) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (bytes <= module.shared_bytes) return;
  if (bytes > 16 << 10) {
    check(driver().set_function_attribute(module.function, cu::func_attribute_max_dynamic_shared_size_bytes,
                                          static_cast<int>(bytes)),
          "give a kernel its shared memory");
  }
  module.shared_bytes = bytes;
}

void launch_one(const Properties& properties, const Launch& what, Handle stream) {
  if (what.on_stream) return what.on_stream(stream);
  const Driver& calls = driver();
  FERRULE_ASSERT(what.module->function != nullptr);
  allow_shared_memory(*what.module, what.shared_bytes);
  std::array<void*, 32> arguments{};
  FERRULE_ASSERT(what.arguments.size() <= arguments.size());
  for (std::size_t i = 0; i < what.arguments.size(); ++i) arguments[i] = const_cast<char*>(what.arguments[i].data());
  const auto& [grid, block] = std::pair(what.grid, what.block);
  Result result = 0;
  // Graphs keep the overlap of dependent launches from CUDA 12.3 on.
  if (properties.architecture >= 90 && properties.cuda_version >= 12030) {
    LaunchAttribute overlap{.id = cu::launch_attribute_programmatic_stream_serialization, .value = {1}};
    const LaunchConfig config{grid, block, what.shared_bytes, stream, &overlap, 1};
    result = calls.launch_with_attributes(&config, what.module->function, arguments.data(), nullptr);
  } else {
    result = calls.launch(what.module->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                          what.shared_bytes, stream, arguments.data(), nullptr);
  }
  if (result != 0)
    at_place([&] { return join("in ", what.module->source.file); }, [&] { check(result, "launch a kernel"); });
}

}  // namespace

std::shared_ptr<const Kernel> make_kernel(std::vector<ModuleHandle> modules, Binder bind, std::int64_t scratch_bytes) {
  return std::make_shared<GpuKernel>(std::move(modules), std::move(bind), scratch_bytes);
}

Addresses addresses_of(const Plan& plan, std::size_t step, const Bases& bases, std::int64_t* status) {
  const auto of = [&](const std::vector<Operand>& operands) {
    std::vector<void*> addresses;
    for (const Operand& operand : operands) addresses.push_back(address_of(plan, operand, bases));
    return addresses;
  };
  const Step& found = plan.steps[step];
  return {of(found.inputs),
          of(found.extras),
          of(found.outputs),
          address_of(plan, found.scratch, bases),
          {status, static_cast<std::int64_t>(step)}};
}

void chain_prefetches(std::span<Task> tasks) {
  constexpr std::int64_t most_bytes = std::int64_t{12} << 20;
  Span next;
  for (Task& task : std::views::reverse(tasks)) {
    for (Launch& what : std::views::reverse(task.launches)) {
      if (what.prefetches) what.arguments.back().assign(reinterpret_cast<const char*>(&next), sizeof next);
      if (what.weights.bytes > 0) next = {what.weights.data, std::min(what.weights.bytes, most_bytes)};
    }
  }
}

void launch(const Properties& properties, const Task& task, Handle stream) {
  for (const Launch& what : task.launches) launch_one(properties, what, stream);
}

/// A task continues the lane of one that it follows, where it can, since launches overlap best along a lane.
void Recorder::enqueue(std::span<const Task> tasks) {
  const Driver& calls = driver();
  const auto wait = [&](std::size_t lane, std::size_t event) {
    check(calls.stream_waits(lanes_[lane].get(), events_[event].get(), 0), "order a graph");
  };
  const auto mark = [&](std::size_t lane, std::size_t event) {
    check(calls.record_event(events_[event].get(), lanes_[lane].get()), "order a graph");
  };
  const std::size_t start = tasks.size();
  mark(0, start);
  std::vector<int> tails(lane_count, -1);
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    const std::vector<int>& after = tasks[index].after;
    auto tail = std::ranges::find_first_of(tails, after);
    if (tail == tails.end()) tail = std::ranges::min_element(tails);
    const auto lane = static_cast<std::size_t>(tail - tails.begin());
    if (*tail < 0 && lane != 0) wait(lane, start);
    for (const int earlier : after) {
      if (earlier != *tail) wait(lane, static_cast<std::size_t>(earlier));
    }
    launch(device_->properties(), tasks[index], lanes_[lane].get());
    mark(lane, index);
    *tail = static_cast<int>(index);
  }
  for (std::size_t lane = 1; lane < lane_count; ++lane) {
    if (tails[lane] >= 0) wait(0, static_cast<std::size_t>(tails[lane]));
  }
}

std::shared_ptr<void> Recorder::record(std::span<const Task> tasks) {
  const Driver& calls = driver();
  while (lanes_.size() < lane_count) lanes_.push_back(device_->make_stream(false));
  while (events_.size() <= tasks.size()) events_.push_back(device_->make_event(false));
  check(calls.begin_capture(lanes_[0].get(), cu::stream_capture_mode_relaxed), "start a graph");
  Handle graph = nullptr;
  try {
    enqueue(tasks);
  } catch (...) {
    if (calls.end_capture(lanes_[0].get(), &graph) == 0) calls.destroy_graph(graph);
    throw;
  }
  check(calls.end_capture(lanes_[0].get(), &graph), "finish a graph");
  Handle executable = nullptr;
  const Result result = calls.instantiate_graph != nullptr
                            ? calls.instantiate_graph(&executable, graph, 0)
                            : calls.instantiate_old_graph(&executable, graph, nullptr, nullptr, 0);
  calls.destroy_graph(graph);
  check(result, "instantiate a graph");
  return device_->own(executable, calls.destroy_executable);
}

std::shared_ptr<void> Recorder::record_in_turn(std::vector<Task> tasks) {
  for (int index = 0; index < std::ssize(tasks); ++index) tasks[index].after.assign(index > 0 ? 1 : 0, index - 1);
  return record(tasks);
}

}  // namespace ferrule::cuda
