#include "engine/runner.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <memory_resource>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "graph/open_graph.hpp"
#include "plan/in_place.hpp"

namespace ferrule {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t most_spare_bytes = 1 << 20;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::uintptr_t address(const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); }

/// Whether kernels can use it as it is.
bool is_plain(const Tensor& tensor) { return tensor.is_dense() && address(tensor) % size_of(tensor.dtype()) == 0; }

/// An output and another tensor that share memory, by their numbers. The outputs come first, and then the inputs.
/// An output may start where an input does: those pairs are passed to `share`, which is given the input's index first.
template <class Share>
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Tensor> outputs,
                                                                std::span<const Tensor> inputs, const Share& share) {
  struct Range {
    Memory memory = Memory::host;
    std::uintptr_t first = 0;
    std::uintptr_t end = 0;
    std::size_t number = 0;
  };
  // With up to this many tensors it allocates nothing.
  alignas(Range) std::array<std::byte, 512 * sizeof(Range)> room;  // NOLINT(*-member-init)
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<Range> ranges(&memory);
  ranges.reserve(outputs.size() + inputs.size());
  for (std::size_t i = 0; i < outputs.size() + inputs.size(); ++i) {
    const Tensor& tensor = i < outputs.size() ? outputs[i] : inputs[i - outputs.size()];
    if (const std::size_t bytes = tensor.byte_count(); bytes > 0)
      ranges.push_back({tensor.memory(), address(tensor), address(tensor) + bytes, i});
  }
  std::ranges::sort(ranges, {}, [](const Range& range) { return std::pair(range.memory, range.first); });
  for (auto lower = ranges.begin(); lower != ranges.end(); ++lower) {
    for (auto upper = lower + 1; upper != ranges.end() && upper->memory == lower->memory && upper->first < lower->end;
         ++upper) {
      const auto [least, most] = std::minmax(lower->number, upper->number);
      if (least >= outputs.size()) continue;
      if (most < outputs.size()) return std::pair(most, least);
      if (lower->first != upper->first) return std::pair(least, most);
      share(most - outputs.size(), least);
    }
  }
  return std::nullopt;
}

/// A strided tensor on the device, and a host copy of all the memory that it spans.
struct Mirror {
  Tensor device_span;
  Tensor host_span;
  /// The tensor's elements within `host_span`.
  Tensor view;
};

Mirror mirror_of(Backend& backend, const Tensor& tensor) {
  std::int64_t before = 0;
  std::int64_t after = 0;
  for (int axis = 0; axis < tensor.shape().rank(); ++axis) {
    const std::int64_t reach = checked_product(tensor.shape()[axis] - 1, tensor.strides()[axis]);
    before = checked_sum(before, checked_product(std::min<std::int64_t>(reach, 0), -1));
    after = checked_sum(after, std::max<std::int64_t>(reach, 0));
  }
  Mirror mirror;
  mirror.device_span = strided_view(tensor, {checked_sum(checked_sum(before, after), 1)}, {1}, -before);
  mirror.host_span = uninitialised_tensor(mirror.device_span.type());
  backend.copy(mirror.device_span, mirror.host_span);
  mirror.view = strided_view(mirror.host_span, tensor.shape(), tensor.strides(), before);
  return mirror;
}

void check_output(const std::string& name, const Tensor& tensor, const TensorType& type) {
  if (tensor.type() != type) {
    fail(tensor.dtype() != type.dtype ? ErrorCode::invalid_type : ErrorCode::invalid_shape,
         join("output ", quote(name), " is ", type, " for these inputs, and its tensor is ", tensor.type()),
         "Engine::outputs(shapes) gives the types to allocate; where they depend on data, use run or launch");
  }
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    if (tensor.strides()[axis] != 0 || type.shape[axis] <= 1 || tensor.count() == 0) continue;
    fail(ErrorCode::invalid_argument, join("output ", quote(name), " has a stride of 0 on axis ", axis),
         "give each element memory of its own");
  }
}

const Tensor* find_output(const Tensors& outputs, std::span<const Port> ports, std::size_t index) {
  auto found = outputs.find(ports[index].name);
  if (found == outputs.end() && ports.size() == 1) found = outputs.find("");
  return found != outputs.end() && found->second ? &found->second : nullptr;
}

