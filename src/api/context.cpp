#include <algorithm>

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
  try {
    return guarded([&] { return body(state.runner); });
  } catch (const Exception& exception) {
    // A GPU does not say which run met the bad index, so it may be that of any thread which has yet to wait.
    for (auto& [thread, failure] : state.unfinished) {
      if (exception.error().code == ErrorCode::bad_index && thread != std::this_thread::get_id())
        failure = exception.error();
    }
    throw;
  }
}

void note_start(const Context& context, const Runner& runner) {
  constexpr std::size_t most_threads = 256;
  if (runner.runtime().backend().traits().memory == Memory::host) return;
  auto& unfinished = Access::state(context).unfinished;
  const std::thread::id self = std::this_thread::get_id();
  if (std::ranges::any_of(unfinished, [&](const auto& entry) { return entry.first == self; })) return;
  if (unfinished.size() == most_threads) unfinished.erase(unfinished.begin());
  unfinished.emplace_back(self, std::nullopt);
}

/// Waits for all runs, and throws a failure that another thread heard of while this one's run was under way.
void finish(const Context& context, Runner& runner) {
  auto& unfinished = Access::state(context).unfinished;
  std::optional<Error> heard;
  std::erase_if(unfinished, [&](const auto& entry) {
    if (entry.first == std::this_thread::get_id()) heard = entry.second;
    return entry.first == std::this_thread::get_id();
  });
  runner.synchronise();
  std::erase_if(unfinished, [](const auto& entry) { return !entry.second; });
  if (heard) throw Exception(*heard);
}

}  // namespace

Context::Context(std::shared_ptr<State> state) : state_(std::move(state)) {}

void Context::enqueue(const Tensors& inputs, const Tensors& outputs, std::optional<Stream> stream) {
  with_runner(*this, [&](Runner& runner) {
    note_start(*this, runner);
    runner.enqueue(inputs, outputs, stream);
  });
}

Tensors Context::launch(const Tensors& inputs, std::optional<Stream> stream) {
  return with_runner(*this, [&](Runner& runner) {
    note_start(*this, runner);
    return runner.run(inputs, {.memory = runner.runtime().backend().traits().memory, .stream = stream});
  });
}

void Context::synchronise() {
  with_runner(*this, [&](Runner& runner) { finish(*this, runner); });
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
