#include "backends/cuda/launching.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/fail.hpp"
#include "base/hash.hpp"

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

/// The last parameter of a launch that prefetches.
char* prefetched(Launch& what) { return what.arguments.at(what.arguments.end() - sizeof(Span)); }

/// The node of the last launch on a stream that is capturing. Null if the driver cannot tell, or could not update it.
Handle last_node(Handle stream) {
  const Driver& calls = driver();
  if (calls.cuda_version < 11030 || calls.capture_info == nullptr || calls.update_kernel_node == nullptr)
    return nullptr;
  int status = 0;
  std::uint64_t id = 0;
  Handle graph = nullptr;
  const Handle* nodes = nullptr;
  std::size_t count = 0;
  return calls.capture_info(stream, &status, &id, &graph, &nodes, &count) == 0 && count == 1 ? nodes[0] : nullptr;
}

void launch_one(const Properties& properties, const Launch& what, Handle stream) {
  if (what.on_stream) return what.on_stream(stream);
  const Driver& calls = driver();
  FERRULE_ASSERT(what.module->function != nullptr);
  allow_shared_memory(*what.module, what.shared_bytes);
  std::array arguments = what.arguments.pointers();
  const auto& [grid, block] = std::pair(what.grid, what.block);
  Result result = 0;
  if (properties.overlaps_launches) {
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

void Parameters::push_back(std::string_view bytes) {
  FERRULE_ASSERT(count_ < most && bytes_.size() <= UINT16_MAX);
  if (count_ == 0) bytes_.reserve(704);
  starts_[count_++] = static_cast<std::uint16_t>(bytes_.size());
  bytes_ += bytes;
}

std::array<void*, Parameters::most> Parameters::pointers() const {
  std::array<void*, most> all{};
  for (std::size_t i = 0; i < count_; ++i) all[i] = const_cast<char*>(bytes_.data() + starts_[i]);
  return all;
}

std::shared_ptr<const Kernel> make_kernel(KernelCode code, Packings packings) {
  const auto shared = std::make_shared<const KernelCode>(std::move(code));
  return std::make_shared<GpuKernel>(shared, std::shared_ptr<const Binder>(shared, &shared->bind), std::move(packings));
}

bool GpuKernel::is_ready() const {
  return std::ranges::all_of(modules(), [](const ModuleHandle& module) { return module->function != nullptr; });
}

std::uint64_t GpuKernel::code() const {
  std::uint64_t hash = 0;
  for (const ModuleHandle& module : modules())
    hash = hash_combine(hash, reinterpret_cast<std::uintptr_t>(module.get()));
  return hash;
}

std::shared_ptr<const Kernel> GpuKernel::resized(const Step& step) const {
  if (code_->remake) return code_->remake(step);
  Binder bind = code_->resize ? code_->resize(step) : nullptr;
  if (!bind) return nullptr;
  return std::make_shared<GpuKernel>(code_, std::make_shared<const Binder>(std::move(bind)), packings_);
}

std::shared_ptr<const Kernel> GpuKernel::with_weights(const Kernel& own, const Kernel& other) const {
  const GpuKernel& before = gpu_kernel(own);
  const GpuKernel& twin = gpu_kernel(other);
  if (before.packings_ != packings_ || before.modules() != twin.modules()) return nullptr;
  return std::make_shared<GpuKernel>(code_, bind_, twin.packings_);
}

void find_addresses(const Plan& plan, std::size_t step, const Bases& bases, std::int64_t* status,
                    Addresses& addresses) {
  const auto find = [&](const std::vector<Operand>& operands, std::vector<void*>& found) {
    found.clear();
    for (const Operand& operand : operands) found.push_back(address_of(plan, operand, bases));
  };
  const Step& what = plan.steps[step];
  find(what.inputs, addresses.inputs);
  find(what.extras, addresses.extras);
  find(what.outputs, addresses.outputs);
  addresses.scratch = address_of(plan, what.scratch, bases);
  addresses.status = {status, static_cast<std::int64_t>(step)};
}

Span Task::weights() const {
  constexpr std::int64_t most_bytes = std::int64_t{12} << 20;
  const auto found = std::ranges::find_if(launches, [](const Launch& what) { return what.weights.bytes > 0; });
  return found != launches.end() ? Span{found->weights.data, std::min(found->weights.bytes, most_bytes)} : Span{};
}

bool Task::is_foreign() const {
  return std::ranges::any_of(launches, [](const Launch& what) { return !what.module; });
}

void chain_prefetches(std::span<Task> tasks, Span next) {
  for (Task& task : std::views::reverse(tasks)) {
    for (Launch& what : task.launches) {
      if (!what.prefetches || std::string_view(prefetched(what), sizeof next) == bytes_of(next)) continue;
      std::memcpy(prefetched(what), &next, sizeof next);
      task.is_recorded = false;
    }
    if (const Span own = task.weights(); own.bytes > 0) next = own;
  }
}

bool can_replace(const Task& task, const Task& old) {
  return std::ranges::equal(task.launches, old.launches, {}, &Launch::module, &Launch::module);
}

void replace(Task& old, Task task) {
  for (std::size_t i = 0; i < task.launches.size(); ++i) {
    if (task.launches[i].prefetches)
      std::memcpy(prefetched(task.launches[i]), prefetched(old.launches[i]), sizeof(Span));
  }
  old.launches = std::move(task.launches);
}

bool Recording::suits(std::span<const Task> tasks) const {
  auto next = modules.begin();
  return std::ranges::equal(nodes, tasks, [&](const std::vector<Handle>& own, const Task& task) {
    return own.size() == task.launches.size() &&
           std::ranges::all_of(task.launches, [&](const Launch& what) { return what.module == *next++; });
  });
}

void Recording::update(std::size_t index, const Task& task) const {
  for (std::size_t i = 0; i < task.launches.size(); ++i) {
    const Launch& what = task.launches[i];
    allow_shared_memory(*what.module, what.shared_bytes);
    std::array arguments = what.arguments.pointers();
    const KernelNode node{what.module->function, what.grid, what.block, what.shared_bytes, arguments.data()};
    check(driver().update_kernel_node(executable.get(), nodes[index][i], &node), "update a graph");
  }
}

void launch(const Properties& properties, const Task& task, Handle stream) {
  for (const Launch& what : task.launches) launch_one(properties, what, stream);
}

/// A task continues the lane of one that it follows, where it can, since launches overlap best along a lane.
std::vector<std::vector<Handle>> Recorder::enqueue(std::span<const Task> tasks, int first) {
  const Driver& calls = driver();
  const auto wait = [&](std::size_t lane, std::size_t event) {
    check(calls.stream_waits(lanes_[lane].get(), events_[event].get(), 0), "order a graph");
  };
  const auto mark = [&](std::size_t lane, std::size_t event) {
    check(calls.record_event(events_[event].get(), lanes_[lane].get()), "order a graph");
  };
  const std::size_t start = tasks.size();
  mark(0, start);
  std::vector<std::vector<Handle>> nodes(tasks.size());
  bool knows_nodes = true;
  std::vector<int> tails(lane_count, -1);
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    std::vector<int> after;
    for (const int earlier : tasks[index].after) {
      if (earlier >= first) after.push_back(earlier - first);
    }
    auto tail = std::ranges::find_first_of(tails, after);
    if (tail == tails.end()) tail = std::ranges::min_element(tails);
    const auto lane = static_cast<std::size_t>(tail - tails.begin());
    if (*tail < 0 && lane != 0) wait(lane, start);
    for (const int earlier : after) {
      if (earlier != *tail) wait(lane, static_cast<std::size_t>(earlier));
    }
    for (const Launch& what : tasks[index].launches) {
      launch_one(device_->properties(), what, lanes_[lane].get());
      knows_nodes = knows_nodes && nodes[index].emplace_back(last_node(lanes_[lane].get())) != nullptr;
    }
    mark(lane, index);
    *tail = static_cast<int>(index);
  }
  for (std::size_t lane = 1; lane < lane_count; ++lane) {
    if (tails[lane] >= 0) wait(0, static_cast<std::size_t>(tails[lane]));
  }
  if (!knows_nodes) nodes.clear();
  return nodes;
}

Recording Recorder::record(std::span<const Task> tasks, int first) {
  const Driver& calls = driver();
  while (lanes_.size() < lane_count) lanes_.push_back(device_->make_stream(false));
  while (events_.size() <= tasks.size()) events_.push_back(device_->make_event(false));
  check(calls.begin_capture(lanes_[0].get(), cu::stream_capture_mode_relaxed), "start a graph");
  Handle graph = nullptr;
  Recording recording;
  try {
    recording.nodes = enqueue(tasks, first);
  } catch (...) {
    if (calls.end_capture(lanes_[0].get(), &graph) == 0) calls.destroy_graph(graph);
    throw;
  }
  check(calls.end_capture(lanes_[0].get(), &graph), "finish a graph");
  for (const Task& task : tasks) {
    for (const Launch& what : task.launches) recording.modules.push_back(what.module);
  }
  recording.graph = device_->own(graph, calls.destroy_graph);
  Handle executable = nullptr;
  const Result result = calls.instantiate_graph != nullptr
                            ? calls.instantiate_graph(&executable, graph, 0)
                            : calls.instantiate_old_graph(&executable, graph, nullptr, nullptr, 0);
  check(result, "instantiate a graph");
  recording.executable = device_->own(executable, calls.destroy_executable);
  return recording;
}

std::shared_ptr<void> Recorder::record_in_turn(std::vector<Task> tasks) {
  for (int index = 0; index < std::ssize(tasks); ++index) tasks[index].after.assign(index > 0 ? 1 : 0, index - 1);
  return record(tasks).executable;
}

}  // namespace ferrule::cuda