void check_output_names(const Tensors& outputs, std::span<const Port> ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  for (const auto& [name, tensor] : outputs) {
    if (name.empty() && ports.size() == 1) continue;
    if (std::ranges::find(names, name) == names.end()) refuse_name("output", name, names);
  }
}

}  // namespace

void copy_tensor(Backend& backend, const Tensor& source, const Tensor& target) {
  if (source.count() == 0) return;
  if (source.memory() == Memory::host && target.memory() == Memory::host) return copy_elements(source, target);
  if (source.is_dense() && target.is_dense()) return backend.copy(source, target);
  const Tensor from = source.memory() == Memory::host ? source : mirror_of(backend, source).view;
  if (target.memory() == Memory::host) return copy_elements(from, target);
  if (target.is_dense()) return backend.copy(from.as(from.dtype()), target);
  const Mirror mirror = mirror_of(backend, target);
  copy_elements(from, mirror.view);
  backend.copy(mirror.host_span, mirror.device_span);
}

void Runner::enqueue(const Tensors& inputs, const Tensors& outputs, std::optional<Stream> stream) {
  const RunOptions options{.stream = stream};
  Level& level = reach_last_stage(inputs, options);
  const bool has_stand_ins = bind_outputs(outputs, *level.stage->plan, stream);
  execute(level, {inputs_, outputs_}, options);
  if (has_stand_ins) {
    level.executor->synchronise();
    deliver_outputs(outputs);
  }
  if (has_stand_ins || !is_asynchronous()) release();
}

Tensors Runner::run(const Tensors& inputs, const RunOptions& options) {
  Level& level = reach_last_stage(inputs, options);
  outputs_.clear();
  for (const TensorType& type : level.stage->plan->outputs) outputs_.push_back(allocate(type, options.memory));
  execute(level, {inputs_, outputs_}, options);
  Tensors results;
  const std::vector<Port>& ports = runtime_->blueprint().graph.outputs();
  for (std::size_t i = 0; i < ports.size(); ++i) results.emplace(ports[i].name, outputs_[i]);
  if (options.memory == Memory::host) synchronise();
  return results;
}

std::span<const TensorType> Runner::prepare(std::span<const Tensor> inputs, std::optional<Stream> stream) {
  runtime_->blueprint().rules.check_given(inputs);
  inputs_.assign(inputs.begin(), inputs.end());
  prepared_ = &reach_last_stage({.stream = stream});
  return prepared_->stage->plan->outputs;
}

void Runner::complete(std::span<const Tensor> outputs, std::optional<Stream> stream) {
  execute(*prepared_, {inputs_, outputs}, {.stream = stream});
  if (!is_asynchronous()) release();
}

double Runner::time(const Tensors& inputs, const Tensors& outputs) {
  const Clock::time_point start = Clock::now();
  Level& level = reach_last_stage(inputs, {});
  // Earlier stages alternate with the host, so only the host's clock covers them.
  const double earlier = &level == &levels_.front() ? 0 : milliseconds_since(start);
  const bool has_stand_ins = bind_outputs(outputs, *level.stage->plan, std::nullopt);
  const double last = level.executor->time(level.stage->plan, {inputs_, outputs_});
  if (has_stand_ins) deliver_outputs(outputs);
  release();
  return earlier + last;
}

void Runner::synchronise() {
  if (running_ != nullptr) std::exchange(running_, nullptr)->synchronise();
  release();
}

std::int64_t Runner::memory_bytes() const {
  std::int64_t bytes = 0;
  for (const Runner* runner = this; runner != nullptr; runner = runner->inner_.get()) {
    for (const Level& level : runner->levels_)
      bytes += level.executor->memory_bytes() + (level.results ? level.results->count() : 0);
  }
  return bytes;
}

void Runner::release() {
  inputs_.clear();
  outputs_.clear();
}

Runner::Level& Runner::reach_last_stage(const Tensors& inputs, const RunOptions& options) {
  runtime_->blueprint().rules.arrange(inputs, inputs_);
  return reach_last_stage(options);
}

Runner::Level& Runner::reach_last_stage(const RunOptions& options) {
  const InputRules& rules = runtime_->blueprint().rules;
  inputs_.resize(rules.inputs.size());
  if (rules.has_random_state() && !inputs_.back()) inputs_.back() = runtime_->random().advance(random_state_);
  for (std::size_t i = 0; i < inputs_.size(); ++i) check_memory("input", rules.inputs[i].name, inputs_[i]);
  return reach_last_stage(nullptr, options);
}

