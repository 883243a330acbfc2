// Locks that a forked child can take. It inherits a std::mutex as it was, but not the thread that would release it.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace ferrule {

namespace fork_detail {
/// Shared by every thread that holds a Mutex, and taken whole for the length of a fork.
inline pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
inline std::atomic<unsigned> depth = 0;
inline const int registered = pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); },
                                             [] {
                                               pthread_rwlock_init(&gate, nullptr);
                                               ++depth;
                                             });
}  // namespace fork_detail

/// How many forks lie between the process that loaded Ferrule and this one.
inline unsigned fork_depth() { return fork_detail::depth; }

/// A fork waits until no thread has one, so keep it briefly, and never across the user's code.
class NoFork {
 public:
  NoFork() { pthread_rwlock_rdlock(&fork_detail::gate); }
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork() { pthread_rwlock_unlock(&fork_detail::gate); }
};

/// Guards data. Holding it is like having a NoFork.
class Mutex {
 public:
  void lock() {
    pthread_rwlock_rdlock(&fork_detail::gate);
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    pthread_rwlock_unlock(&fork_detail::gate);
  }

 private:
  std::mutex mutex_;
};

/// Makes threads take turns at long work, such as planning. It is recursive. A fork does not wait for it, and the child
/// finds it free, so work that is cut short must leave nothing half done.
class WorkMutex {
 public:
  void lock() {
    const unsigned held = fork_depth() + 1;
    if (state_ != held || owner_ != this_thread()) {
      while (state_.exchange(held) == held) state_.wait(held);
      owner_ = this_thread();
      count_ = 0;
    }
    ++count_;
  }
  void unlock() {
    if (--count_ > 0) return;
    owner_ = 0;
    state_ = 0;
    state_.notify_one();
  }

 private:
  /// Unlike a std::thread::id, it is not given again to a thread of the child.
  static std::uint64_t this_thread() {
    static std::atomic<std::uint64_t> count = 0;
    thread_local const std::uint64_t number = ++count;
    return number;
  }

  /// 0, or one more than the fork depth of the process that holds it.
  std::atomic<unsigned> state_ = 0;
  std::atomic<std::uint64_t> owner_ = 0;
  int count_ = 0;
};

}  // namespace ferrule
