// The inner loops for types that are narrower than a float. A word is the four bytes that one lane multiplies and adds
// in one instruction: a quad of 8-bit codes, or a pair of 16-bit integers or of BF16 numbers.
#pragma once

#include <utility>

#include "backends/cpu/simd/routines.hpp"

namespace ferrule::cpu {

using Byte = std::uint8_t;

/// The micro-kernel takes two words of the depth in each turn of its loop.
inline constexpr Index turn_bytes = 8;

/// A series of products C = A B, or C += A B, each of one panel. Distances are in words.
struct WordProduct {
  Index count = 1;
  Index rows = 0;
  /// Of the panel's columns.
  Index vectors = 0;
  Index turns = 0;
  /// It needs no alignment, and its distances are in bytes.
  const Byte* a = nullptr;
  Index a_pitch = 0;
  Index a_next = 0;
  /// Aligned panels of [words, Routines::panel].
  const std::int32_t* b = nullptr;
  Index b_next = 0;
  std::int32_t* c = nullptr;
  Index c_pitch = 0;
  Index c_next = 0;
  bool accumulate = false;
  /// Where given, the accumulators start as the sum of these. Those of the columns move on by `c_next`.
  const std::int32_t* row_terms = nullptr;
  const std::int32_t* column_terms = nullptr;
  /// Weights that are needed next. Each turn of each tile fetches them, and moves this on by up to 128 bytes.
  std::uintptr_t ahead = 0;
  Index ahead_step = 0;
};

/// One way to multiply words.
struct WordKernel {
  void (*multiply)(WordProduct&) = nullptr;
  Index tile_rows = 1;
  /// For the cost model: what one vector of words takes.
  double cycles = 1;
};

/// Two neighbouring codes that were taken out of A because their products might saturate.
struct Outlier {
  std::uint32_t place;
  std::array<std::int16_t, 2> values;

  Index row() const { return place >> 16U; }
  Index pair() const { return place & 0xFFFFU; }
};

/// Rows of codes that are to become A. Both sides have whole vectors in each row, and `to` may be `from`.
struct CodeRows {
  Grid<const Byte> from;
  Grid<Byte> to;
  Index rows = 0;
  Index depth = 0;
  /// How many columns of B they will meet.
  Index columns = 0;
  /// The bits that make the codes unsigned.
  Byte flip = 0;
  std::int32_t* row_sums = nullptr;
  /// With room for one for each pair.
  Outlier* outliers = nullptr;
};

/// How A stands for the codes: with its outliers, it is the unsigned codes less `centre`.
struct Centring {
  int centre = 0;
  /// Whether `NarrowRoutines::paired_quads` may read it.
  bool is_paired = false;
  Index outliers = 0;
};

/// A matrix of floats, 32-bit integers or codes, with neighbouring columns. Its pitch is in elements.
struct Plane {
  char* data;
  Index pitch;
  DType dtype;
};

/// One step of a chain, which changes the value v.
struct ChainStep {
  enum class Kind : std::uint8_t {
    affine,    ///< v * a + b
    divide,    ///< v / a
    add,       ///< (v * a + b) + (operand - zero) * c, with both terms rounded
    multiply,  ///< v * ((operand - zero) * c)
    prelu,     ///< with the slope (operand - zero) * c
    clamp,     ///< into [a, b]
    round,     ///< to a whole number in [a, b]
    leaky,     ///< with the slope a
    lookup,    ///< table[v]
    function,  ///< map(v), with the parameters a and b
  };
  Kind kind = Kind::affine;
  float a = 1;
  float b = 0;
  float c = 1;
  int operand = 0;
  int zero = 0;
  const float* table = nullptr;
  Map map = nullptr;
};

/// Elementwise steps on values that stay in registers. Some elements are computed twice, so the target overlaps
/// nothing.
struct ChainCall {
  /// For the columns of a product, of which there are at most `most_columns`. Either array may be null.
  struct Scaling {
    static constexpr Index most_columns = 256;
    const float* scales = nullptr;
    const float* bias = nullptr;
    float scale_factor = 1;
  };

  const Plane* operands = nullptr;
  /// v starts as this less `first_zero`. Rows of 32-bit integers can be read in whole vectors.
  Plane first{};
  int first_zero = 0;
  /// With this, v then becomes v * (scales * scale_factor) + bias.
  const Scaling* scaling = nullptr;
  std::span<const ChainStep> steps;
  /// A code is v rounded to even, plus `target_zero`, saturated.
  Plane target{};
  int target_zero = 0;
  Index rows = 0;
  Index columns = 0;
};

/// One output row of a depthwise convolution of codes with 3 by 3 taps, whose columns are neighbours and start at most
/// one before the input. It has at least a vector of channels.
struct CodeDepthwiseRow {
  /// The input's rows under the filter, which are null outside it.
  std::array<const Byte*, 3> from{};
  Index pitch = 0;
  DType dtype = DType::u8;
  int zero = 0;
  Index inputs = 0;
  Index outputs = 0;
  /// 1 or 2.
  Index stride = 1;
  Index pad = 0;
  /// [taps, channels] of floats, or [columns, channels] of quads that hold a column's three weights. The sums are
  /// floats or integers to match.
  Grid<const std::int32_t> weights;
  Index channels = 0;
  Grid<std::int32_t> to;
};

/// The transforms of Winograd's F(4x4, 3x3) in integers. A tile's 36 positions come in three sets of two rows.
struct IntegerWinograd {
  static constexpr int outputs = 4;
  static constexpr int inputs = 6;
  static constexpr int positions = 36;
  static constexpr int sets = 3;
  /// The results are exact while the magnitudes of a filter's weights add up to less than this.
  static constexpr Index magnitude_limit = Index{1} << 18;

