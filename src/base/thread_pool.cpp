#include "base/thread_pool.hpp"

#include <pthread.h>

#include <bit>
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
    if (!spin_until(ready)) sleep_until(ready);
  }

  template <class Ready>
  void sleep_until(const Ready& ready) {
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

/// One caller's tasks. It is over when they are, so a worker that is slow to wake delays nobody.
class alignas(128) Job {
 public:
  using Invoke = void (*)(const void* body, std::int64_t task, int thread);

  void reserve(int threads) { shares_ = std::vector<Share>(threads); }

  /// Only the first `threads` threads get a share of their own.
  void post(std::int64_t tasks, const void* body, Invoke invoke, std::uint64_t threads) {
    body_ = body;
    invoke_ = invoke;
    unfinished_.store(tasks, std::memory_order_relaxed);
    for (std::uint64_t i = 0; i < threads; ++i) {
      shares_[i].assign((tasks * i + threads - 1) / threads, (tasks * (i + 1) + threads - 1) / threads);
    }
  }

  /// The job cannot change while a task that was taken is unreported, so it is safe to read only then.
  template <class Stays>
  void work(int thread, const Stays& stays) {
    std::int64_t done = 0;
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (std::int64_t task = 0; stays() && (task = share.take(i == 0)) >= 0; ++done) invoke_(body_, task, thread);
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
  }

  void await() {
    finished_.await([&] { return unfinished_ == 0; });
  }

 private:
  std::vector<Share> shares_;
  const void* body_ = nullptr;
  Invoke invoke_ = nullptr;
  std::atomic<std::int64_t> unfinished_ = 0;
  Signal finished_;
};

}  // namespace

/// The workers of one process.
class ThreadPool::Team {
 public:
  Team(int threads, int cores) : threads_(threads), cores_(cores), jobs_(std::min(cores, most_jobs)) {
    for (Job& job : jobs_) job.reserve(threads);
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
    started_.notify();
    left_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  bool is_inherited() const { return depth_ != fork_depth(); }

  void arrive() {
    if (++callers_ > 1) note_company();
  }
  void leave() {
    if (callers_-- == 1) return;
    ++turn_;
    left_.notify();
  }

  /// False, with nothing done, if no worker could help.
  bool try_run(std::int64_t tasks, const void* body, Invoke invoke) {
    const int workers = active_workers();
    const int slot = workers > 0 ? take_slot() : -1;
    if (slot < 0) return false;
    if (slot > 0) note_company();
    Job& job = jobs_[slot];
    job.post(tasks, body, invoke, workers + 1);
    ++posted_;
    started_.notify();
    job.work(0, [] { return true; });
    job.await();
    taken_.fetch_and(~(1U << slot), std::memory_order_release);
    return true;
  }

 private:
  static constexpr int most_jobs = 32;

  int active_workers() const { return std::min(threads_ - 1, cores_ - (has_had_company_ ? callers_.load() : 1)); }
  void note_company() {
    if (!has_had_company_) has_had_company_ = true;
  }

  /// -1 if none is free.
  int take_slot() {
    for (std::uint32_t taken = taken_.load(std::memory_order_relaxed);;) {
      const int slot = std::countr_one(taken);
      if (slot >= std::ssize(jobs_)) return -1;
      if (taken_.compare_exchange_weak(taken, taken | 1U << slot, std::memory_order_acquire)) return slot;
    }
  }

  void serve(int thread) {
    pthread_setname_np(pthread_self(), "ferrule");
    const auto has_core = [&] { return thread <= active_workers(); };
    for (std::uint64_t seen = 0; !stopping_;) {
      started_.await([&] { return posted_ != seen || stopping_ || !has_core(); });
      if (!has_core()) left_.sleep_until([&] { return has_core() || stopping_; });
      seen = posted_;
      help(thread, [&] { return posted_.load(std::memory_order_relaxed) == seen && has_core(); });
    }
  }

  /// The workers are dealt out to the jobs in turn, and each goes on to the other jobs when its own has no task left.
  /// The deal starts one further on whenever a caller leaves, so that all get the odd workers equally often.
  template <class Stays>
  void help(int thread, const Stays& stays) {
    if (!has_had_company_) return jobs_[0].work(thread, stays);
    const std::uint32_t taken = taken_;
    if (taken == 0) return;
    std::uint32_t later = taken;
    for (unsigned skip = (thread + turn_) % std::popcount(taken); skip > 0; --skip) later &= later - 1;
    for (std::uint32_t slots : {later, taken ^ later}) {
      for (; slots != 0; slots &= slots - 1) jobs_[std::countr_zero(slots)].work(thread, stays);
    }
  }

  unsigned depth_ = fork_depth();
  int threads_;
  int cores_;
  std::vector<Job> jobs_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_ = false;
  std::atomic<unsigned> turn_ = 0;
  std::atomic<std::uint64_t> posted_ = 0;
  /// Until two callers have overlapped, the workers leave `taken_` and `callers_` in the caller's cache.
  std::atomic<bool> has_had_company_ = false;
  Signal started_;
  Signal left_;
  /// A bit for each job that a caller has.
  alignas(128) std::atomic<std::uint32_t> taken_ = 0;
  std::atomic<int> callers_ = 0;
};

// A team inherited through fork has no threads, and its locks may be held for ever, so it is abandoned.
ThreadPool::~ThreadPool() {
  const Team* team = team_;
  if (team != nullptr && !team->is_inherited()) delete team;
}

// It does not start the workers, which a model that is too small to share never needs.
ThreadPool::Caller::Caller(ThreadPool& pool) : team_(pool.team_) {
  if (team_ != nullptr && team_->is_inherited()) team_ = nullptr;
  if (team_ != nullptr) team_->arrive();
}

ThreadPool::Caller::~Caller() {
  if (team_ != nullptr && !team_->is_inherited()) team_->leave();
}

ThreadPool::Team& ThreadPool::team() {
  Team* current = team_;
  if (current != nullptr && !current->is_inherited()) return *current;
  auto fresh = std::make_unique<Team>(threads_, cores_);
  return team_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::dispatch(std::int64_t tasks, const void* body, Invoke invoke) {
  if (threads_ > 1 && tasks > 1 && tasks <= Share::most_tasks && team().try_run(tasks, body, invoke)) return;
  for (std::int64_t task = 0; task < tasks; ++task) invoke(body, task, 0);
}

}  // namespace ferrule
