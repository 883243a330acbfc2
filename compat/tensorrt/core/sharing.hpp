// TensorRT forbids two threads to use one context at once. Programs do it all the same, and trust a result of true.
#pragma once

#include <thread>
#include <vector>

#include "base/fork.hpp"

namespace ferrule::tensorrt {

/// Makes the calls on a context take turns. It throws in a child that was forked in the middle of one.
class Turns {
 public:
  void lock();
  void unlock();

 private:
  WorkMutex mutex_;
  int calls_ = 0;
  unsigned fork_depth_ = 0;
};

/// The threads that have chosen a value for one setting, such as an address, and have not yet run with it.
class Claims {
 public:
  /// This thread has set it, to a new value or to the same.
  void claim(bool is_changed);
  /// Ends this thread's claim. False if another thread has changed the setting since it was made.
  bool redeem();

 private:
  struct Claim {
    std::thread::id thread;
    bool holds = true;
  };
  std::vector<Claim> claims_;
};

}  // namespace ferrule::tensorrt
