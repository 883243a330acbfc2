#include "backends/cuda/executor.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/host_view.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t status_words = 3;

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

/// A graph costs as much to make as many runs save, so it is made when the same launches come a second time.
void GpuExecutor::run(Bound& bound, Handle stream) {
  if (bound.has_run && !bound.graph.executable && !bound.visits_host && bound.tasks.size() > 1)
    bound.graph = recorder_.record(bound.tasks);
  if (bound.graph.executable)
    return check(driver().launch_graph(bound.graph.executable.get(), stream), "launch a graph");
  // The GPU starts on the first steps while the later ones are bound.
  for (std::size_t step = 0; step < bound.plan->steps.size(); ++step) {
    add_tasks(bound, step);
    run_step(bound, step, stream);
  }
  bound.has_run = true;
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
  const bool may_be_in_parts = has_parts(plan, bindings);
  const auto start = may_be_in_parts ? PartsTrial::Clock::now() : PartsTrial::Clock::time_point();
  const bool is_in_parts = may_be_in_parts && parts_.trial.favours_parts();
  if (is_in_parts) bind_parts(bindings);
  Piecewise* const shared = is_in_parts ? nullptr : find_piecewise(plan, bindings);
  Bound* const bound = is_in_parts ? nullptr : shared != nullptr ? &shared->bound : &find_or_start(plan, bindings);
  holds_sample_ = false;
  follow_last_run(stream);
  last_plan_ = plan;
  bool must_wait = false;
  try {
    if (is_in_parts) {
      must_wait = run_parts(bindings, target);
    } else {
      copy_in(*bound, bindings, target);
      shared != nullptr ? run(*shared, target) : run(*bound, target);
      drop_oldest(false);
      must_wait = copy_out(*bound, bindings, target);
    }
  } catch (...) {
    // The part that has started uses the arena too.
    if (stream) driver().record_event(finished_.get(), target);
    throw;
  }
  if (stream) check(driver().record_event(finished_.get(), target), "use the caller's stream");
  if (!must_wait) return;
  synchronise();
  if (may_be_in_parts) parts_.trial.record(PartsTrial::Clock::now() - start);
}

void GpuExecutor::wait() {
  check(is_on_callers_stream_ ? driver().wait_for_event(finished_.get()) : driver().wait_for_stream(stream_.get()),
        "finish the run");
  is_on_callers_stream_ = false;
  running_.clear();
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
