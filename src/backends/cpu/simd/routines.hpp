// The inner loops, compiled once for each instruction set. Everything around them is compiled once.
// Distances are in floats. No routine reads or writes beyond the elements that it is given.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

#include "ops/elementwise.hpp"

namespace ferrule::cpu {

using Index = std::int64_t;

/// Asks for a cache line that is about to be written. Stores wait for their lines one after another, which is slow
/// where another core had them last.
inline void fetch_to_write(const float* address) {
#if defined(__x86_64__) && !defined(__clang__)
  // GCC writes this instruction only for a target that names it. Processors that lack it ignore it.
  asm volatile("prefetchw %a0" : : "p"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// What happens to a sum on its way from a register to memory, in this order. Null pointers skip their part.
struct Finish {
  /// One for each column.
  const float* bias = nullptr;
  /// A matrix that is added before the activation, or after it if `add_last`.
  const float* addend = nullptr;
  Index addend_pitch = 0;
  bool add_last = false;
  /// For each column, the factor of negative values.
  const float* slopes = nullptr;
  /// Whether x becomes x * clamp(gate_slope * x + gate_offset, 0, 1), as in a hard swish.
  bool is_gated = false;
  float gate_slope = 0;
  float gate_offset = 0;
  bool has_low = false;
  bool has_high = false;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  /// The same, for the part of the matrix that starts at this element.
  Finish at(Index row, Index column) const {
    Finish moved = *this;
    if (bias != nullptr) moved.bias += column;
    if (slopes != nullptr) moved.slopes += column;
    if (addend != nullptr) moved.addend += row * addend_pitch + column;
    return moved;
  }
};

/// The rows that the micro-kernel keeps in registers.
inline constexpr int tile_rows = 6;

/// C = A B, or C += A B. Each element is summed in the order of the depth, however the work is cut into blocks.
struct Product {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  /// A(m, k) is `a[m * a_pitch + k]`. The tables, where given, replace either term, which makes it a convolution.
  const float* a = nullptr;
  Index a_pitch = 0;
  const Index* row_offsets = nullptr;
  const Index* depth_offsets = nullptr;
  /// Aligned panels of [depth, Routines::panel].
  const float* b = nullptr;
  Index panel_stride = 0;
  /// Row m is `c + m * c_pitch`. `c_rows`, where given, replaces m here and in the addend.
  float* c = nullptr;
  Index c_pitch = 0;
  const Index* c_rows = nullptr;
  bool accumulate = false;
  const Finish* finish = nullptr;
  /// Weights that are needed next. For each panel, `ahead_size` floats are fetched evenly through the work.
  const float* ahead = nullptr;
  Index ahead_stride = 0;
  Index ahead_size = 0;
};

/// What a series of small products brings into the cache as it goes. It is paced by `Routines::turn`.
struct Lookahead {
  static constexpr Index most_bytes = 128;
  static constexpr Index most_turns = 128;
  /// The tiles take the first `streams` of these in turn, and move theirs on by `weights_step` bytes a turn.
  std::array<std::uintptr_t, 8> weights{};
  Index streams = 1;
  Index stream = 0;
  Index weights_step = 0;
  /// `most_bytes` at one of these addresses a turn. Up to `most_turns` are read past the end.
  const std::uintptr_t* places = nullptr;
  const std::uintptr_t* places_end = nullptr;
};

/// What the micro-kernel does in one go: up to `tile_rows` rows of one panel, or up to half as many of two.
struct SmallTile {
  /// Where it starts in each matrix.
  std::int32_t a;
  std::int32_t b;
  std::int32_t c;
  /// `(vectors - 1) * tile_rows + rows - 1`.
  std::int32_t shape;
};

/// Products of dense matrices, so small that the set-up of a `Product` would count.
struct ProductSeries {
  /// Which A, B and C a product takes, and which list of `tiles`.
  struct Term {
    std::int16_t a = 0;
    std::int16_t b = 0;
    std::int16_t c = 0;
    std::int8_t tiles = 0;
    /// Whether an earlier term has the same C.
    bool adds = false;
  };
  std::span<const Term> terms;
  std::array<std::span<const SmallTile>, 4> tiles{};
  /// Whole vectors. Each B is panels of [depth, Routines::panel].
  Index columns = 0;
  Index depth = 0;
  const float* a = nullptr;
  Index a_stride = 0;
  const float* b = nullptr;
  Index b_stride = 0;
  float* c = nullptr;
  Index c_stride = 0;
  bool accumulate = false;
  /// Whether each product points the first stream of weights at the B after its own.
  bool fetches_next_b = false;
};

/// A Winograd transform along one axis, for `count` groups of points. A point is `width` neighbouring floats.
struct Sweep {
  const float* from = nullptr;
  Index from_point = 0;
  Index from_next = 0;
  float* to = nullptr;
  Index to_point = 0;
  Index to_next = 0;
  Index count = 0;
  Index width = 0;
};

inline constexpr int most_scheme_taps = 7;
inline constexpr int most_scheme_outputs = 7;
inline constexpr int most_scheme_positions = 15;

/// Transforms one panel of packed filters, [channel blocks, filter rows, filter columns, block, panel], into one
/// row of transformed filters, each [channels, panel].
struct FilterSweep {
  static constexpr Index channel_block = 16;
  const float* from = nullptr;
  Index channels = 0;
  /// A row of the vertical scheme's `filter_matrix`.
  std::span<const float> row_factors;
  float* to = nullptr;
  Index to_point = 0;
};

/// A scheme's transforms for a tile of `outputs` results. A short tile needs only some of the scheme's positions.
struct TileForm {
  int outputs = 1;
  int inputs = 1;
  /// A bit for each position that it writes and reads.
  unsigned positions = 1;
  /// Points outside [first, last) are zeros. The width is at least one vector.
  void (*transform_input)(const Sweep&, int first, int last) = nullptr;
  /// Stores the first `kept` results, in whole vectors. In the addend, a point is a row and a group is `addend_next`.
  void (*transform_output)(const Sweep&, int kept, const Finish&, Index addend_next) = nullptr;

  bool uses(Index position) const { return (positions >> position & 1U) != 0; }
};

/// A way to get `outputs` neighbouring results of a one-dimensional filter with `positions` multiplications.
struct Scheme {
  int taps = 1;
  int stride = 1;
  int outputs = 1;
  int positions = 1;
  /// The first positions each have a transformed filter, and any others share the last.
  int filters = 1;
  /// The first positions each start a sum, and any others add to those sums in turn.
  int sums = 1;
  std::array<std::array<float, most_scheme_taps>, most_scheme_positions> filter_matrix{};
  void (*transform_filter)(const FilterSweep&) = nullptr;
  /// Element n is the shortest with more than n outputs.
  std::array<TileForm, most_scheme_outputs> forms{};

  Index filter_of(Index position) const { return position < filters ? position : filters - 1; }
  Index sum_of(Index position) const { return position < sums ? position : position - sums; }
  const TileForm& whole() const { return forms[outputs - 1]; }
};

/// One output row of a depthwise convolution of at least one vector of channels.
struct DepthwiseRow {
  /// The input rows that lie under the filter, and their taps: [rows, taps, channels] at `weight_pitch`.
  Index rows = 0;
  const float* from = nullptr;
  Index from_row = 0;
  /// If the rows are kept in a ring: how many come before its end, and its size.
  Index rows_before_wrap = std::numeric_limits<Index>::max();
  Index ring_size = 0;
  Index from_pitch = 0;
  const float* weights = nullptr;
  Index weight_pitch = 0;
  Index inputs = 0;
  Index outputs = 0;
  Index taps = 0;
  Index stride = 1;
  Index dilation = 1;
  Index pad = 0;
  Index channels = 0;
  float* to = nullptr;
  Index to_pitch = 0;
  Finish finish;
  /// In three dimensions, the input planes under the filter, and how far apart they and their taps are.
  Index planes = 1;
  Index from_plane = 0;
  Index weight_plane = 0;
};

/// What makes such a row that of a grouped convolution, whose filters are whole vectors. A vector's weights are
/// [channels, rows, taps, lanes].
struct Groups {
  /// Of each group. The filters are a multiple of the lanes, or divide them and are no fewer than the channels.
  Index channels = 1;
  Index filters = 1;
  Index taps = 1;
  Index filter_size = 0;
  /// For each vector of filters, the input channel that its reads start at; for each filter, its group's from there.
  const Index* starts = nullptr;
  const std::int32_t* lanes_read = nullptr;
};

/// A NaN wins a maximum or a minimum.
enum class Fold : std::uint8_t { sum, max, min, product };

/// `count` lines of `width` floats, each folded from the lines at `offsets`, of which there is at least one.
struct Combine {
  Fold fold = Fold::sum;
  const float* from = nullptr;
  std::span<const Index> offsets;
  /// For a sum: either a factor for each offset and a bias, or a divisor for the result.
  const float* weights = nullptr;
  float bias = -0.0F;
  float divisor = 1;
  float* to = nullptr;
  Index width = 0;
  Index count = 1;
  Index from_next = 0;
  Index to_next = 0;
};

/// A matrix with any strides.
template <class T>
struct Grid {
  T* data = nullptr;
  Index row = 0;
  Index column = 1;
};

/// Layer normalisation of rows. The scale and the bias may be null, and their columns are 0 or 1 apart.
struct Normalise {
  Index count = 0;
  float epsilon = 0;
  bool centre = true;
  Grid<const float> scale;
  Grid<const float> bias;
};

/// Of `scale * row + mask`; the mask may be null.
struct SoftmaxRows {
  Index count = 0;
  float scale = 1;
  Grid<const float> mask;
  bool logarithm = false;
};

/// clamp(from * scales + shifts), with the product rounded. The columns of the scales and shifts are 0 or 1 apart.
struct Scaling {
  Index rows = 0;
  Index columns = 0;
  Grid<const float> from;
  Grid<const float> scales;
  Grid<const float> shifts;
  Grid<float> to;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// Resamples a line whose every vector of outputs draws on one vector of inputs. The last may overlap the one before.
struct LineTaps {
  Index outputs = 0;
  Index taps = 1;
  /// For each vector, where its inputs start; and [vectors, taps, lanes] of places from there, and of weights.
  const std::int32_t* starts = nullptr;
  const std::int32_t* places = nullptr;
  const float* weights = nullptr;
};

/// An elementwise function of whole vectors, whose elements may be of another type than float. Truth is the float 1
/// and falsehood 0. The result may be one of the operands.
struct MapCall {
  std::array<const float*, 3> operands{};
  float* result = nullptr;
  Index count = 0;
  float alpha = 0;
  float beta = 0;
};
using Map = void (*)(const MapCall&);
/// The same for up to 512 floats, by the function's reference.
void map_singly(const Elementwise& operation, const MapCall& call);

/// A quotient or a remainder of signed integers, by the reference.
Index divide_singly(Function function, Index x, Index y);

/// Converts whole vectors of elements as `convert_elements` does.
using Conversion = void (*)(const void* from, void* to, Index count);

/// Whether a box's intersection over union with any rival of its group passes a threshold.
struct OverlapTest {
  static constexpr Index columns = 6;
  std::array<float, 4> box{};
  float area = 0;
  float group = 0;
  /// Columns of the four corners, the areas and the groups. They are read in whole vectors.
  const float* rivals = nullptr;
  Index pitch = 0;
  Index count = 0;
  /// Added to the sides of the intersection.
  float margin = 0;
  float threshold = 0;
  bool inclusive = false;
};

struct NarrowRoutines;
struct PairedRoutines;

struct Routines {
  std::string_view name;
  /// Floats in a vector, and columns in a panel of packed weights.
  Index lanes = 0;
  Index panel = 0;
  /// The steps of the depth that a tile of a product takes between two prefetches.
  Index turn = 0;

  void (*multiply)(const Product&) = nullptr;
  /// The same for a B of 16-bit floats that `conversion_for` can widen. It takes whole panels, up to `tile_rows` rows,
  /// and no table but `row_offsets`.
  void (*multiply_halves)(const Product&, DType) = nullptr;
  void (*multiply_series)(const ProductSeries&, Lookahead&) = nullptr;
  /// Adds a matrix whose rows are lines to another.
  void (*accumulate)(Grid<const float> from, Grid<float> to, Index rows, Index columns) = nullptr;
  /// Copies a matrix through `Finish`.
  void (*finish)(Grid<const float> from, Grid<float> to, Index rows, Index columns, const Finish&) = nullptr;
  std::span<const Scheme> schemes;
  void (*depthwise)(const DepthwiseRow&) = nullptr;
  void (*grouped)(const DepthwiseRow&, const Groups&) = nullptr;
  void (*combine)(const Combine&) = nullptr;
  float (*fold_line)(Fold, const float* from, Index count) = nullptr;
  void (*fold_rows)(Fold, Grid<const float> from, Index rows, Index columns, Grid<float> to) = nullptr;
  /// For each of at least a vector of columns: the largest of `sign` times its elements, and the first row that has it,
  /// as a float. A NaN wins.
  void (*find_best_rows)(Grid<const float> from, Index rows, Index columns, float sign, float* best,
                         float* places) = nullptr;
  /// For as many columns: their sums, or with `centres` those of the squared distances from them.
  void (*sum_columns)(Grid<const float> from, Index rows, Index columns, const float* centres, float* sums) = nullptr;
  /// Adds a row to running totals, and stores them.
  void (*accumulate_row)(const float* from, double* totals, float* to, Index count) = nullptr;
  /// The inner product of `line` with each row of `matrix`, whose rows are lines of `depth` floats.
  void (*dot_rows)(const float* line, Grid<const float> matrix, Index rows, Index depth, float* to) = nullptr;
  /// Moves bit patterns, so it serves every type of four bytes.
  void (*copy)(Grid<const float> from, Grid<float> to, Index rows, Index columns) = nullptr;
  /// For at least 16 rows, and as many columns or a dense target with two or three. The source's rows are neighbours,
  /// as are the target's columns.
  void (*transpose_bytes)(const char* from, Index from_column, char* to, Index to_row, Index rows,
                          Index columns) = nullptr;
  void (*resample_line)(const float* from, float* to, const LineTaps&) = nullptr;
  /// In these, `to` may be `from`.
  void (*softmax)(Grid<const float> from, Grid<float> to, Index rows, const SoftmaxRows&) = nullptr;
  void (*normalise)(Grid<const float> from, Grid<float> to, Index rows, const Normalise&) = nullptr;
  void (*scale_rows)(const Scaling&) = nullptr;
  /// For operands of this type. These give null for what has no vector form.
  Map (*map_for)(Function, DType) = nullptr;
  /// Writes truth values as they are stored, a byte each. Null for other functions and types.
  Map (*comparison_for)(Function, DType) = nullptr;
  Conversion (*conversion_for)(DType from, DType to) = nullptr;
  Map cube = nullptr;
  /// On floats: x / alpha, rounded, plus beta; the same without the rounding and beta; and (x - beta) * alpha.
  Map quantise = nullptr;
  Map unscale = nullptr;
  Map dequantise = nullptr;
  /// x * (alpha * y + z) ^ -beta, for a positive base.
  Map damp = nullptr;
  /// Writes the positions of the values in [low, high], and gives their number. There must be room for `count`.
  Index (*find_between)(const float* from, Index count, float low, float high, std::int32_t* positions) = nullptr;
  /// The same for all other values, NaN among them.
  Index (*find_outside)(const float* from, Index count, float low, float high, std::int32_t* positions) = nullptr;
  /// The same for the bytes that are not zero.
  Index (*find_set)(const std::uint8_t* from, Index count, std::int32_t* positions) = nullptr;
  Index (*count_set)(const std::uint8_t* from, Index count) = nullptr;
  /// Writes the level of each pixel of `width` floats, at least one vector: the bits of its largest magnitude, which
  /// order as magnitudes do, with NaN on top. Gives the lowest level and the highest.
  std::array<std::int32_t, 2> (*measure_levels)(Grid<const float> pixels, Grid<std::int32_t> levels, Index rows,
                                                Index columns, Index width) = nullptr;
  bool (*any_overlap)(const OverlapTest&) = nullptr;
  const PairedRoutines* paired = nullptr;
  const NarrowRoutines* narrow = nullptr;
};

/// The instruction sets that this processor has, the best first.
std::span<const Routines> available_routines();

/// These lack `name` and `narrow`.
const Routines& baseline_routines();
const Routines& avx2_routines();
const Routines& avx512_routines();

}  // namespace ferrule::cpu
