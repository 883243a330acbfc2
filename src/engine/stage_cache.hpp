#pragma once

#include <array>
#include <list>
#include <unordered_map>

#include "base/fork.hpp"
#include "engine/stage.hpp"

namespace ferrule {

/// The stages that an engine has made, within bounds on their number and memory. Any thread may use it.
class StageCache {
 public:
  /// Of each kind. Those that were used longest ago go first.
  static constexpr std::size_t most_bound = 128;
  static constexpr std::size_t most_open = 256;

  /// By a request's key.
  StageHandle find(const std::string& key);
  void add(const std::string& key, StageHandle stage);
  /// Whether this key has been asked about of late.
  bool recurs(const std::string& key);
  /// By a request's pattern, the oldest first, so that the same sizes find the same one while it lasts.
  std::vector<OpenStageHandle> find_open(const std::string& pattern);
  void add_open(const std::string& pattern, OpenStageHandle stage);
  /// Says that one of those has served a request.
  void touch(const OpenStage& stage);
  /// Drops stages until the host memory of their steps is within `bytes`.
  void shrink_to(std::int64_t bytes);

 private:
  struct Bound {
    std::string key;
    StageHandle stage;
  };
  struct Open {
    std::string pattern;
    OpenStageHandle stage;
  };

  /// Freeing device memory may wait, so these move what they drop into lists that outlive the lock.
  void drop_bound(std::list<Bound>& dropped);
  void drop_open(std::list<Open>::iterator which, std::list<Open>& dropped);

  Mutex mutex_;
  /// The most recently used come first.
  std::list<Bound> bound_;
  std::list<Open> open_;
  std::unordered_map<std::string_view, std::list<Bound>::iterator> by_key_;
  std::array<std::size_t, most_bound> recent_hashes_{};
  std::size_t next_hash_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace ferrule
