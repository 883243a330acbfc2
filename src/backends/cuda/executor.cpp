#include "backends/cuda/executor.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/host_view.hpp"
#include "backends/cuda/runtime/pointer_check.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t most_bound = 16;
constexpr std::size_t status_words = 3;

/// The room that a port takes in the staging memory.
std::int64_t staged_bytes(const Plan& plan, std::size_t port) {
  const TensorType& type = port < plan.inputs.size() ? plan.inputs[port] : plan.outputs[port - plan.inputs.size()];
  return round_up(type.shape.count() * static_cast<std::int64_t>(size_of(type.dtype)) + 1, 256);
}

const Tensor& port(const Bindings& bindings, std::size_t index) {
  return index < bindings.inputs.size() ? bindings.inputs[index] : bindings.outputs[index - bindings.inputs.size()];
}

/// Kernels move 16 bytes at a time, so any other tensor goes through a copy.
void* usable_address(const Tensor& tensor) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data()) % 16 == 0;
  return tensor.memory() == Memory::cuda && aligned ? tensor.data() : nullptr;
}

}  // namespace

GpuExecutor::GpuExecutor(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      recorder_(device_),
      courier_(device_),
      stream_(device_->make_stream(true)),
      status_(device_->allocate_pinned(status_words * sizeof(std::int64_t))),
      started_(device_->make_event(true)),
      ended_(device_->make_event(true)),
      finished_(device_->make_event(false)) {
  std::fill_n(status(), status_words, 0);
}

GpuExecutor::~GpuExecutor() {
  try {
    const Device::Scope scope(*device_);
    wait();
  } catch (...) {  // NOLINT(bugprone-empty-catch): nothing runs on a device that has failed
  }
  release_for_dead_graphs();
}

void GpuExecutor::reserve(Block& block, std::int64_t bytes) {
  if (bytes <= block.bytes) return;
  wait();
  bound_.clear();
  holds_sample_ = false;
  block = {};
  block = {device_->allocate(static_cast<std::size_t>(bytes)), bytes};
}

Bases GpuExecutor::bases_of(const Bound& bound) {
  const std::span<void* const> ports = bound.ports;
  return {bound.arena, ports.first(bound.plan->inputs.size()), ports.subspan(bound.plan->inputs.size())};
}

GpuExecutor::Bound& GpuExecutor::bind(const PlanHandle& plan, const Bindings& bindings) {
  const std::size_t count = bindings.inputs.size() + bindings.outputs.size();
  const auto found = std::ranges::find_if(bound_, [&](const Bound& bound) {
    bool same = bound.plan == plan;
    for (std::size_t i = 0; same && i < count; ++i) same = bound.given[i] == usable_address(port(bindings, i));
    return same;
  });
  if (found != bound_.end()) {
    bound_.splice(bound_.begin(), bound_, found);
    return *found;
  }
  return bind_anew(plan, checked_addresses(bindings));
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
                                           void* staging) const {
  Bound bound{.plan = plan, .given = given, .ports = std::move(given), .arena = arena};
  for (std::size_t i = 0; i < bound.ports.size(); ++i) {
    if (bound.ports[i] == nullptr)
      bound.ports[i] = std::exchange(staging, static_cast<char*>(staging) + staged_bytes(*plan, i));
  }
  for (std::size_t i = 0; i < plan->steps.size(); ++i) {
    const Step& step = plan->steps[i];
    bound.tasks.push_back(
        {gpu_kernel(*step.kernel).bind(addresses_of(*plan, i, bases_of(bound), status())), step.after});
    const bool is_foreign =
        std::ranges::any_of(bound.tasks.back().launches, [](const Launch& what) { return !what.module; });
    bound.visits_host = bound.visits_host || step.kernel->is_reference() || is_foreign;
  }
  chain_prefetches(bound.tasks);
  return bound;
}

GpuExecutor::Bound& GpuExecutor::bind_anew(const PlanHandle& plan, std::vector<void*> given) {
  reserve(arena_, plan->arena_bytes);
  reserve(staging_, staging_bytes(*plan, given));
  Bound bound = make_bound(plan, std::move(given), arena_.memory.get(), staging_.memory.get());
  if (bound_.size() == most_bound) {
    // The last reference to a plan frees its weights, which a run may still be reading.
    if (bound_.back().plan.use_count() == 1) wait();
    bound_.pop_back();
  }
  return bound_.emplace_front(std::move(bound));
}

void GpuExecutor::copy_in(const Bound& bound, const Bindings& bindings, Handle stream) {
  for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
    const Tensor& input = bindings.inputs[i];
    if (bound.given[i] != nullptr || input.count() == 0) continue;
    if (input.memory() == Memory::host) {
      courier_.send(input, bound.ports[i], stream);
    } else {
      check(driver().copy(bound.ports[i], input.data(), input.byte_count(), stream), "copy an input");
    }
  }
}

