#include "backends/cuda/executor.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/host_view.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t most_bound = 16;
constexpr std::size_t status_words = 3;

std::int64_t bytes_of(const TensorType& type) {
  return type.shape.count() * static_cast<std::int64_t>(size_of(type.dtype));
}

const Tensor& port(const Bindings& bindings, std::size_t index) {
  return index < bindings.inputs.size() ? bindings.inputs[index] : bindings.outputs[index - bindings.inputs.size()];
}

/// Kernels move 16 bytes at a time, so any other tensor goes through a copy.
void* usable_address(const Tensor& tensor) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data()) % 16 == 0;
  return tensor.memory() == Memory::cuda && aligned ? tensor.data() : nullptr;
}

/// A wrong pointer would fault in a kernel, which ends CUDA for the whole process.
void check_pointer(const Tensor& tensor, const std::string& role) {
  if (tensor.memory() != Memory::cuda || tensor.count() == 0) return;
  const Driver& calls = driver();
  const auto is_known_to_cuda = [&](const void* address) {
    unsigned kind = 0;
    return calls.pointer_attribute(&kind, cu::pointer_attribute_memory_type, address) == 0 && kind != 0;
  };
  const auto* first = static_cast<const char*>(tensor.data());
  if (!is_known_to_cuda(first)) {
    fail(ErrorCode::invalid_argument,
         join(role, " (", tensor.type(), ") is said to be in GPU memory, but CUDA does not know its address"),
         "allocate it with cudaMalloc and keep it alive, or pass it as a host tensor");
  }
  // Only a plain allocation has to hold the whole tensor; mapped ranges may be joined end to end.
  std::uint64_t is_plain = 0;
  calls.pointer_attribute(&is_plain, cu::pointer_attribute_is_legacy_cuda_ipc_capable, first);
  void* base = nullptr;
  std::size_t size = 0;
  if (calls.address_range(&base, &size, first) != 0) return;
  const auto room = static_cast<std::size_t>(static_cast<char*>(base) + size - first);
  if (room >= tensor.byte_count() || (is_plain == 0 && is_known_to_cuda(first + tensor.byte_count() - 1))) return;
  fail(ErrorCode::invalid_argument,
       join(role, " (", tensor.type(), ") needs ", tensor.byte_count(), " bytes, but its GPU allocation has ", room),
       join("allocate the number of elements times ", size_of(tensor.dtype()), " bytes"));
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
}

void GpuExecutor::reserve(Block& block, std::int64_t bytes) {
  if (bytes <= block.bytes) return;
  wait();
  bound_.clear();
  holds_sample_ = false;
  block = {};
  block = {device_->allocate(static_cast<std::size_t>(bytes)), bytes};
}

Bases GpuExecutor::bases_of(const Bound& bound) const {
  const std::span<void* const> ports = bound.ports;
  return {arena_.memory.get(), ports.first(bound.plan->inputs.size()), ports.subspan(bound.plan->inputs.size())};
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
  std::vector<void*> given;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t inputs = bindings.inputs.size();
    check_pointer(port(bindings, i), i < inputs ? join("input ", i) : join("output ", i - inputs));
    given.push_back(usable_address(port(bindings, i)));
  }
  return bind_anew(plan, std::move(given));
}

GpuExecutor::Bound& GpuExecutor::bind_anew(const PlanHandle& plan, std::vector<void*> given) {
  std::vector<std::int64_t> offsets;
  std::int64_t staged = 0;
  for (const auto* types : {&plan->inputs, &plan->outputs}) {
    for (const TensorType& type : *types) {
      offsets.push_back(staged);
      if (given[offsets.size() - 1] == nullptr) staged += round_up(bytes_of(type) + 1, 256);
    }
  }
  reserve(arena_, plan->arena_bytes);
  reserve(staging_, staged);

  Bound bound{.plan = plan, .given = given, .ports = std::move(given)};
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    if (bound.ports[i] == nullptr) bound.ports[i] = static_cast<char*>(staging_.memory.get()) + offsets[i];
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
  if (bound_.size() == most_bound) {
    // The last reference to a plan frees its weights, which a run may still be reading.
    if (bound_.back().plan.use_count() == 1) wait();
    bound_.pop_back();
  }
  return bound_.emplace_front(std::move(bound));
}

void GpuExecutor::copy_in(const Bound& bound, const Bindings& bindings, Handle stream, bool capturing) {
  for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
    const Tensor& input = bindings.inputs[i];
    if (bound.given[i] != nullptr || input.count() == 0) continue;
    if (input.memory() == Memory::host && !capturing) {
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

void GpuExecutor::enqueue(const PlanHandle& plan, const Bindings& bindings, std::optional<Stream> stream) {
  const Device::Scope scope(*device_);
  const Driver& calls = driver();
  Handle target = stream.value_or(stream_.get());
  int capturing = 0;
  if (stream) check(calls.is_capturing(target, &capturing), "use the caller's stream");
  const auto on_host = [](const Tensor& tensor) { return tensor.memory() == Memory::host; };
  if (capturing != 0 &&
      (plan->arena_bytes > arena_.bytes || std::ranges::any_of(bindings.outputs, on_host) ||
       std::ranges::any_of(plan->steps, [](const Step& step) { return step.kernel->is_reference(); }))) {
    fail(ErrorCode::invalid_argument,
         "this run must allocate memory or visit the host, which a capturing stream does not allow",
         "run once with these shapes before capturing, keep the outputs on the GPU, and check that no step is a "
         "reference step");
  }
  Bound& bound = bind(plan, bindings);
  holds_sample_ = false;
  if (capturing != 0) {
    copy_in(bound, bindings, target, true);
    for (std::size_t step = 0; step < bound.tasks.size(); ++step) run_step(bound, step, target);
    copy_out(bound, bindings, target);
    last_plan_ = plan;
    return;
  }
  // Runs share the arena, so one on another stream has to follow the last.
  if (last_plan_ && callers_stream_ != stream) {
    if (!callers_stream_) check(calls.record_event(finished_.get(), stream_.get()), "order two runs");
    check(calls.stream_waits(target, finished_.get(), 0), "order two runs");
  }
  last_plan_ = plan;
  callers_stream_ = stream;
  copy_in(bound, bindings, target);
  run(bound, target);
  const bool must_wait = copy_out(bound, bindings, target);
  if (stream) check(calls.record_event(finished_.get(), target), "use the caller's stream");
  if (must_wait) synchronise();
}

void GpuExecutor::wait() {
  check(callers_stream_ ? driver().wait_for_event(finished_.get()) : driver().wait_for_stream(stream_.get()),
        "finish the run");
  callers_stream_.reset();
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