Runner::Level& Runner::reach_last_stage(const OpenStage* start, const RunOptions& options) {
  Level* level = &enter(0, start, options.stream);
  for (std::size_t depth = 1; level->stage->next() != nullptr; ++depth) {
    run_inner_stage(*level, options);
    level = &enter(depth, level->stage->open.get(), options.stream);
  }
  return *level;
}

Runner::Level& Runner::enter(std::size_t depth, const OpenStage* previous, std::optional<Stream> stream) {
  if (depth == levels_.size()) levels_.push_back({.executor = runtime_->backend().make_executor()});
  const bool is_first = previous == nullptr || !previous->next;
  const StageRequest request{previous, inputs_, is_first ? &runtime_->deciding() : &previous->next->deciding};
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (request.folds(i) || !is_plain(inputs_[i])) inputs_[i] = on_host(inputs_[i], stream);
  }
  request.write_key(key_);
  Level& level = levels_[depth];
  if (key_ != level.key) {
    StageHandle stage = runtime_->stage(request, key_);
    // Copying the key may fail, and it must never be left with another's stage.
    level.key = key_;
    level.stage = std::move(stage);
  }
  return level;
}

void Runner::run_inner_stage(Level& level, const RunOptions& options) {
  const Graph& graph = level.stage->open->graph;
  const Continuation& next = *level.stage->next();
  std::map<ValueId, Tensor> values;
  for (std::size_t i = 0; i < inputs_.size(); ++i) values[graph.inputs()[i].value] = inputs_[i];
  for (const ValueId value : next.size_values)
    values[value] = value_of(graph.type(value), graph.producer_as<SizeValue>(value)->elements, level.stage->sizes);
  if (level.stage->plan) {
    std::vector<Tensor> reads;
    // The last run may still be reading what this stage left it.
    if (running_ != nullptr) running_->synchronise();
    for (const ValueId value : next.plan_inputs) reads.push_back(values.at(value));
    const std::vector<Tensor> writes = results_for(level);
    for (std::size_t i = 0; i < writes.size(); ++i) values[next.plan_outputs[i]] = writes[i];
    execute(level, {reads, writes}, options);
    level.executor->synchronise();
  }
  for (const NodeId id : next.host_nodes) {
    const Node& node = graph[id];
    const Clock::time_point start = Clock::now();
    const auto found = next.bodies.find(id);
    const std::span<const Body> bodies = found != next.bodies.end() ? found->second : std::span<const Body>();
    const auto results =
        at_place([&] { return node.place(); }, [&] { return run_host_node(graph, node, bodies, values, options); });
    FERRULE_ASSERT(results.size() == node.outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
    if (options.watcher != nullptr) options.watcher->host_node(node, results, milliseconds_since(start));
  }
  inputs_.clear();
  for (const ValueId value : next.rest_inputs) inputs_.push_back(values.at(value));
}

std::vector<Tensor> Runner::results_for(Level& level) const {
  const Types& types = level.stage->plan->outputs;
  const auto is_on_host = [&](std::size_t i) { return level.stage->next()->is_for_host[i] || !is_asynchronous(); };
  Integers starts{0};
  for (std::size_t i = 0; i < types.size(); ++i) {
    const auto bytes = checked_product(types[i].shape.count(), static_cast<std::int64_t>(size_of(types[i].dtype)));
    // With up to as much again to spare, a count that creeps seldom moves the others.
    const auto room = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::min(bytes, most_spare_bytes) + 255));
    starts.push_back(checked_sum(starts.back(), is_on_host(i) ? 0 : round_up(bytes, std::min(room, most_spare_bytes))));
  }
  if (starts.back() > (level.results ? level.results->count() : 0)) {
    const std::int64_t spare =
        std::clamp(starts.back(), most_spare_bytes, std::max(level.stage->plan->spare_bytes, most_spare_bytes));
    level.results = std::make_shared<Tensor>(runtime_->backend().allocate({DType::u8, {starts.back() + spare}}));
  }
  std::vector<Tensor> results;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (is_on_host(i) || !level.results) {
      results.push_back(uninitialised_tensor(types[i]));
    } else {
      results.push_back(Tensor::wrap(static_cast<std::byte*>(level.results->data()) + starts[i], types[i],
                                     {.memory = level.results->memory(), .owner = level.results}));
    }
  }
  return results;
}

