#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

namespace ferrule::cli {

/// Hands items from some threads to another, in order.
template <class Item>
class Channel {
 public:
  explicit Channel(std::size_t capacity) : capacity_(capacity) {}

  /// Waits while it is full. False once it is closed.
  bool send(Item item) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || items_.size() < capacity_; });
    return add(std::move(item));
  }

  /// Never waits: the item takes the place of those that it makes stale.
  template <class IsStale>
  bool replace(Item item, const IsStale& is_stale) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(items_, is_stale);
    return add(std::move(item));
  }

  /// Waits for one item, and takes up to `most`. Nothing once it is closed and empty.
  std::vector<Item> receive(std::size_t most) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !items_.empty(); });
    std::vector<Item> taken;
    for (; !items_.empty() && taken.size() < most; items_.pop_front()) taken.push_back(std::move(items_.front()));
    changed_.notify_all();
    return taken;
  }

  /// Either end may close it.
  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  bool add(Item item) {
    if (is_closed_) return false;
    items_.push_back(std::move(item));
    changed_.notify_all();
    return true;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  std::size_t capacity_;
  bool is_closed_ = false;
};

}  // namespace ferrule::cli
