#include "engine/stage_cache.hpp"

#include <algorithm>

namespace ferrule {
namespace {

/// With its operands, names and kernel, a step takes about this much.
constexpr std::int64_t step_bytes = 3 << 10;

std::int64_t bytes_of(const PlanHandle& plan) { return step_bytes * (plan ? std::ssize(plan->steps) + 1 : 1); }

/// An open stage holds its graph, formulas and views too.
std::int64_t bytes_of(const OpenStage& stage) { return 4 * bytes_of(stage.example); }

}  // namespace

StageHandle StageCache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  bound_.splice(bound_.begin(), bound_, found->second);
  return found->second->stage;
}

void StageCache::add(const std::string& key, StageHandle stage) {
  std::list<Bound> added;
  added.push_back({key, std::move(stage)});
  std::list<Bound> dropped;
  const std::scoped_lock lock(mutex_);
  if (!by_key_.emplace(added.front().key, added.begin()).second) return;
  bytes_ += bytes_of(added.front().stage->plan);
  bound_.splice(bound_.begin(), added);
  if (bound_.size() > most_bound) drop_bound(dropped);
}

bool StageCache::recurs(const std::string& key) {
  const std::size_t hash = std::hash<std::string>()(key);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::find(recent_hashes_, hash) != recent_hashes_.end()) return true;
  recent_hashes_.at(next_hash_++ % most_bound) = hash;
  return false;
}

std::vector<OpenStageHandle> StageCache::find_open(const std::string& pattern) {
  std::vector<OpenStageHandle> found;
  const std::scoped_lock lock(mutex_);
  for (const Open& open : open_) {
    if (open.pattern == pattern) found.push_back(open.stage);
  }
  std::ranges::sort(found, {}, &OpenStage::serial);
  return found;
}

void StageCache::add_open(const std::string& pattern, OpenStageHandle stage) {
  // A request tries each stage of its pattern, so a model whose guards seldom hold keeps few.
  constexpr std::ptrdiff_t most_alike = 24;
  std::list<Open> dropped;
  const std::scoped_lock lock(mutex_);
  open_.push_front({pattern, std::move(stage)});
  bytes_ += bytes_of(*open_.front().stage);
  if (std::ranges::count(open_, pattern, &Open::pattern) > most_alike)
    drop_open(std::prev(std::ranges::find(open_.rbegin(), open_.rend(), pattern, &Open::pattern).base()), dropped);
  if (open_.size() > most_open) drop_open(std::prev(open_.end()), dropped);
}

void StageCache::touch(const OpenStage& stage) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(open_, &stage, [](const Open& open) { return open.stage.get(); });
  if (found != open_.end()) open_.splice(open_.begin(), open_, found);
}

void StageCache::shrink_to(std::int64_t bytes) {
  std::list<Bound> dropped;
  std::list<Open> dropped_open;
  const std::scoped_lock lock(mutex_);
  while (bytes_ > bytes && !bound_.empty()) drop_bound(dropped);
  while (bytes_ > bytes && !open_.empty()) drop_open(std::prev(open_.end()), dropped_open);
}

void StageCache::drop_bound(std::list<Bound>& dropped) {
  by_key_.erase(bound_.back().key);
  bytes_ -= bytes_of(bound_.back().stage->plan);
  dropped.splice(dropped.end(), bound_, std::prev(bound_.end()));
}

void StageCache::drop_open(std::list<Open>::iterator which, std::list<Open>& dropped) {
  bytes_ -= bytes_of(*which->stage);
  dropped.splice(dropped.end(), open_, which);
}

}  // namespace ferrule
