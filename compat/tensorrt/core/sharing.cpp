#include "core/sharing.hpp"

#include <algorithm>
#include <chrono>

#include "core/support.hpp"

namespace ferrule::tensorrt {

void Turns::lock_after_fork() {
  if (mutex_.try_lock()) {
    fork_depth_ = fork_depth();
    return;
  }
  // The holder may be another thread of the child, which says so at once.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  if (fork_depth_ == fork_depth()) return mutex_.lock();
  refuse(ErrorCode::invalid_argument, "the context was in use by another thread when this process was forked",
         "create a new context in the child");
}

void Claims::claim_among_others(bool is_changed) {
  constexpr std::size_t most_claims = 256;
  redeem();
  if (claims_.size() == most_claims) claims_.erase(claims_.begin());
  for (Claim& other : claims_) other.holds = other.holds && !is_changed;
  claims_.push_back({std::this_thread::get_id()});
}

bool Claims::redeem_own() {
  const auto own = std::ranges::find(claims_, std::this_thread::get_id(), &Claim::thread);
  if (own == claims_.end()) return true;
  const bool holds = own->holds;
  claims_.erase(own);
  return holds;
}

}  // namespace ferrule::tensorrt
