// Everything that the host chooses for one implicit GEMM, D[M, N] = A[M, K] x B[K, N]. A row of A is the window of one
// output pixel, a column of B is one filter, and K runs over taps and channels.
//
// The host writes a struct `Settings` that derives from one of the three below and overrides some of its constants.
// It also names these types:
//   A, B, Accumulator  the MMA's elements. FP32 operands on the tensor cores are TF32, unless they are split
//   Output             the element that is stored
//   Outputs, Extras    TypeLists of OutputColumns and of Extra
//   Wgmma              on Hopper, the instruction; see gemm/wgmma.hpp
// and it writes the device function `epilogue`, of one result and one element of each extra.
#pragma once

template <class... Types>
struct TypeList {};

/// Output number `number` takes `count` columns from `first`.
template <int number, int first, int count>
struct OutputColumns {
  static constexpr int index = number, first_column = first, channels = count;
};

/// How the neighbouring channels of a fragment move.
enum class Access {
  strided,  ///< one by one
  vector,   ///< together
  uniform,  ///< the whole tensor is one number, such as a scale
};

/// A tensor that the epilogue reads, such as a residual. It may be the very memory that the result replaces.
template <int number, class T, Access how>
struct Extra {
  typedef T Element;
  static constexpr int index = number;
  static constexpr Access access = how;
};

/// What the accumulators start from.
enum class Initial {
  bias,
  zero,        ///< for codes, whose bias comes with their scales
  zero_point,  ///< the correction for A's zero point; see quantised.cuh
};

struct GemmSettings {
  /// N, padded to a multiple of 32.
  static constexpr int n = 32;
  static constexpr int channels = 0;
  static constexpr int taps_y = 1, taps_x = 1, stride_y = 1, stride_x = 1, dilation_y = 1, dilation_x = 1;
  /// Whether the tensors have a third spatial axis, z. Taps count along x, then y, then z.
  static constexpr bool is_volume = false;
  static constexpr int taps_z = 1, stride_z = 1, dilation_z = 1;
  /// Whether row i of A is just input pixel i.
  static constexpr bool is_matrix = false;

  /// K is cut into blocks of this many bytes, which are the rows of shared memory. A tap has `k_blocks` of them, and
  /// the last may be part empty.
  static constexpr int k_block_bytes = 128, k_blocks = 1;
  /// Whether a pixel fits in 16 bytes, so that a K block holds several taps. `k_blocks` then counts all of K.
  static constexpr bool folds_taps = false;
  /// Whether FP32 operands go to the tensor cores as three bfloat16 parts; see split_operands.cuh.
  static constexpr bool splits_operands = false;
  /// A 1x1 convolution of a second tensor, which follows the first along K.
  static constexpr int shortcut_channels = 0, shortcut_k_blocks = 0, shortcut_stride = 1;

  /// Those of one group of a grouped convolution, whose tiles read only the groups that they meet. 0 without groups.
  static constexpr int group_channels = 0, group_filters = 1;
  /// A transposed convolution, whose own window is kernel_y x kernel_x, gives scatter_y x scatter_x pixels for each
  /// row. Each such phase has `phase_columns` columns; 0 for any other GEMM.
  static constexpr int phase_columns = 0, scatter_y = 1, scatter_x = 1, kernel_y = 1, kernel_x = 1;
  static constexpr int scatter_z = 1, kernel_z = 1;
  /// Whether the MMAs may give a NaN or an infinity where the model's own sum has none; see non_finite.cuh.
  static constexpr bool spreads_nans = false;

  /// Whether the previous kernel writes B, which otherwise is loaded before that has finished.
  static constexpr bool waits_for_b = false;

  /// Whether A and B are codes, whose sums are scaled for each column.
  static constexpr bool is_quantised = false;
  /// Whether A's scale and zero point are only known when it runs.
  static constexpr bool is_dynamic = false;
  static constexpr Initial initial = Initial::bias;
  /// The tensor cores keep 14 bits of a sum of FP8 products. Unless this is 0, they sum at most so many slices of 32
  /// bytes along K, and FP32 additions promote those partial sums into the accumulators.
  static constexpr int promoted_slices = 0;
  /// The most taps that lie beyond one side of the image, where that decides the correction for a zero point.
  static constexpr int border_taps_y = 0, border_taps_x = 0;

  static constexpr int outputs = 1;
  /// B's columns are permuted in runs of this many, of which each lane of a row gets a quarter. 64 lets a thread
  /// store 16 codes at once.
  static constexpr int column_span = 32;
  /// The neighbouring channels that a thread finishes and stores together.
  static constexpr int fragment_width = 8;
  /// Only a lone output may end in part of a fragment, which then has this many channels.
  static constexpr int tail_channels = 0;
  static constexpr Access output_access = Access::strided;
  /// Whether every output and extra has one pitch for all its rows, so that a row's number needs no division.
  static constexpr bool has_flat_rows = false;

  /// Whether the Settings' function `prologue(element, constants)` is applied to A first, and the constants that it
  /// takes for each channel.
  static constexpr bool has_prologue = false;
  static constexpr int prologue_constants = 0;

  /// See row_norms.cuh.
  static constexpr bool normalises_a = false, normalises_residual = false, gives_moments = false;

  static constexpr int blocks_per_sm = 1;
};

enum class Schedule {
  cooperative,  ///< the consumer warpgroups share a tile
  ping_pong,    ///< they take whole tiles in turn, so that one's epilogue hides behind the other's MMAs
};

