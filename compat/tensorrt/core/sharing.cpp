#include "core/sharing.hpp"

#include <algorithm>
#include <chrono>

#include "core/support.hpp"

namespace ferrule::tensorrt {

void Turns::wait(std::uint64_t self) {
  for (std::uint64_t holder = 0; !holder_.compare_exchange_strong(holder, self, std::memory_order_acquire);
       holder = 0) {
    if (holder >> depth_shift != self >> depth_shift) {
      refuse(ErrorCode::invalid_argument, "the context was in use by another thread when this process was forked",
             "create a new context in the child");
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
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
