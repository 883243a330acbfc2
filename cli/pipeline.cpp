#include "pipeline.hpp"

#include <malloc.h>

#include <atomic>
#include <exception>
#include <thread>

#include "channel.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

/// Lends one source's frames in turn, so that memory in use does not depend on how many are under way.
class FramePool {
 public:
  struct GiveBack {
    Channel<Frame*>* idle = nullptr;
    void operator()(Frame* frame) const { idle->send(frame); }
  };
  using Loan = std::unique_ptr<Frame, GiveBack>;

  explicit FramePool(std::size_t source) : frames_(size, Frame{.source = source}), idle_(size) {
    for (Frame& frame : frames_) idle_.send(&frame);
  }

  /// Nothing once it is closed.
  Loan borrow() {
    const std::vector<Frame*> taken = idle_.receive(1);
    return {taken.empty() ? nullptr : taken[0], {&idle_}};
  }
  void close() { idle_.close(); }

 private:
  /// One is read, one inferred and one presented, and one waits between each two. So a live source never waits.
  static constexpr std::size_t size = 5;

  std::vector<Frame> frames_;
  Channel<Frame*> idle_;
};

using Loans = std::vector<FramePool::Loan>;

/// Otherwise each picture-sized temporary is handed back to the system, and faulted in again for the next frame.
void keep_freed_memory() {
#ifdef M_MMAP_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

class Pipeline {
 public:
  explicit Pipeline(std::size_t sources) : prepared_(sources), reading_(sources) {
    for (std::size_t i = 0; i < sources; ++i) pools_.emplace_back(i);
  }

  /// Keeps the first error, and ends the reading.
  template <class Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
      prepared_.close();
      for (FramePool& pool : pools_) pool.close();
    }
  }

  void read(const FrameSource& source, std::size_t index) {
    guarded([&] {
      const vision::StopCheck stop = [&] { return has_failed_ || GentleStop::requested(); };
      const auto is_own = [&](const FramePool::Loan& frame) { return frame->source == index; };
      for (auto frame = pools_[index].borrow(); frame && source.read(*frame, stop); frame = pools_[index].borrow()) {
        if (!(source.drops_stale ? prepared_.replace(std::move(frame), is_own) : prepared_.send(std::move(frame))))
          break;
      }
    });
    if (--reading_ == 0) prepared_.close();
  }

  /// Several threads may call it, and their batches go on in the order in which they were taken.
  void infer(const std::function<void(std::span<Frame* const>)>& work) {
    for (bool goes_on = true; goes_on;) {
      Loans batch;
      std::exception_ptr failure;
      std::unique_lock taking(taking_);
      const unsigned ticket = tickets_++;
      try {
        batch = prepared_.receive(pools_.size());
        taking.unlock();
        std::vector<Frame*> frames;
        for (const FramePool::Loan& frame : batch) frames.push_back(frame.get());
        if (!frames.empty()) work(frames);
      } catch (...) {
        failure = std::current_exception();
      }
      for (unsigned turn = turn_; turn != ticket; turn = turn_) turn_.wait(turn);
      goes_on = false;
      guarded([&] {
        if (failure) std::rethrow_exception(failure);
        goes_on = !batch.empty() && inferred_.send(std::move(batch));
      });
      if (!goes_on) inferred_.close();
      ++turn_;
      turn_.notify_all();
    }
  }

  void present(const std::function<void(const Frame&)>& work) {
    guarded([&] {
      while (true) {
        const std::vector<Loans> batches = inferred_.receive(1);
        if (batches.empty()) break;
        for (const FramePool::Loan& frame : batches[0]) work(*frame);
      }
    });
    inferred_.close();
  }

  /// Once every thread has ended.
  void throw_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  /// These outlive the channels, which may still hold loans.
  std::deque<FramePool> pools_;
  Channel<FramePool::Loan> prepared_;
  Channel<Loans> inferred_{1};
  std::mutex taking_;
  unsigned tickets_ = 0;
  std::atomic<unsigned> turn_ = 0;
  std::atomic<std::size_t> reading_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
};

}  // namespace

void run_pipeline(const std::vector<FrameSource>& sources, const std::function<void(std::span<Frame* const>)>& infer,
                  const std::function<void(const Frame&)>& present, bool infers_twice) {
  keep_freed_memory();
  Pipeline pipeline(sources.size());
  std::vector<std::thread> threads;
  pipeline.guarded([&] {
    threads.emplace_back([&] { pipeline.present(present); });
    for (std::size_t i = 0; i < sources.size(); ++i) threads.emplace_back([&, i] { pipeline.read(sources[i], i); });
    // A live source would only get its results later.
    if (infers_twice && std::ranges::none_of(sources, &FrameSource::drops_stale))
      threads.emplace_back([&] { pipeline.infer(infer); });
  });
  pipeline.infer(infer);
  for (std::thread& thread : threads) thread.join();
  pipeline.throw_error();
}

}  // namespace ferrule::cli
