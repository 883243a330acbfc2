// A convolution, transposed convolution or matrix product with constant weights, seen as one implicit GEMM: a row
// for each output pixel, a column for each filter, and taps x channels along K.
#pragma once

#include <algorithm>

#include "backends/cuda/divisor.hpp"
#include "backends/cuda/kernel.hpp"
#include "ops/window.hpp"

namespace ferrule::cuda {

/// A tensor that the sum runs over.
struct Term {
  /// Its index among the step's inputs.
  std::size_t input = 0;
  /// As [image, channel, y, x].
  Layout layout;
  WindowAxis y;
  WindowAxis x;

  std::int64_t channels() const { return layout.shape[1]; }
  std::int64_t taps() const { return y.kernel * x.kernel; }
  /// Whether output pixel i reads just input pixel i.
  bool is_matrix() const;
};

/// A run of columns with weights of its own.
struct Filters {
  Constant weights;
  Constant bias;
  std::int64_t count = 0;
  std::int64_t first_column = 0;
};

/// A grouped convolution's columns go in bands. A band sums over the channels of just the groups that it meets, with
/// weights of zero between different groups, and a kernel's tile is as wide as a band.
struct Bands {
  std::int64_t group_channels = 0;
  std::int64_t group_filters = 0;
  std::int64_t columns = 0;
  /// The most that any band needs, counted from its first.
  std::int64_t channels = 0;

  /// Where the band of `column` starts reading. Mirrors `first_channel` in kernels/gemm/config.cuh.
  std::int64_t first_channel(std::int64_t column) const {
    return column / columns * columns / group_filters * group_channels / 8 * 8;
  }
  friend bool operator==(const Bands&, const Bands&) = default;
};

struct Problem {
  enum class Kind : std::uint8_t { convolution, transposed, matrix };
  Kind kind = Kind::convolution;
  Precision precision = Precision::fp32;
  /// The elements of the activations and of the packed weights, as the MMA takes them.
  DType a_type = DType::f32;
  DType b_type = DType::f32;
  Term main;
  /// A second, 1x1 term. Its filters are the last of `filters`, and share the first's columns.
  std::optional<Term> shortcut;
  std::vector<Filters> filters;
  /// A multiple of 32.
  std::int64_t columns = 0;
  std::optional<Bands> bands;
  /// A transposed convolution's own axes. Each row gives stride x stride pixels, with `phase_columns` for each.
  WindowAxis scatter_y;
  WindowAxis scatter_x;
  std::int64_t phase_columns = 0;
  /// The axes of a max pool whose result is the last output.
  std::vector<WindowAxis> pool;
  /// Applied to the main term first: over its elements and `channel_constants`. Only the Hopper kernel can.
  Program prologue;
  std::vector<Constant> channel_constants;
  /// Over the result and `extras`.
  Program epilogue;
  /// As [image, channel, y, x].
  std::vector<Layout> outputs;
  std::vector<Layout> extras;

  std::int64_t images() const { return main.layout.shape[0]; }
  std::int64_t rows() const { return images() * main.y.output * main.x.output; }
  /// Those of the main term that one column's sum runs over.
  std::int64_t summed_channels() const { return bands ? bands->channels : main.channels(); }
  std::int64_t element_bytes() const { return static_cast<std::int64_t>(size_of(a_type)); }
  /// Whether the packed weights hold zeros that meet elements which their column does not read.
  bool pads_weights() const;
  /// The pitch of a term that meets `needs_of`.
  std::int64_t pitch(const Term& term) const { return pitch_of(term.layout, Form::pixels, 16 / element_bytes()); }
  /// What must pass to or from memory at the least, apart from the weights.
  double activation_bytes() const;
};
using ProblemHandle = std::shared_ptr<const Problem>;

/// Nothing if the step is of another kind. It holds for proposed layouts too.
std::optional<Problem> problem_of(const Step& step);
/// The problem with each width of band that is worth trying, or just itself if it has no groups.
std::vector<ProblemHandle> variants_of(Problem problem);
/// Terms as aligned rows of the problem's element type, weights packed, and outputs anywhere.
Needs needs_of(const Step& step, const Problem& problem);

/// How K is cut into blocks, which are the rows of shared memory.
struct KBlocking {
  KBlocking(const Problem& problem, std::int64_t widest_k_block);

  /// Whether a pixel's channels fit in 16 bytes, so that a block holds several taps rather than mostly zeros.
  static bool folds_taps(const Problem& problem);

  std::int64_t bytes = 0;
  std::int64_t elements = 0;
  /// For one tap; with folded taps, for all.
  std::int64_t blocks = 0;
  std::int64_t shortcut_blocks = 0;
  /// The blocks along all of K.
  std::int64_t steps = 0;
};

/// Keeps the `most` cheapest of `choices`, which have `cost` and `needs_timing`, and the best that needs no timing.
template <class Choice>
void keep_cheapest(std::vector<Choice>& choices, std::size_t most) {
  std::ranges::stable_sort(choices, {}, &Choice::cost);
  const auto untimed = std::ranges::find(choices, false, &Choice::needs_timing);
  if (untimed != choices.end() && untimed - choices.begin() >= static_cast<std::ptrdiff_t>(most))
    choices[most - 1] = *untimed;
  choices.resize(std::min(choices.size(), most));
}

}  // namespace ferrule::cuda