void Runner::execute(Level& level, const Bindings& bindings, const RunOptions& options) {
  running_ = level.executor.get();
  running_->enqueue(level.stage->plan, bindings, options.stream);
  if (options.watcher == nullptr) return;
  running_->synchronise();
  options.watcher->plan(*running_, level.stage->plan, bindings);
}

bool Runner::bind_outputs(const Tensors& outputs, const Plan& plan, std::optional<Stream> stream) {
  const std::vector<Port>& ports = runtime_->blueprint().graph.outputs();
  if (outputs.size() != ports.size()) check_output_names(outputs, ports);
  outputs_.resize(ports.size());
  bool has_stand_ins = false;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Tensor* tensor = find_output(outputs, ports, i);
    if (tensor == nullptr) {
      check_output_names(outputs, ports);
      fail(ErrorCode::invalid_argument, join("output ", quote(ports[i].name), " has no tensor"),
           join("give it a ", plan.outputs[i], " tensor"));
    }
    check_output(ports[i].name, *tensor, plan.outputs[i]);
    check_memory("output", ports[i].name, *tensor);
    const bool needs_stand_in = !is_plain(*tensor);
    outputs_[i] = needs_stand_in ? uninitialised_tensor(tensor->type()) : *tensor;
    has_stand_ins = has_stand_ins || needs_stand_in;
  }
  check_overlap(plan, stream);
  return has_stand_ins;
}

void Runner::deliver_outputs(const Tensors& outputs) const {
  const std::vector<Port>& ports = runtime_->blueprint().graph.outputs();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Tensor& target = *find_output(outputs, ports, i);
    if (!is_plain(target)) copy_tensor(runtime_->backend(), outputs_[i], target);
  }
}

void Runner::check_overlap(const Plan& plan, std::optional<Stream> stream) {
  if (std::exchange(sharing_lineage_, plan.lineage) != plan.lineage) may_share_.clear();
  const auto found = find_overlap(outputs_, inputs_, [&](std::size_t input, std::size_t output) {
    const std::tuple key(input, output, inputs_[input].type() == outputs_[output].type());
    auto known = may_share_.find(key);
    if (known == may_share_.end()) known = may_share_.emplace(key, may_share_memory(plan, input, output)).first;
    if (!known->second) inputs_[input] = host_copy(on_host(inputs_[input], stream));
  });
  if (!found) return;
  const auto [output, other] = *found;
  const std::vector<Port>& ports = runtime_->blueprint().graph.outputs();
  fail(ErrorCode::invalid_argument,
       join("output ", quote(ports[output].name), " overlaps ",
            other < ports.size() ? join("output ", quote(ports[other].name))
                                 : join("a ", inputs_[other - ports.size()].type(), " input"),
            " in memory"),
       "give each output memory of its own, or the very tensor of the input that it replaces");
}

void Runner::check_memory(std::string_view role, const std::string& name, const Tensor& tensor) const {
  if (tensor.memory() == Memory::host || tensor.memory() == runtime_->backend().traits().memory) return;
  fail(ErrorCode::invalid_argument, join(role, " ", quote(name), " is in GPU memory, and the engine runs on the CPU"),
       "pass a host tensor, or load the engine with the device cuda");
}

Tensor Runner::on_host(const Tensor& tensor, std::optional<Stream> stream) {
  if (tensor.memory() == Memory::host && is_plain(tensor)) return tensor;
  if (tensor.memory() != Memory::host) wait_for(stream);
  Tensor copy = uninitialised_tensor(tensor.type());
  copy_tensor(runtime_->backend(), tensor, copy);
  return copy;
}

void Runner::wait_for(std::optional<Stream> stream) {
  if (running_ != nullptr) running_->synchronise();
  if (!stream) return;
  // A run whose output is on the host has finished on return, and so has all that preceded it on its stream.
  const std::array<Tensor, 2> bytes = {Tensor(DType::u8, {1}), Tensor(DType::u8, {1})};
  if (!fence_) {
    Graph copy;
    copy.add_output("out", copy.add_input("in", bytes[0].type()));
    fence_ = make_plan(std::move(copy), runtime_->backend(), Precision::fp32, {});
  }
  levels_.front().executor->enqueue(fence_, {{&bytes[0], 1}, {&bytes[1], 1}}, stream);
}

Tensor Runner::allocate(const TensorType& type, Memory memory) const {
  return memory == Memory::host ? uninitialised_tensor(type) : runtime_->backend().allocate(type);
}

}  // namespace ferrule
