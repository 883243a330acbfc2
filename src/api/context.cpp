#include "api/access.hpp"

namespace ferrule {
namespace {

/// Gives `body` the context's runner. A second thread is refused, since it would corrupt the working memory.
template <class Body>
decltype(auto) with_runner(const Context& context, const Body& body) {
  auto& state = Access::state(context);
  if (state.is_busy.exchange(true, std::memory_order_acquire)) {
    fail(ErrorCode::invalid_argument, "the context is in use by another thread",
         "give each thread a context of its own, or call Engine::run");
  }
  const auto release = [](std::atomic<bool>* flag) { flag->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(release)> turn(&state.is_busy, release);
  return guarded([&] { return body(state.runner); });
}

}  // namespace

Context::Context(std::shared_ptr<State> state) : state_(std::move(state)) {}

void Context::enqueue(const Tensors& inputs, const Tensors& outputs, std::optional<Stream> stream) {
  with_runner(*this, [&](Runner& runner) { runner.enqueue(inputs, outputs, stream); });
}

Tensors Context::launch(const Tensors& inputs, std::optional<Stream> stream) {
  return with_runner(*this, [&](Runner& runner) {
    return runner.run(inputs, {.memory = runner.runtime().backend().traits().memory, .stream = stream});
  });
}

void Context::synchronise() {
  with_runner(*this, [](Runner& runner) { runner.synchronise(); });
}

Tensors Context::run(const Tensors& inputs) {
  return with_runner(*this, [&](Runner& runner) { return runner.run(inputs, {}); });
}

double Context::time(const Tensors& inputs, const Tensors& outputs) {
  return with_runner(*this, [&](Runner& runner) { return runner.time(inputs, outputs); });
}

std::vector<StepTime> Context::profile(const Tensors& inputs) {
  std::vector<StepTime> times;
  const auto time_plan = [&](Executor& executor, const PlanHandle& plan, const Bindings& bindings) {
    const std::vector<double> milliseconds = executor.profile(plan, bindings);
    FERRULE_ASSERT(milliseconds.size() == plan->steps.size());
    for (std::size_t i = 0; i < milliseconds.size(); ++i) {
      times.push_back({describe_step(plan->steps[i]), milliseconds[i]});
    }
  };
  const auto time_node = [&](const Node& node, std::span<const Tensor> results, double milliseconds) {
    times.push_back({describe_host_node(node, results), milliseconds});
  };
  const Watcher watcher{time_plan, time_node};
  with_runner(*this, [&](Runner& runner) { runner.run(inputs, {.watcher = &watcher}); });
  return times;
}

std::int64_t Context::memory_bytes() const {
  return with_runner(*this, [](const Runner& runner) { return runner.memory_bytes(); });
}

}  // namespace ferrule
