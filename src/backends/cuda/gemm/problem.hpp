// A convolution, transposed convolution or matrix product with constant weights, seen as one implicit GEMM: a row
// for each output pixel, a column for each filter, and taps x channels along K.
#pragma once

#include <algorithm>

#include "backends/cuda/divisor.hpp"
#include "backends/cuda/gemm/normed_product.hpp"
#include "backends/cuda/kernel.hpp"
#include "ops/window.hpp"

namespace ferrule::cuda {

/// A tensor that the sum runs over.
struct Term {
  /// Its index among the step's inputs.
  std::size_t input = 0;
  /// As [image, channel, y, x], or for a volume [image, channel, z, y, x].
  Layout layout;
  WindowAxis y;
  WindowAxis x;
  WindowAxis z;

  bool is_volume() const { return layout.shape.rank() == 5; }
  std::int64_t channels() const { return layout.shape[1]; }
  std::int64_t taps() const { return z.kernel * y.kernel * x.kernel; }
  /// Whether output pixel i reads just input pixel i.
  bool is_matrix() const;
};

/// A run of columns with weights of its own.
struct Filters {
  Constant weights;
  Constant bias;
  /// For codes.
  Constant scales;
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
  /// A band's first channel is a multiple of this.
  std::int64_t alignment = 8;

  /// Where the band of `column` starts reading. Mirrors `first_channel` in kernels/gemm/config.cuh.
  std::int64_t first_channel(std::int64_t column) const {
    return column / columns * columns / group_filters * group_channels / alignment * alignment;
  }
  friend bool operator==(const Bands&, const Bands&) = default;
};

/// How a WeightOnlyMatMul's weights are quantised: in blocks of `length` along K.
struct WeightBlocks {
  std::int64_t length = 0;
  Constant scales;
  Constant zero_points;
};

struct Problem {
  enum class Kind : std::uint8_t { convolution, transposed, matrix };
  Kind kind = Kind::convolution;
  Precision precision = Precision::fp32;
  /// The elements of the activations and of the packed weights, as the MMA takes them.
  DType a_type = DType::f32;
  DType b_type = DType::f32;
  /// Whether FP32 goes to the tensor cores; see kernels/gemm/split_operands.cuh. That depends on the card.
  bool splits_operands = false;
  /// A's zero point, if it is codes. Where that is dynamic, it and A's scale are inputs of the step.
  std::int64_t zero_point = 0;
  bool is_dynamic = false;
  Term main;
  /// A second, 1x1 term. Its filters are the last of `filters`, and share the first's columns.
  std::optional<Term> shortcut;
  std::vector<Filters> filters;
  /// A multiple of 32.
  std::int64_t columns = 0;
  std::optional<Bands> bands;
  std::optional<WeightBlocks> weight_blocks;
  /// A transposed convolution's own axes. Each row gives stride x stride pixels, with `phase_columns` for each.
  WindowAxis scatter_z;
  WindowAxis scatter_y;
  WindowAxis scatter_x;
  std::int64_t phase_columns = 0;
  /// The axes of a max pool whose result is the last output.
  std::vector<WindowAxis> pool;
  /// Applied to the main term first: over its elements and `channel_constants`. Only Hopper's and stems can.
  Program prologue;
  std::vector<Constant> channel_constants;
  /// Over the result and `extras`.
  Program epilogue;
  /// With the main term's axes.
  std::vector<Layout> outputs;
  std::vector<Layout> extras;
  /// Where they start among the step's inputs, if its operator holds the epilogue; or else 0.
  std::size_t first_extra = 0;
  /// A 1x1 convolution of the result, in the same kernel. Only Hopper's can. The step's last output is then that one's.
  std::shared_ptr<const Problem> next;
  bool stores_result = true;
  /// Those of a NormedProduct.
  std::optional<RowNorm> data_norm;
  std::optional<RowNorm> residual_norm;
  Constant data_gain;
  Constant residual_gains;
  bool gives_moments = false;

  std::int64_t images() const { return main.layout.shape[0]; }
  std::int64_t planes() const { return images() * main.z.output; }
  std::int64_t rows() const { return planes() * main.y.output * main.x.output; }
  std::int64_t phases() const { return scatter_z.stride * scatter_y.stride * scatter_x.stride; }
  /// Those of the main term that one column's sum runs over.
  std::int64_t summed_channels() const { return bands ? bands->channels : main.channels(); }
  std::int64_t element_bytes() const { return static_cast<std::int64_t>(size_of(a_type)); }
  bool is_quantised() const { return element_bytes() == 1; }
  /// Whether its products must have FP32's accuracy.
  bool is_fp32() const { return a_type == DType::f32 && precision == Precision::fp32; }
  bool has_zero_point() const { return zero_point != 0 || is_dynamic; }
  /// Codes have different scales in each term, so each has its own accumulators.
  std::int64_t accumulator_sets() const { return is_quantised() && shortcut ? 2 : 1; }
  /// See `promoted_slices` in kernels/gemm/config.cuh.
  std::int64_t promoted_slices() const;
  /// Whether the packed weights hold zeros that meet elements which their column does not read.
  bool pads_weights() const;
  /// The pitch of a term that meets `needs_of`.
  std::int64_t pitch(const Term& term) const { return pitch_of(term.layout, Form::pixels, 16 / element_bytes()); }
  /// What must pass to or from memory at the least, apart from the weights.
  double activation_bytes() const;
};
using ProblemHandle = std::shared_ptr<const Problem>;

/// The type in which MMAs take a tensor of the model's type `dtype`.
DType operand_type(DType dtype, Precision precision);

/// Nothing if the step is of another kind. It holds for proposed layouts too.
std::optional<Problem> problem_of(const Step& step);
/// The problem with each width of band that is worth trying, or just itself if it has no groups.
std::vector<ProblemHandle> variants_of(Problem problem);
/// Terms as aligned rows of the problem's element type, weights packed, and outputs anywhere.
Needs needs_of(const Step& step, const Problem& problem);

/// How a kernel finds the pixels of its rows, and what it pads them with.
enum class Tiling : std::uint8_t {
  rows,     ///< by their numbers, and the code 0
  patches,  ///< by their coordinates, and the code 0
  stem,     ///< by their coordinates, and the zero point
};

/// What `GemmSettings` in kernels/gemm/config.cuh says of the same names. It decides how the constants are packed.
struct PackedForm {
  PackedForm(const Problem& problem, Tiling tiling);

  std::int64_t column_span = 32;
  std::int64_t border_taps_y = 0;
  std::int64_t border_taps_x = 0;

  /// Whether MMAs of so many columns can take this span.
  bool suits(std::int64_t columns) const { return columns % column_span == 0 || columns == 32; }
  std::int64_t fragment_width(std::int64_t columns) const { return columns % column_span == 0 ? column_span / 4 : 8; }
  friend bool operator==(const PackedForm&, const PackedForm&) = default;
};

/// Whether all of a tensor is one element.
bool is_uniform(const Layout& layout);

/// How K is cut into blocks, which are the rows of shared memory.
struct KBlocking {
  KBlocking(const Problem& problem, std::int64_t widest_k_block);

  /// Whether a pixel's channels fit in 16 bytes, so that a block holds several taps rather than mostly zeros.
  static bool folds_taps(const Problem& problem);
  std::int64_t all_b_bytes(const Problem& problem) const { return steps * problem.columns * b_bytes; }

  std::int64_t bytes = 0;
  std::int64_t elements = 0;
  /// What a block takes for one column of B.
  std::int64_t b_bytes = 0;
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