bool GpuExecutor::copy_out(const Bound& bound, const Bindings& bindings, Handle stream) {
  bool on_host = false;
  for (std::size_t i = bindings.inputs.size(); i < bound.ports.size(); ++i) {
    const Tensor& output = port(bindings, i);
    on_host = on_host || output.memory() == Memory::host;
    if (bound.given[i] != nullptr || output.count() == 0) continue;
    if (output.memory() == Memory::host) {
      courier_.fetch(bound.ports[i], output, stream);
    } else {
      check(driver().copy(output.data(), bound.ports[i], output.byte_count(), stream), "copy an output");
    }
  }
  return on_host;
}

void GpuExecutor::run_step(const Bound& bound, std::size_t step, Handle stream) {
  const Step& what = bound.plan->steps[step];
  if (!what.kernel->is_reference()) {
    return at_place([&] { return Node{.op = what.op, .origin = what.origin}.place(); },
                    [&] { launch(device_->properties(), bound.tasks[step], stream); });
  }
  check(driver().wait_for_stream(stream), "finish the run");
  const HostView host(*device_, *bound.plan, bases_of(bound));
  const std::vector<Tensor> results = evaluate_step(what, host.read_operands(what));
  for (std::size_t i = 0; i < results.size(); ++i) host.write(results[i], what.outputs[i]);
}

/// A graph costs as much to make as many runs save, so it is made when the same addresses come a second time.
void GpuExecutor::run(Bound& bound, Handle stream) {
  if (bound.has_run && !bound.graph && !bound.visits_host && bound.tasks.size() > 1)
    bound.graph = recorder_.record(bound.tasks);
  bound.has_run = true;
  if (bound.graph) return check(driver().launch_graph(bound.graph.get(), stream), "launch a graph");
  for (std::size_t step = 0; step < bound.tasks.size(); ++step) run_step(bound, step, stream);
}

/// Runs share the arena. Equal handles prove nothing: cudaStreamPerThread is another stream on each thread, and a new
/// stream may get the handle of one that was destroyed with work left.
void GpuExecutor::follow_last_run(std::optional<Stream> stream) {
  if (!is_on_callers_stream_) {
    if (!stream) return;
    check(driver().record_event(finished_.get(), stream_.get()), "order two runs");
  }
  check(driver().stream_waits(stream.value_or(stream_.get()), finished_.get(), 0), "order two runs");
  is_on_callers_stream_ = stream.has_value();
}

void GpuExecutor::enqueue(const PlanHandle& plan, const Bindings& bindings, std::optional<Stream> stream) {
  const Device::Scope scope(*device_);
  if (const std::optional<Capture> capture = stream ? capture_of(*stream) : std::nullopt)
    return add_to_capture(plan, bindings, *capture, *stream);
  release_for_dead_graphs();
  Handle target = stream.value_or(stream_.get());
  Bound& bound = bind(plan, bindings);
  holds_sample_ = false;
  follow_last_run(stream);
  last_plan_ = plan;
  bool must_wait = false;
  try {
    copy_in(bound, bindings, target);
    run(bound, target);
    must_wait = copy_out(bound, bindings, target);
  } catch (...) {
    // The part that has started uses the arena too.
    if (stream) driver().record_event(finished_.get(), target);
    throw;
  }
  if (stream) check(driver().record_event(finished_.get(), target), "use the caller's stream");
  if (must_wait) synchronise();
}

void GpuExecutor::wait() {
  check(is_on_callers_stream_ ? driver().wait_for_event(finished_.get()) : driver().wait_for_stream(stream_.get()),
        "finish the run");
  is_on_callers_stream_ = false;
}

void GpuExecutor::throw_reported() {
  const std::int64_t step = std::exchange(status()[0], 0) - 1;
  if (step < 0) return;
  Error error{.code = ErrorCode::bad_index,
              .message = join("index ", status()[1], " is outside an axis of extent ", status()[2]),
              .hint = "check the input that supplies the indices, such as token ids against the vocabulary's size"};
  if (last_plan_ && step < std::ssize(last_plan_->steps)) {
    const Step& what = last_plan_->steps[step];
    error.places.push_back(Node{.op = what.op, .origin = what.origin}.place());
  }
  throw Exception(std::move(error));
}

void GpuExecutor::synchronise() {
  const Device::Scope scope(*device_);
  wait();
  throw_reported();
}

}  // namespace ferrule::cuda
