// The executor's way of adding a run to a CUDA graph that the caller is capturing.
#include <algorithm>

#include "backends/cuda/executor.hpp"
#include "backends/cuda/runtime/pointer_check.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/random.hpp"

namespace ferrule::cuda {
namespace {

/// All that the launches of one captured run point to.
struct CapturedRun {
  PlanHandle plan;
  std::shared_ptr<void> memory;
  std::shared_ptr<void> status;
  std::vector<Tensor> tensors;
  /// Pinned memory, if the plan draws random numbers.
  std::shared_ptr<void> random_state;
};

/// Moves the plan's random state, if it has one, to pinned memory of the graph's own, which it gives.
std::shared_ptr<void> pin_random_state(Device& device, const Plan& plan, std::span<Tensor> inputs) {
  const auto draws = std::ranges::find_if(plan.steps, [](const Step& step) { return step.op.is<Random>(); });
  if (draws == plan.steps.end() || !draws->has_input(1)) return nullptr;
  const Buffer& buffer = plan.buffers.at(static_cast<std::size_t>(draws->inputs[1].buffer));
  if (buffer.kind != Buffer::Kind::input) return nullptr;
  Tensor& state = inputs[static_cast<std::size_t>(buffer.place)];
  std::shared_ptr<void> memory = device.allocate_pinned(state.byte_count());
  const Tensor pinned = Tensor::wrap(memory.get(), state.type());
  copy_elements(state, pinned);
  state = pinned;
  return memory;
}

/// Ends each replay, so that the next draws other numbers: Philox's sequences for two keys are unrelated.
void advance_random_state(void* state) {
  for (std::uint64_t& key : std::span(static_cast<std::uint64_t*>(state), random_state_type().shape.count())) ++key;
}

void check_capturable(const Plan& plan, const Bindings& bindings) {
  const auto on_host = [](const Tensor& tensor) { return tensor.memory() == Memory::host; };
  if (std::ranges::any_of(bindings.outputs, on_host) ||
      std::ranges::any_of(plan.steps, [](const Step& step) { return step.kernel->is_reference(); })) {
    fail(ErrorCode::invalid_argument, "this run must visit the host, which a capturing stream does not allow",
         "keep the outputs on the GPU, and check that no step is a reference step and no shape depends on data");
  }
  // Memory that is not pinned may be a converted copy, in which a replay would never see the caller's changes.
  for (std::size_t i = 0; i < bindings.inputs.size(); ++i) {
    const Tensor& input = bindings.inputs[i];
    if (!on_host(input) || input.count() == 0 || is_known_to_cuda(input.data())) continue;
    fail(ErrorCode::invalid_argument,
         join("input ", i, " (", input.type(), ") is in ordinary host memory, which a CUDA graph cannot follow"),
         "give a dense tensor of the input's type, on the GPU or in pinned memory");
  }
}

}  // namespace

/// A replay may come at any time and on any stream, so it shares no working memory with the executor's other runs.
/// Runs that follow one another in one graph do share it.
std::shared_ptr<void> GpuExecutor::memory_for_capture(const Capture& capture, Handle stream, std::int64_t bytes) {
  std::shared_ptr<void> memory = last_capture_.memory.lock();
  if (memory && last_capture_.id == capture.id && last_capture_.stream == stream && last_capture_.bytes >= bytes)
    return memory;
  memory = device_->allocate(static_cast<std::size_t>(bytes));
  last_capture_ = {capture.id, stream, memory, bytes};
  return memory;
}

void GpuExecutor::add_to_capture(const PlanHandle& plan, const Bindings& callers, const Capture& capture,
                                 Handle stream) {
  std::vector<Tensor> inputs(callers.inputs.begin(), callers.inputs.end());
  const std::shared_ptr<void> random_state = pin_random_state(*device_, *plan, inputs);
  const Bindings bindings{inputs, callers.outputs};
  check_capturable(*plan, bindings);
  std::vector<void*> given = checked_addresses(bindings);
  const std::int64_t arena_bytes = round_up(plan->arena_bytes, 256);
  const auto run = std::make_shared<CapturedRun>(CapturedRun{
      plan, memory_for_capture(capture, stream, arena_bytes + staging_bytes(*plan, given)), status_, {}, random_state});
  run->tensors.assign(bindings.inputs.begin(), bindings.inputs.end());
  run->tensors.insert(run->tensors.end(), bindings.outputs.begin(), bindings.outputs.end());
  if (capture.graph != nullptr) {
    keep_for_graph(capture.graph, run);
  } else {
    kept_for_graphs_.push_back(run);
  }
  auto* const arena = static_cast<char*>(run->memory.get());
  Bound bound = make_bound(plan, std::move(given), arena, arena + arena_bytes);
  add_tasks(bound);
  copy_in(bound, bindings, stream);
  for (std::size_t step = 0; step < bound.tasks.size(); ++step) run_step(bound, step, stream);
  copy_out(bound, bindings, stream);
  if (random_state) check(driver().launch_on_host(stream, advance_random_state, random_state.get()), "capture a run");
  last_plan_ = plan;
}

}  // namespace ferrule::cuda
