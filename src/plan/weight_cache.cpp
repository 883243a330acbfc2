#include "plan/weight_cache.hpp"

#include "base/fork.hpp"

namespace ferrule {

std::shared_ptr<const void> WeightCache::get(std::uint64_t key, const std::function<Entry()>& pack) {
  {
    const NoFork no_fork;
    const std::lock_guard lock(mutex_);
    if (const auto found = slots_.find(key); found != slots_.end()) {
      if (auto data = found->second.data.lock()) return data;
    }
  }
  Entry entry = pack();
  const NoFork no_fork;
  const std::lock_guard lock(mutex_);
  // Sweeping at powers of two keeps the table bounded at a constant cost for each entry.
  if (const std::size_t size = slots_.size(); (size & (size - 1)) == 0) {
    std::erase_if(slots_, [](const auto& slot) { return slot.second.data.expired(); });
  }
  Slot& slot = slots_[key];
  if (auto raced = slot.data.lock()) return raced;
  slot = {entry.data, entry.bytes};
  return std::move(entry.data);
}

bool WeightCache::contains(std::uint64_t key) const {
  const NoFork no_fork;
  const std::lock_guard lock(mutex_);
  const auto found = slots_.find(key);
  return found != slots_.end() && !found->second.data.expired();
}

std::int64_t WeightCache::bytes() const {
  const NoFork no_fork;
  const std::lock_guard lock(mutex_);
  std::int64_t total = 0;
  for (const auto& [key, slot] : slots_) total += slot.data.expired() ? 0 : slot.bytes;
  return total;
}

}  // namespace ferrule
