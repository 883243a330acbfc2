#include "serve/batcher.hpp"

#include <algorithm>

#include "serve/rows.hpp"
#include "terminal.hpp"

namespace ferrule::serve {

Batcher::Batcher(const Engine& engine, std::int64_t most_rows, std::int64_t most_waiting)
    : engine_(engine), most_rows_(most_rows), most_waiting_(most_waiting) {
  worker_ = std::jthread([this](const std::stop_token& stop) {
    for (std::vector<Job> batch; !(batch = take_batch(stop)).empty(); batch.clear()) {
      std::vector<Outcome> outcomes = run(batch);
      for (std::size_t i = 0; i < batch.size(); ++i) batch[i].done(std::move(outcomes[i]));
    }
  });
}

bool Batcher::submit(Tensors inputs, std::function<void(Outcome)> done) {
  {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(queue_) >= most_waiting_) return false;
    queue_.push_back({std::move(inputs), std::move(done)});
  }
  arrived_.notify_one();
  return true;
}

Batcher::Counts Batcher::counts() const {
  const std::scoped_lock lock(mutex_);
  return {std::ssize(queue_), counts_.runs, counts_.run_seconds};
}

std::vector<Batcher::Job> Batcher::take_batch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, stop, [&] { return !queue_.empty(); });
  std::vector<Job> batch;
  std::int64_t rows = 0;
  for (auto job = queue_.begin(); job != queue_.end() && rows < most_rows_;) {
    const std::int64_t more = row_count(job->inputs).value_or(most_rows_);
    if (!batch.empty() && (more > most_rows_ - rows || !have_like_rows(batch[0].inputs, job->inputs))) {
      ++job;
      continue;
    }
    rows += more;
    batch.push_back(std::move(*job));
    job = queue_.erase(job);
  }
  return batch;
}

Outcome Batcher::attempt(const std::function<Tensors()>& inputs) {
  const cli::Stopwatch stopwatch;
  Outcome outcome;
  try {
    outcome = engine_.run(inputs());
  } catch (const std::exception&) {
    outcome = current_error();
  }
  const std::scoped_lock lock(mutex_);
  ++counts_.runs;
  counts_.run_seconds += stopwatch.seconds();
  return outcome;
}

std::vector<Outcome> Batcher::run(const std::vector<Job>& batch) {
  std::vector<Tensors> requests(batch.size());
  std::ranges::transform(batch, requests.begin(), &Job::inputs);
  if (requests.size() > 1) {
    const Outcome joined = attempt([&] { return join_rows(requests); });
    const auto* outputs = std::get_if<Tensors>(&joined);
    const std::vector<Tensors> parts = outputs != nullptr ? split_rows(*outputs, requests) : std::vector<Tensors>();
    if (!parts.empty()) return {parts.begin(), parts.end()};
  }
  // After a batch has failed, this finds the requests at fault and answers the others.
  std::vector<Outcome> outcomes(requests.size());
  std::ranges::transform(requests, outcomes.begin(),
                         [&](const Tensors& inputs) { return attempt([&] { return inputs; }); });
  return outcomes;
}

}  // namespace ferrule::serve
