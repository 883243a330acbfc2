// One model's queue, and the thread that runs it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <variant>

#include "ferrule/engine.hpp"
#include "ferrule/error.hpp"

namespace ferrule::serve {

using Outcome = std::variant<Tensors, Error>;

/// Whenever the engine is free, it joins the waiting requests that differ only in their first extent. It never waits
/// for more, so a lone request is not delayed.
class Batcher {
 public:
  struct Counts {
    std::int64_t waiting = 0;
    std::int64_t runs = 0;
    double run_seconds = 0;
  };

  /// With `most_rows` of 1, each request runs alone.
  Batcher(const Engine& engine, std::int64_t most_rows, std::int64_t most_waiting);

  /// False, with nothing done, if the queue is full. Otherwise `done` is called on the batcher's thread.
  bool submit(Tensors inputs, std::function<void(Outcome)> done);
  Counts counts() const;

 private:
  struct Job {
    Tensors inputs;
    std::function<void(Outcome)> done;
  };

  /// Empty once it is told to stop and nothing waits.
  std::vector<Job> take_batch(const std::stop_token& stop);
  std::vector<Outcome> run(const std::vector<Job>& batch);
  Outcome attempt(const std::function<Tensors()>& inputs);

  Engine engine_;
  std::int64_t most_rows_;
  std::int64_t most_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Job> queue_;
  Counts counts_;
  std::jthread worker_;
};

}  // namespace ferrule::serve
