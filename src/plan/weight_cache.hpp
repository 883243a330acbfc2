#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace ferrule {

/// Lets the plans of one engine share packed weights. An entry lives as long as some kernel holds it.
class WeightCache {
 public:
  struct Entry {
    std::shared_ptr<const void> data;
    std::int64_t bytes = 0;
  };

  /// The entry for `key`, made by `pack` unless one is alive. The key hashes the packing's name and parameters with
  /// the `Constant::id` of all that goes into it.
  std::shared_ptr<const void> get(std::uint64_t key, const std::function<Entry()>& pack);
  bool contains(std::uint64_t key) const;
  /// The bytes of the entries that are alive.
  std::int64_t bytes() const;

 private:
  struct Slot {
    std::weak_ptr<const void> data;
    std::int64_t bytes = 0;
  };
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Slot> slots_;
};

}  // namespace ferrule
