#include "pipeline.hpp"

#include <malloc.h>

#include <atomic>
#include <exception>
#include <thread>

#include "channel.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

/// Lends its frames in turn, so that memory in use does not depend on how many are under way.
class FramePool {
 public:
  struct GiveBack {
    Channel<Frame*>* idle = nullptr;
    void operator()(Frame* frame) const { idle->send(frame); }
  };
  using Loan = std::unique_ptr<Frame, GiveBack>;

  explicit FramePool(std::size_t size) : frames_(size), idle_(size, false) {
    for (Frame& frame : frames_) idle_.send(&frame);
  }

  Loan borrow() { return {idle_.receive().value(), {&idle_}}; }

 private:
  std::vector<Frame> frames_;
  Channel<Frame*> idle_;
};

/// Otherwise each picture-sized temporary is handed back to the system, and faulted in again for the next frame.
void keep_freed_memory() {
#ifdef M_MMAP_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

}  // namespace

void run_pipeline(const FrameSource& source, const std::vector<Stage>& stages, bool drops_stale) {
  keep_freed_memory();
  // One frame for the source, for each stage and for each channel. Channel i leads to stage i.
  FramePool pool(2 * stages.size() + 1);
  std::deque<Channel<FramePool::Loan>> channels;
  for (std::size_t i = 0; i < stages.size(); ++i) channels.emplace_back(1, drops_stale && i + 1 < stages.size());
  std::vector<std::exception_ptr> errors(stages.size());
  std::atomic<bool> has_failed = false;

  const auto serve = [&](std::size_t i) {
    const bool is_last = i + 1 == stages.size();
    try {
      while (std::optional<FramePool::Loan> frame = channels[i].receive()) {
        stages[i](**frame);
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
    for (FramePool::Loan frame = pool.borrow(); source(*frame, stop); frame = pool.borrow()) {
      if (!channels[0].send(std::move(frame))) break;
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
