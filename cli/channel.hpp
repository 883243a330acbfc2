#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

namespace ferrule::cli {

/// Hands items from one thread to the next, in order.
template <class Item>
class Channel {
 public:
  /// With `keeps_newest`, it holds one item, which a newer one replaces. Otherwise the sender waits for room.
  explicit Channel(bool keeps_newest) : keeps_newest_(keeps_newest) {}

  /// False once it is closed.
  bool send(Item item) {
    std::unique_lock lock(mutex_);
    if (keeps_newest_) items_.clear();
    changed_.wait(lock, [&] { return is_closed_ || items_.size() < capacity; });
    if (is_closed_) return false;
    items_.push_back(std::move(item));
    changed_.notify_all();
    return true;
  }

  /// Nothing once it is closed and empty.
  std::optional<Item> receive() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !items_.empty(); });
    if (items_.empty()) return std::nullopt;
    std::optional<Item> item = std::move(items_.front());
    items_.pop_front();
    changed_.notify_all();
    return item;
  }

  /// Either end may close it.
  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  static constexpr std::size_t capacity = 2;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  bool keeps_newest_;
  bool is_closed_ = false;
};

}  // namespace ferrule::cli
