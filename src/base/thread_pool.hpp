#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace ferrule {

/// Shares numbered tasks between the calling thread and workers that spin briefly and then sleep. Each thread starts
/// on its own run of neighbouring tasks, and then takes from the ends of the others'.
///
/// Any thread may call it, and callers share the workers evenly, so a task's result must not depend on who runs it.
/// Workers start at first use, and again in a forked child.
class ThreadPool {
  class Team;

 public:
  /// Says that a thread keeps a core busy, between its calls too. Workers stand back while callers need their cores.
  class Caller {
   public:
    explicit Caller(ThreadPool& pool);
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

   private:
    Team* team_;
  };

  /// `cores` is how many callers and workers can run at once, if that is more than `threads`.
  explicit ThreadPool(int threads, int cores = 0) : threads_(threads), cores_(std::max(threads, cores)) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `body(task, thread)` for each task in [0, tasks), with `thread` in [0, threads()). It must not throw.
  template <class Body>
  void run(std::int64_t tasks, const Body& body) {
    dispatch(tasks, &body, [](const void* erased, std::int64_t task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

  /// Calls `body(first, last, thread)` on ranges that cover [0, count). An item touches about `elements` elements;
  /// work that is too small to repay waking a thread stays in one range.
  template <class Body>
  void split(std::int64_t count, std::int64_t elements, const Body& body) {
    constexpr std::int64_t least_elements = 8192;
    const std::int64_t least_items = least_elements / std::max<std::int64_t>(elements, 1) + 1;
    const std::int64_t parts = std::clamp<std::int64_t>(count / least_items, 1, threads_ == 1 ? 1 : 4 * threads_);
    run(parts, [&](std::int64_t part, int thread) { body(count * part / parts, count * (part + 1) / parts, thread); });
  }

 private:
  using Invoke = void (*)(const void* body, std::int64_t task, int thread);

  void dispatch(std::int64_t tasks, const void* body, Invoke invoke);
  Team& team();

  int threads_;
  int cores_;
  std::atomic<Team*> team_ = nullptr;
};

}  // namespace ferrule
