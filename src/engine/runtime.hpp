#pragma once

#include <atomic>
#include <unordered_map>

#include "base/fork.hpp"
#include "engine/blueprint.hpp"
#include "engine/random_source.hpp"
#include "engine/stage.hpp"
#include "ferrule/engine.hpp"

namespace ferrule {

using StageHandle = std::shared_ptr<const Stage>;

/// What a stage is made for: the stage before it, the shapes of its inputs, and the values of those it folds.
struct StageRequest {
  /// Null for the first stage.
  const Stage* previous = nullptr;
  /// Those that are folded are dense and on the host.
  std::span<const Tensor> inputs;
  const std::vector<bool>* deciding = nullptr;

  bool folds(std::size_t input) const { return (*deciding)[input] && is_foldable(inputs[input].shape()); }
  /// Equal keys mean equal stages. It reuses the string's memory.
  void write_key(std::string& key) const;
};

/// A blueprint on one device, with the stages made so far. Any thread may call its const functions.
class Runtime {
 public:
  /// The stages it keeps; the one that was used longest ago goes first.
  static constexpr std::size_t most_stages = 128;

  Runtime(Blueprint blueprint, std::shared_ptr<Backend> backend, const LoadOptions& options);

  /// Tunes and plans the first stage for `types`. It is kept for good, and with it the packed weights.
  void settle(const Types& types, int effort, const ProgressCallback& progress);
  /// Leaves out the note about shapes that have no tuning results.
  void expect_untuned() { has_noted_untuned_ = true; }

  const Blueprint& blueprint() const { return blueprint_; }
  Backend& backend() const { return *backend_; }
  const RandomSource& random() const { return random_; }
  /// What the device computes in, which on a CPU is FP32 whatever the engine asks for.
  Precision precision() const;
  const std::vector<bool>& deciding() const { return deciding_; }
  /// `key` is the request's.
  StageHandle stage(const StageRequest& request, const std::string& key) const;
  /// The first stage, where no input's values are known.
  StageHandle first_stage(const Types& types) const;

 private:
  struct Slot {
    StageHandle stage;
    std::uint64_t last_use = 0;
  };

  StageHandle find(const std::string& key) const;
  StageHandle find_or_plan(const std::string& key, const std::function<Graph()>& specialised) const;
  StageHandle finish(Stage stage, Graph planned) const;
  void check_memory(std::int64_t weight_bytes, std::int64_t arena_bytes) const;
  void note_untuned(const Stage& stage) const;

  Blueprint blueprint_;
  std::shared_ptr<Backend> backend_;
  LoadOptions options_;
  RandomSource random_{options_.seed};
  std::vector<bool> deciding_;
  std::string settled_key_;
  StageHandle settled_;
  mutable std::atomic<bool> has_noted_untuned_ = false;

  /// Held while planning, so that threads which meet a new shape together plan it once. It guards `serial_`.
  mutable WorkMutex planning_;
  mutable std::uint64_t serial_ = 0;
  /// Guards what follows, and is never held for long.
  mutable Mutex mutex_;
  mutable std::unordered_map<std::string, Slot> stages_;
  mutable std::uint64_t clock_ = 0;
};

/// A dense copy of a host tensor, which later writes to either cannot reach.
Tensor host_copy(const Tensor& tensor);

}  // namespace ferrule