/// For hopper_kernel.cuh.
struct HopperSettings : GemmSettings {
  static constexpr Schedule schedule = Schedule::cooperative;
  /// Consumer warpgroups. Each issues `mmas_m` MMAs of 64 x `tile_n` for every 32 bytes of K.
  static constexpr int consumers = 1, mmas_m = 1, tile_n = 64;
  static constexpr int a_stages = 2, b_stages = 2;
  /// Whether a block loads its columns of B once, and keeps them.
  static constexpr bool resident_b = false;
  /// With 0 a tile is a run of rows, and A is loaded for each tap. Otherwise it is a patch of squares of 8x8 pixels,
  /// this many across, which is loaded once with its halo and read in place by every tap.
  static constexpr int patch_squares_x = 0;
  /// Blocks of a cluster that share one tile's K loop. Their partial sums are added in a fixed order.
  static constexpr int split_k = 1;
  /// Blocks of a cluster, with a tile each, that share the loads of B.
  static constexpr int multicast = 1;
  /// The MMAs along K that the last K block of a tap needs.
  static constexpr int last_k_slices = 4;
  /// The registers that a consumer thread takes over from the producers with setmaxnreg, or 0.
  static constexpr int consumer_registers = 0;
  /// How many fragments ahead the extras are loaded.
  static constexpr int prefetched_fragments = 1;
  /// Whether the last output takes the 2x2 maxima. The results themselves are then stored only if there are two.
  static constexpr bool pools = false;
  /// The bytes of B for a 1x1 convolution that follows, or 0; see chained_product.cuh.
  static constexpr int next_b_bytes = 0;
  /// Whether anything but that convolution reads the results.
  static constexpr bool stores_results = true;
};

/// For warp_kernel.cuh.
struct WarpSettings : GemmSettings {
  /// The warps along K take turns at a stage, and add their partial sums at the end.
  static constexpr int warps_m = 1, warps_n = 1, warps_k = 1;
  /// A warp has `mmas_m` x 16 rows and `warp_n` columns.
  static constexpr int mmas_m = 1, warp_n = 32;
  static constexpr int pipeline_stages = 2;
  static constexpr bool uses_tensor_cores = false;
  /// Whether a tile's pixels are loaded once, with a halo, for all the taps along x. The window then moves by 1 along
  /// x, and a line of the result is as long as one of the input.
  static constexpr bool has_halo = false;
  /// Whether the rows of the grid share each tile's K loop; see grid_split_k.cuh.
  static constexpr bool splits_k = false;
};

/// For stem_kernel.cuh, whose Settings also name the types `Input` and `Pooled`. Results wait for pooling in the
/// latter.
struct StemSettings : GemmSettings {
  /// Each warp has `mmas_m` x 16 rows, and takes `tile_n` columns at a time.
  static constexpr int warps = 4, mmas_m = 1, tile_n = 32;
  /// The convolution's results that a tile computes.
  static constexpr int tile_y = 1, tile_x = 1;
  /// The window of a max pool, of which only the results are stored. `pool_y` is 0 without one.
  static constexpr int pool_y = 0, pool_x = 1, pool_stride = 1;
  static constexpr bool uses_wgmma = false;
  /// What pads the image.
  static constexpr int zero_point = 0;
};

/// The settings, and what follows from them for every kernel.
template <class S>
struct GemmConfig : S {
  static constexpr int plane_taps = S::taps_y * S::taps_x, taps = S::taps_z * plane_taps;
  /// Elements in a K block, and in each of its vectors of 16 bytes.
  static constexpr int k_block = S::k_block_bytes / sizeof(typename S::A), k_vector = 16 / sizeof(typename S::A);
  /// What a K block of one column of B takes.
  static constexpr int b_row_bytes = S::splits_operands ? 6 * k_block : S::k_block_bytes;
  /// Codes have different scales in each term, so a shortcut then has accumulators of its own.
  static constexpr bool splits_terms = S::is_quantised && S::shortcut_k_blocks != 0;
  /// The rows of the table of initial values.
  static constexpr int border_classes =
      (S::border_taps_y + 1) * (S::border_taps_y + 1) * (S::border_taps_x + 1) * (S::border_taps_x + 1);

  static_assert(sizeof(typename S::A) == sizeof(typename S::B), "A and B share their K blocks");
  static_assert(S::k_block_bytes == 32 || S::k_block_bytes == 64 || S::k_block_bytes == 128, "a row is one swizzle");
  static_assert(S::n % S::column_span == 0, "B has whole spans");
  static_assert(S::is_quantised == (sizeof(typename S::A) == 1), "codes have scales, and nothing else has");
  static_assert(!splits_terms || S::initial == Initial::zero, "a shortcut has no zero point");
  static_assert(!S::is_quantised || !S::spreads_nans, "non_finite.cuh knows no scales");

  static_assert(!S::splits_operands || (k_block == 32 && S::spreads_nans), "split_operands.cuh has one form");

  /// How far a tap lies from the first of its window.
  static DEVICE constexpr int tap_x(int tap) { return tap % S::taps_x * S::dilation_x; }
  static DEVICE constexpr int tap_y(int tap) {
    return (S::is_volume ? tap % plane_taps : tap) / S::taps_x * S::dilation_y;
  }
  static DEVICE constexpr int tap_z(int tap) { return S::is_volume ? tap / plane_taps * S::dilation_z : 0; }

  /// Where K starts for the tile that starts at `column`. Mirrors `Bands::first_channel`.
  static DEVICE int first_channel(u32 column) {
    constexpr int alignment = k_vector > 8 ? k_vector : 8;
    return column / S::group_filters * S::group_channels / alignment * alignment;
  }
};