  /// Of a multiple of two vectors' lanes of channels, from `channel` on. `flip` makes the codes signed.
  void (*transform_input)(const std::array<const Byte*, positions>& pixels, Index channel, Index channels, Byte flip,
                          Byte* to, Index position_bytes) = nullptr;
  /// From a panel of packed quads whose taps are `tap_stride` words apart, to 12 panels of pairs.
  void (*transform_filters)(const std::int32_t* from, Index tap_stride, Index quads, int set, Grid<std::int32_t> to,
                            Index vectors) = nullptr;
  /// The strides of `to` lead to a tile's next row and column. It gets the results plus `terms`, or if those are null,
  /// plus what it holds.
  void (*transform_output)(const std::int32_t* from, Index position_words, const std::int32_t* terms,
                           Grid<std::int32_t> to, Index vectors) = nullptr;
};

/// One panel of 4-bit or 8-bit weights, made unsigned. The low and the high nibbles of a word's bytes are two quads of
/// 4-bit weights, or the halves of one quad of 8-bit weights. Each block of the depth is whole groups of words.
struct NibblePanel {
  const std::int32_t* words = nullptr;
  /// [blocks, panel]. Without `zeros`, all are `zero`.
  const float* scales = nullptr;
  const Byte* zeros = nullptr;
  float zero = 0;
};

struct NibbleShape {
  int bits = 4;
  /// 2 or 4.
  int group_words = 4;
  Index depth = 0;
  Index block = 0;
  Index blocks = 0;
  Index block_groups = 0;

  Index group_depth() const { return group_words * 32 / bits; }
  Index groups() const { return blocks * block_groups; }
};

/// The activations that meet one group of weights, as integers with a common scale, in digits of 8 bits.
struct DigitGroup {
  static constexpr int most_digits = 3;
  /// The lowest digit first.
  std::array<std::array<std::int8_t, 32>, most_digits> digits;
  float scale;
  float sum;
};

struct NarrowRoutines {
  /// Added to the weights in B. It is 128 where the instruction takes them as its unsigned operand.
  int weight_offset = 0;
  /// Whether unsigned codes are A as they are.
  bool takes_unsigned_rows = false;
  WordKernel quads;
  /// Only where products can saturate. It adds two words' products in 16 bits before it widens them.
  WordKernel paired_quads;
  WordKernel pairs;
  /// Only where the processor has it. A and B hold words, in which the depth counts. It takes no `depth_offsets`.
  void (*multiply_bf16)(const Product&) = nullptr;

  Centring (*centre_rows)(const CodeRows&) = nullptr;
  /// Adds their products to the C of a series with one A, whose panels are side by side.
  void (*add_outliers)(std::span<const Outlier>, const WordProduct&) = nullptr;
  /// to = (from + shift) * factor, in whole vectors. It may wrap round.
  void (*scale_words)(const std::int32_t* from, std::int32_t shift, std::int32_t factor, std::int32_t* to,
                      Index count) = nullptr;
  /// C(m, n) -= (row_factors[m] + shift) * column_factors[n].
  void (*subtract_outer_product)(const std::int32_t* row_factors, std::int32_t shift,
                                 const std::int32_t* column_factors, Grid<std::int32_t> c, Index rows,
                                 Index columns) = nullptr;
  /// Only with `multiply_bf16`. It writes zeros up to the end of the last turn, and may fill its last vector.
  void (*round_rows)(Grid<const Byte> floats, Grid<Byte> to, Index rows, Index depth) = nullptr;
  void (*copy_rows)(Grid<const Byte> from, Grid<Byte> to, Index rows, Index bytes) = nullptr;
  /// Makes a panel of [depth, columns] bytes, with the bits `flip` inverted. Zeros fill it up to whole turns.
  void (*pack_panel)(Grid<const Byte> from, Index depth, Index columns, Byte flip, std::int32_t* to) = nullptr;
  /// A maximum, where the pointers and distances are those of codes, which the bits `flip` make unsigned.
  void (*largest_codes)(const Combine&, Byte flip) = nullptr;
  void (*chain)(const ChainCall&) = nullptr;
  void (*depthwise_floats)(const CodeDepthwiseRow&) = nullptr;
  /// Only where one instruction multiplies quads.
  void (*depthwise_quads)(const CodeDepthwiseRow&) = nullptr;
  IntegerWinograd winograd;

  /// Of one row. Three digits keep what a float has, and one rounds to 8 bits.
  void (*split_digits)(const float* from, const NibbleShape&, int digits, DigitGroup* to) = nullptr;
  /// Gives `rows` rows of one panel.
  void (*multiply_nibbles)(const DigitGroup* from, Index rows, int digits, const NibbleShape&, const NibblePanel&,
                           Grid<float> to) = nullptr;
  /// Makes a panel of floats.
  void (*expand_nibbles)(const NibbleShape&, const NibblePanel&, float* to) = nullptr;
};

/// What a processor has beyond its instruction set's base.
enum class Extension : std::uint8_t { none, dot_product, bf16 };

const NarrowRoutines& baseline_narrow_routines(Extension);
const NarrowRoutines& avx2_narrow_routines(Extension);
const NarrowRoutines& avx512_narrow_routines(Extension);

}  // namespace ferrule::cpu
