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
  /// When it is full, a new item replaces the oldest if it `keeps_newest`; otherwise the sender waits.
  Channel(std::size_t capacity, bool keeps_newest) : capacity_(capacity), keeps_newest_(keeps_newest) {}

  /// False once it is closed.
  bool send(Item item) {
    std::unique_lock lock(mutex_);
    if (keeps_newest_ && items_.size() == capacity_) items_.pop_front();
    changed_.wait(lock, [&] { return is_closed_ || items_.size() < capacity_; });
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
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  std::size_t capacity_;
  bool keeps_newest_;
  bool is_closed_ = false;
};

}  // namespace ferrule::cli
