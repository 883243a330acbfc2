// TensorRT forbids two threads to use one context at once. Programs do it all the same, and trust a result of true.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/fork.hpp"

namespace ferrule::tensorrt {

/// Makes the calls on a context take turns. It throws in a child that was forked in the middle of one.
/// It is recursive, and costs one atomic operation where there is no other thread. Those that wait poll.
class Turns {
 public:
  void lock() {
    const std::uint64_t self = pthread_self() | std::uint64_t{fork_depth()} << depth_shift;
    std::uint64_t holder = 0;
    if (!holder_.compare_exchange_strong(holder, self, std::memory_order_acquire) && holder != self) wait(self);
    ++calls_;
  }
  void unlock() {
    if (--calls_ == 0) holder_.store(0, std::memory_order_release);
  }

 private:
  /// A pthread_t is an address, which leaves the bits from this one on.
  static constexpr int depth_shift = 56;

  void wait(std::uint64_t self);

  /// The thread, and its process's fork depth. 0 if there is none.
  std::atomic<std::uint64_t> holder_ = 0;
  int calls_ = 0;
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
  bool empty() const { return claims_.empty(); }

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
