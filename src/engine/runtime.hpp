#pragma once

#include <atomic>

#include "base/fork.hpp"
#include "engine/blueprint.hpp"
#include "engine/invented_counts.hpp"
#include "engine/random_source.hpp"
#include "engine/stage_cache.hpp"
#include "ferrule/engine.hpp"

namespace ferrule {

class SizeLadder;

/// What a stage is made for: the stage before it, the shapes of its inputs, and the values of those it folds.
struct StageRequest {
  /// Null for the first stage.
  const OpenStage* previous = nullptr;
  /// Those that are folded are dense and on the host.
  std::span<const Tensor> inputs;
  const std::vector<bool>* deciding = nullptr;

  bool folds(std::size_t input) const { return (*deciding)[input] && is_foldable(inputs[input].shape()); }
  /// Equal keys mean equal stages. It reuses the string's memory.
  void write_key(std::string& key) const;
  /// The inputs of the stage's Sizes.
  Integers numbers() const;
};

/// A blueprint on one device, with the stages made so far. Any thread may call its const functions.
class Runtime {
 public:
  Runtime(Blueprint blueprint, std::shared_ptr<Backend> backend, const LoadOptions& options);

  /// Tunes and plans the first stage for just these types. It is kept for good, and with it the packed weights.
  void settle(const Types& types, int effort, const ProgressCallback& progress);
  /// Plans first stages for the open axes, and compiles their kernels for every class of sizes. With `effort` it tunes
  /// those that the blueprint names and, with `tunes_ladder`, some of the others.
  void ready_for_other_sizes(int effort, const ProgressCallback& progress, bool tunes_ladder = false);
  /// For an engine that was given no size for some axis: one that the model takes.
  std::optional<Types> guess_types() const;
  /// Leaves out the note about shapes that have no tuning results.
  void expect_untuned() { has_noted_untuned_ = true; }

  const Blueprint& blueprint() const { return blueprint_; }
  const LoadOptions& options() const { return options_; }
  Backend& backend() const { return *backend_; }
  const RandomSource& random() const { return random_; }
  /// What the device computes floats in, which is FP32 if it lacks what the engine asks for.
  Precision precision() const;
  const std::vector<bool>& deciding() const { return deciding_; }
  /// `key` is the request's.
  StageHandle stage(const StageRequest& request, const std::string& key) const;
  /// The first stage, where no input's values are known.
  StageHandle first_stage(const Types& types) const;
  /// The stages that follow `first` at made-up counts, as far as they can be planned without running anything.
  std::vector<StageHandle> later_stages(const StageHandle& first, const CountSource& counts) const;
  /// The outputs' types, if a stage that has been planned can tell them.
  std::optional<Types> known_outputs(const Types& types) const;
  std::uint64_t stages_planned() const { return serial_; }

 private:
  struct Timing {
    /// Null to time nothing.
    Tuning* results = nullptr;
    int effort = 0;
    int shortlist = 0;
    ProgressCallback progress;
  };
  using Specialise = std::function<Graph()>;

  const Tuning& tuning() const;
  StageHandle find_or_plan(const StageRequest& request, const std::string& key, const Specialise& specialised) const;
  StageHandle later_stage(const StageRequest& request, const std::string& key) const;
  std::vector<OpenStageHandle> open_stages(const std::string& pattern) const;
  /// Null if a guard fails.
  StageHandle bind(const OpenStageHandle& open, const Integers& numbers) const;
  StageHandle bind_any(const std::string& pattern, const Integers& numbers, std::uint64_t after) const;
  std::shared_ptr<OpenStage> plan_stage(Graph specialised) const;
  /// What must be the same for an open stage to serve a request.
  std::string pattern_of(const StageRequest& request) const;
  std::string pattern_of(const Types& types) const;
  void keep(const std::string& key, const StageHandle& stage) const;

  // These are in ready_sizes.cpp.
  std::vector<Types> named_types() const;
  std::optional<Graph> specialise_at(const Types& types) const;
  std::optional<Graph> specialise_example(const SizeLadder& ladder, const Types& usual) const;
  bool is_ready_for(const Types& types) const;
  /// Readies stages for the sizes round `usual`, of which `named` are known to matter.
  void ready_round(const Types& usual, std::span<const Types> named, const Timing& timing, bool tunes_ladder);
  /// Gives it classes for those of `named` and of the ladder's rungs that it serves, and compiles its kernels.
  void ready_stage(Graph example, const SizeLadder& ladder, std::span<const Types> named, Timing timing,
                   bool tunes_ladder);
  void add_size_class(OpenStage& stage, const Types& types, const Timing& timing) const;
  /// Binds a stage to other sizes than the request's, so that their kernels are compiled together, and not one by one
  /// while later requests wait.
  void probe(OpenStage& stage, const StageRequest& request) const;
  /// Plans what follows a stage for made-up counts, since real ones may be 0, 1 or equal by chance.
  void plan_for_any_counts(const OpenStage& previous) const;
  void ready_later_stages(const StageHandle& first) const;

  void check_memory(std::int64_t weight_bytes, std::int64_t arena_bytes) const;
  void note_untuned(const Stage& stage) const;

  Blueprint blueprint_;
  std::shared_ptr<Backend> backend_;
  LoadOptions options_;
  RandomSource random_{options_.seed};
  std::vector<bool> deciding_;
  /// The types that the engine was built for have a plan of their own, in which all shape arithmetic is folded.
  std::string usual_key_;
  StageHandle settled_;
  /// The open first stages that were planned beforehand, with their patterns.
  std::vector<std::pair<std::string, OpenStageHandle>> ready_;
  mutable std::atomic<bool> has_noted_untuned_ = false;

  /// Held while planning, so that threads which meet a new shape together plan it once.
  mutable WorkMutex planning_;
  mutable std::atomic<std::uint64_t> serial_ = 0;
  mutable StageCache cache_;
};

/// A dense copy of a host tensor, which later writes to either cannot reach.
Tensor host_copy(const Tensor& tensor);

}  // namespace ferrule
