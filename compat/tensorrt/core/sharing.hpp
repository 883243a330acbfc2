// TensorRT forbids two threads to use one context at once. Programs do it all the same, and trust a result of true.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.hpp"

namespace ferrule::tensorrt {

/// Makes the calls on a context take turns. It throws in a child that was forked in the middle of one.
class Turns {
 public:
  void lock() { fork_depth_ == fork_depth() ? mutex_.lock() : lock_after_fork(); }
  void unlock() { mutex_.unlock(); }

 private:
  void lock_after_fork();

  std::recursive_mutex mutex_;
  std::atomic<unsigned> fork_depth_ = fork_depth();
};

/// The threads that have chosen a value for one setting, such as an address, and have not yet run with it.
class Claims {
 public:
  /// This thread has set it, to a new value or to the same.
  void claim(bool is_changed) {
    if (claims_.empty()) return claims_.push_back({std::this_thread::get_id()});
    claim_among_others(is_changed);
  }
  /// Ends this thread's claim. False if another thread has changed the setting since it was made.
  bool redeem() { return claims_.empty() || redeem_own(); }

 private:
  void claim_among_others(bool is_changed);
  bool redeem_own();

  struct Claim {
    std::thread::id thread;
    bool holds = true;
  };
  std::vector<Claim> claims_;
};

}  // namespace ferrule::tensorrt
