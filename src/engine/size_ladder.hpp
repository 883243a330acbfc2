// The input sizes that an engine is readied for, before it has seen a request.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

/// Sizes of the inputs' open axes, on either side of the usual ones. They depend on the blueprint alone. The model
/// need not accept them all.
class SizeLadder {
 public:
  /// Round the sizes that the engine was built for.
  explicit SizeLadder(const Blueprint& blueprint);
  SizeLadder(const Graph& graph, Types usual);

  /// Whether any axis is open, and no input's rank is.
  bool has_open_axes() const { return !axes_.empty(); }
  /// Whether the build was not told the size of some open axis that is no batch.
  bool lacks_lengths() const { return lacks_lengths_; }
  /// For such an engine: sizes that it may have been meant for, the likeliest first.
  std::vector<Types> guesses() const;
  /// A decoder's sizes for one more token and for a prompt. See `decoder_phases`.
  const std::vector<Types>& phases() const { return phases_; }

  /// Sizes at which few extents are equal by chance, the likeliest to suit the model first.
  std::vector<Types> examples() const;
  /// One for each class of sizes, from the smallest up. Each has about three times the elements of the one before.
  /// Their lengths differ from those of `example` by multiples of 32 or 8, which a model that takes it takes too.
  std::vector<Types> rungs(const Types& example) const;
  /// Sizes among the rungs with all sorts of remainders, on which a kernel's code may depend. The longest come first.
  std::vector<Types> probes() const;
  /// `types` with the batch of `other`.
  Types with_batch_of(const Types& types, const Types& other) const {
    return with(least(other, Role::batch), least(types, Role::length), least(types, Role::width));
  }

 private:
  enum class Role : std::uint8_t { batch, length, width };
  struct Axis {
    std::size_t input = 0;
    int axis = 0;
    Role role = Role::batch;
  };

  /// The least length and width of `types`, or 0 where there is none.
  std::int64_t least(const Types& types, Role role) const;
  /// The usual sizes with this batch, least length and least width. Axes keep their differences, as a decoder's cache
  /// and its mask must.
  Types with(std::int64_t batch, std::int64_t length, std::int64_t width) const;

  Types usual_;
  std::vector<Axis> axes_;
  std::vector<Types> phases_;
  bool lacks_lengths_ = false;
};

}  // namespace ferrule
