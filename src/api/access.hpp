// What lies behind the public handles, and what every public function shares.
#pragma once

#include <atomic>
#include <thread>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "engine/runner.hpp"
#include "import/import.hpp"

namespace ferrule {

struct Network::State {
  Model model;
};

struct Engine::State {
  std::shared_ptr<const Runtime> runtime;
  /// Guards what follows.
  Mutex mutex;
  /// Empty until it is asked for.
  std::vector<TensorInfo> outputs;
  /// The runners that `Engine::run` has finished with.
  std::vector<std::unique_ptr<Runner>> idle;
};

struct Context::State {
  explicit State(std::shared_ptr<const Runtime> runtime) : runner(std::move(runtime)) {}

  Runner runner;
  std::atomic<bool> is_busy = false;
  /// The threads that have started a run and not waited for it, and the failure, if another thread has heard of one.
  std::vector<std::pair<std::thread::id, std::optional<Error>>> unfinished;
};

struct Access {
  template <class Handle>
  static auto& state(const Handle& handle) {
    if (!handle.state_) fail(ErrorCode::invalid_argument, "the handle was moved from", "use the one it was moved to");
    return *handle.state_;
  }
  static Model& model(const Network& network) { return state(network).model; }
  static const std::shared_ptr<const Runtime>& runtime(const Engine& engine) { return state(engine).runtime; }
  /// An empty value is ValueId::none.
  static ValueIds ids_of(const Network& network, const std::vector<Value>& values);
  static std::vector<Value> values_of(const Network& network, const ValueIds& ids);
  static Engine make_engine(std::shared_ptr<const Runtime> runtime);
  static Context make_context(std::shared_ptr<const Runtime> runtime);
};

/// For a handler: throws the exception again, as an Exception if it is one that the standard library raises.
/// What a caller's own callback throws passes through.
[[noreturn]] void rethrow_as_exception();

template <class Body>
decltype(auto) guarded(const Body& body) {
  try {
    return body();
  } catch (const std::exception&) {
    rethrow_as_exception();
  }
}

/// `guarded`, with the model's file as the place.
template <class Body>
decltype(auto) in_model(const Model& model, const Body& body) {
  return at_place([&] { return model.source.empty() ? "" : "in " + model.source; }, [&] { return guarded(body); });
}

/// Says that the model has no such tensor, and what may have been meant.
[[noreturn]] void refuse_tensor_name(const Model& model, const std::string& name);

StepInfo describe_step(const Step& step);
/// A node that runs between stages.
StepInfo describe_host_node(const Node& node, std::span<const Tensor> results);

}  // namespace ferrule
