#include "core/sharing.hpp"

#include <algorithm>

#include "core/support.hpp"

namespace ferrule::tensorrt {

void Turns::lock() {
  std::unique_lock lock(mutex_);
  if (calls_ > 0 && fork_depth_ != fork_depth()) {
    refuse(ErrorCode::invalid_argument, "the context was in use by another thread when this process was forked",
           "create a new context in the child");
  }
  fork_depth_ = fork_depth();
  ++calls_;
  lock.release();
}

void Turns::unlock() {
  --calls_;
  mutex_.unlock();
}

void Claims::claim(bool is_changed) {
  constexpr std::size_t most_claims = 256;
  redeem();
  if (claims_.size() == most_claims) claims_.erase(claims_.begin());
  for (Claim& other : claims_) other.holds = other.holds && !is_changed;
  claims_.push_back({std::this_thread::get_id()});
}

bool Claims::redeem() {
  const auto own = std::ranges::find(claims_, std::this_thread::get_id(), &Claim::thread);
  if (own == claims_.end()) return true;
  const bool holds = own->holds;
  claims_.erase(own);
  return holds;
}

}  // namespace ferrule::tensorrt
