#include "pipeline.hpp"

#include <atomic>
#include <exception>
#include <thread>

#include "channel.hpp"
#include "terminal.hpp"

namespace ferrule::cli {

void run_pipeline(const FrameSource& source, const std::vector<Stage>& stages, bool drops_stale) {
  // Channel i leads to stage i.
  std::deque<Channel<Frame>> channels;
  for (std::size_t i = 0; i < stages.size(); ++i) channels.emplace_back(drops_stale && i + 1 < stages.size());
  std::vector<std::exception_ptr> errors(stages.size());
  std::atomic<bool> has_failed = false;

  const auto serve = [&](std::size_t i) {
    const bool is_last = i + 1 == stages.size();
    try {
      while (std::optional<Frame> frame = channels[i].receive()) {
        stages[i](*frame);
        if (!is_last && !channels[i + 1].send(std::move(*frame))) break;
      }
    } catch (...) {
      errors[i] = std::current_exception();
      has_failed = true;
    }
    channels[i].close();
    if (!is_last) channels[i + 1].close();
  };

  std::vector<std::thread> threads;
  std::exception_ptr error;
  try {
    // From the last, so that if one cannot start, closing the channels ends those that did.
    for (std::size_t i = stages.size(); i-- > 0;) threads.emplace_back(serve, i);
    const vision::StopCheck stop = [&] { return has_failed || GentleStop::requested(); };
    for (Frame frame; (frame = source(stop)).image && channels[0].send(frame);) {
    }
  } catch (...) {
    error = std::current_exception();
  }
  if (!threads.empty()) channels[stages.size() - threads.size()].close();
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& later : errors) error = later ? later : error;
  if (error) std::rethrow_exception(error);
}

}  // namespace ferrule::cli
