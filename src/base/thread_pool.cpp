#include "base/thread_pool.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.hpp"

namespace ferrule {
namespace {

/// Longer than the gaps within a run, and far shorter than those between the frames of a video.
constexpr std::chrono::microseconds spin_time{500};

/// Whether `ready` came true within `spin_time`.
template <class Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int round = 0; round < 128; ++round) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#else
      asm volatile("yield");
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Lets threads wait for a change to atomics, at no cost to the one that makes it unless somebody sleeps.
class Signal {
 public:
  template <class Ready>
  void await(const Ready& ready) {
    if (spin_until(ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    {
      const std::lock_guard lock(mutex_);
    }
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// The tasks of one thread that nobody has begun. It has two cache lines to itself, as they are fetched in pairs.
class alignas(128) Share {
 public:
  static constexpr std::int64_t most_tasks = 0x7FFFFFFF;

  void assign(std::uint64_t first, std::uint64_t last) { range_.store(first << 32 | last, std::memory_order_release); }

  /// -1 if none is left.
  std::int64_t take(bool from_front) {
    std::uint64_t range = range_.load(std::memory_order_relaxed);
    while (true) {
      const auto first = static_cast<std::int64_t>(range >> 32);
      const auto last = static_cast<std::int64_t>(range & 0xFFFFFFFFU);
      if (first >= last) return -1;
      const std::uint64_t rest = from_front ? range + (std::uint64_t{1} << 32) : range - 1;
      if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire)) return from_front ? first : last - 1;
    }
  }

 private:
  std::atomic<std::uint64_t> range_ = 0;
};

}  // namespace

/// The workers of one process. A job is over when its tasks are, so a worker that is slow to wake delays nobody.
class ThreadPool::Team {
 public:
  explicit Team(int threads) : shares_(threads) {
    workers_.reserve(threads);
    // Signals are for the application's threads, and a new thread inherits this mask.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others take the missing workers' tasks
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    stopping_ = true;
    ++job_;
    started_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  bool is_inherited() const { return depth_ != fork_depth(); }

  /// False, with nothing done, if another caller has the team.
  bool try_run(std::int64_t tasks, const void* body, Invoke invoke) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    body_ = body;
    invoke_ = invoke;
    unfinished_.store(tasks, std::memory_order_relaxed);
    const std::uint64_t count = shares_.size();
    for (std::uint64_t i = 0; i < count; ++i) {
      shares_[i].assign((tasks * i + count - 1) / count, (tasks * (i + 1) + count - 1) / count);
    }
    ++job_;
    started_.notify();
    work(0);
    finished_.await([&] { return unfinished_ == 0; });
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void serve(int thread) {
    pthread_setname_np(pthread_self(), "ferrule");
    for (std::uint64_t seen = 0; !stopping_;) {
      started_.await([&] { return job_ != seen || stopping_; });
      seen = job_;
      work(thread);
    }
  }

  /// The job cannot change while a task that was taken is unreported, so it is safe to read only then.
  void work(int thread) {
    std::int64_t done = 0;
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (std::int64_t task = share.take(i == 0); task >= 0; task = share.take(i == 0), ++done) {
        invoke_(body_, task, thread);
      }
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
  }

  unsigned depth_ = fork_depth();
  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::atomic<bool> taken_ = false;
  std::atomic<bool> stopping_ = false;
  const void* body_ = nullptr;
  Invoke invoke_ = nullptr;
  std::atomic<std::uint64_t> job_ = 0;
  Signal started_;
  std::atomic<std::int64_t> unfinished_ = 0;
  Signal finished_;
};

// A team inherited through fork has no threads, and its locks may be held for ever, so it is abandoned.
ThreadPool::~ThreadPool() {
  const Team* team = team_;
  if (team != nullptr && !team->is_inherited()) delete team;
}

ThreadPool::Team& ThreadPool::team() {
  Team* current = team_;
  if (current != nullptr && !current->is_inherited()) return *current;
  auto fresh = std::make_unique<Team>(threads_);
  return team_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::dispatch(std::int64_t tasks, const void* body, Invoke invoke) {
  if (threads_ > 1 && tasks > 1 && tasks <= Share::most_tasks && team().try_run(tasks, body, invoke)) return;
  for (std::int64_t task = 0; task < tasks; ++task) invoke(body, task, 0);
}

}  // namespace ferrule
