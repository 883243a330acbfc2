// Parts hide copies, but kernels that were tuned for the whole batch may fill the GPU badly with a quarter of it.
// Both ways give the same bits, so the caller's own runs are timed: a few in parts, and then a few whole.
#pragma once

#include <algorithm>
#include <chrono>

namespace ferrule::cuda {

class PartsTrial {
 public:
  using Clock = std::chrono::steady_clock;
  /// The first two bind the plan and record its graph.
  static constexpr int runs_each_way = 5;

  bool favours_parts() const { return runs_ < runs_each_way || (is_over() && in_parts_ <= whole_); }

  /// Of a run that went the favoured way.
  void record(Clock::duration time) {
    if (is_over()) return;
    Clock::duration& least = favours_parts() ? in_parts_ : whole_;
    least = std::min(least, time);
    ++runs_;
  }

 private:
  bool is_over() const { return runs_ == 2 * runs_each_way; }

  int runs_ = 0;
  Clock::duration in_parts_ = Clock::duration::max();
  Clock::duration whole_ = Clock::duration::max();
};

}  // namespace ferrule::cuda
