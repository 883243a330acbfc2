// The loader and the MMAs of stem_kernel.cuh. A block keeps a patch of the input in shared memory, with four channels
// for each pixel, so that one read is a thread's share of a tap.
#pragma once

#include "gemm/accumulators.cuh"
#include "gemm/epilogue.cuh"
#include "mma.cuh"
#if __CUDA_ARCH__ >= 900
#include "hopper.cuh"
#endif

template <class S>
struct StemConfig : GemmConfig<S> {
  static constexpr int threads = S::warps * 32, results = S::tile_y * S::tile_x;
  /// An MMA takes 32 bytes of K.
  static constexpr int taps_per_step = 8 / sizeof(typename S::A);
  static constexpr int steps = (GemmConfig<S>::taps + taps_per_step - 1) / taps_per_step;
  static constexpr int patch_height = (S::tile_y - 1) * S::stride_y + (S::taps_y - 1) * S::dilation_y + 1;
  static constexpr int patch_width = (S::tile_x - 1) * S::stride_x + (S::taps_x - 1) * S::dilation_x + 1;
  /// A volume's tile is one plane of results, and its patch has a plane for each tap along z.
  static constexpr int plane_pixels = patch_height * patch_width;
  /// The outputs of a tile.
  static constexpr int outputs_y = S::pool_y ? (S::tile_y - S::pool_y) / S::pool_stride + 1 : S::tile_y;
  static constexpr int outputs_x = S::pool_y ? (S::tile_x - S::pool_x) / S::pool_stride + 1 : S::tile_x;
  /// B is 8 x 16-byte core matrices: for each step and each 8 columns, one for either half of the step's K.
  static constexpr int b_vectors = steps * S::n * 2;
  /// A pixel of the patch.
  typedef Vector<u32, sizeof(typename S::A)> Cell;

  static_assert(S::channels <= 4, "a cell has four channels");
  static_assert(results <= S::warps * S::mmas_m * 16, "each result has a row");
  static_assert(S::n % S::tile_n == 0, "the columns are whole passes");
};

/// The results of a tile that are one thread's rows of the GEMM, 8 apart.
template <class Config>
struct StemRows {
  static constexpr u32 warp_rows = Config::mmas_m * 16, width = Config::tile_x;
  /// Then they lie at fixed distances from the first, and share its registers.
  static constexpr bool are_regular = width % 8 == 0 && (warp_rows % width == 0 || width % warp_rows == 0) &&
                                      Config::results == Config::warps * warp_rows;
  u32 first;

  DEVICE StemRows() : first(threadIdx.x / 32 * warp_rows + threadIdx.x % 32 / 4) {}

  DEVICE u32 number(int i) const { return first + 8 * i; }
  DEVICE bool exists(int i) const { return are_regular || number(i) < Config::results; }
  DEVICE u32 y(int i) const { return are_regular ? first / width + 8 * i / width : number(i) / width; }
  DEVICE u32 x(int i) const { return are_regular ? first % width + 8 * i % width : number(i) % width; }
  /// Where in the patch its window starts.
  DEVICE int window(int i) const {
    return exists(i) ? (int)y(i) * Config::stride_y * Config::patch_width + (int)x(i) * Config::stride_x : 0;
  }
};

struct StemTile {
  u32 image;
  /// Of its first output, and of its first convolution result.
  int y, x, top, left, z;
};

template <class Config>
DEVICE StemTile stem_tile(u32 index, const StemParams& params) {
  StemTile tile;
  tile.x = params.scheduler.patches_across.peel(index) * Config::outputs_x;
  tile.y = params.scheduler.patches_down.peel(index) * Config::outputs_y;
  tile.z = Config::is_volume ? params.scheduler.patches_deep.peel(index) : 0;
  tile.image = index;
  tile.top = tile.y * Config::pool_stride - params.pool_top;
  tile.left = tile.x * Config::pool_stride - params.pool_left;
  return tile;
}

/// A thread's pixels of a patch, which wait in registers while the previous tile is multiplied.
template <class Config>
class PatchLoader {
 public:
  DEVICE explicit PatchLoader(const WeightParams& weights) {
#pragma unroll
    for (int i = 0; i < 4 * Config::prologue_constants; ++i)
      constants_[i % 4][i / 4] = __ldg((const float*)weights.channel_table + i / 4 * 8 + i % 4);
  }

  DEVICE void load(const ImageParams& input, const StemTile& tile) {
    const int top = tile.top * Config::stride_y - input.pad_top, left = tile.left * Config::stride_x - input.pad_left;
    const Input* image = (const Input*)input.base + tile.image * input.image;
    inside_ = 0;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const u32 index = threadIdx.x + pass * Config::threads;
      const u32 plane = Config::is_volume ? index / Config::plane_pixels : 0,
                place = index - plane * Config::plane_pixels;
      const u32 z = Config::is_volume ? tile.z * Config::stride_z - input.pad_front + plane * Config::dilation_z : 0;
      const u32 y = top + place / Config::patch_width, x = left + place % Config::patch_width;
      const bool inside =
          index < pixels && y < input.height && x < input.width && (!Config::is_volume || z < input.depth);
      const Input* pixel = image + ((int)z * input.z + (int)y * input.y + (int)x * input.x);
      inside_ |= (u32)inside << pass;
#pragma unroll
      for (int c = 0; c < 4; ++c, pixel += input.channel)
        held_[pass][c] = c < Config::channels && inside ? *pixel : Input{};
    }
  }

  DEVICE void store(typename Config::Cell* patch) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (threadIdx.x + pass * Config::threads >= pixels) continue;
      float values[4] = {};
#pragma unroll
      for (int c = 0; c < Config::channels; ++c) values[c] = Config::prologue(held_[pass][c], constants_[c]);
      Cell cell = Cell::nearest(values);
      // Otherwise the zeros that were held for it are the padding already.
      if ((Config::has_prologue || Config::zero_point != 0) && !(inside_ >> pass & 1))
        cell = filled<typename Config::A, 4>(Config::zero_point);
      patch[threadIdx.x + pass * Config::threads] = bit_cast<typename Config::Cell>(cell);
    }
  }

 private:
  typedef typename Config::Input Input;
  typedef Packet<typename Config::A, 4> Cell;
  static constexpr int pixels = Config::taps_z * Config::plane_pixels;
  static constexpr int passes = (pixels + Config::threads - 1) / Config::threads;
  static_assert(passes <= 32, "a word has a bit for each pass");

  Input held_[passes][4];
  u32 inside_;
  float constants_[4][Config::prologue_constants + 1];
};

/// One step's fragment of A, for the rows whose windows start at `windows[0]` and `windows[1]`. A thread's two words
/// of a row are one tap of 16-bit floats, or two taps of codes.
template <class Config>
DEVICE void read_taps(u32 (&a)[4], const typename Config::Cell* patch, const int* windows, int step) {
  constexpr int words = sizeof(typename Config::Cell) / 4;
#pragma unroll
  for (int part = 0; part < 2 / words; ++part) {
    // Taps past the last have weights of zero, which would turn an infinite pixel into NaN.
    const int first = step * Config::taps_per_step + part * 4, wanted = first + (int)threadIdx.x % 4;
    const int tap = min(wanted, Config::taps - 1);
    const bool exists = first + 3 < Config::taps || wanted < Config::taps;
    const int offset = Config::tap_z(tap) / Config::dilation_z * Config::plane_pixels +
                       Config::tap_y(tap) * Config::patch_width + Config::tap_x(tap);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const typename Config::Cell cell =
          first < Config::taps ? (patch + offset)[windows[row]] : typename Config::Cell{};
#pragma unroll
      for (int i = 0; i < words; ++i) a[row + 2 * (part + i)] = exists ? cell.at[i] : 0;
    }
  }
}

/// With mma.sync, for all of a warp's rows at once.
template <class Config, bool = Config::uses_wgmma>
struct StemMma {
  static constexpr int mmas = Config::mmas_m;
  typedef Accumulators<Config, mmas, Config::tile_n> Results;

  static DEVICE void publish_b() {}

  static DEVICE void run(Results& accumulators, const typename Config::Cell* patch, const int* windows,
                         const uint4* b_tile) {
#pragma unroll
    for (int step = 0; step < Config::steps; ++step) {
      u32 a[mmas][4], b[4];
#pragma unroll
      for (int m = 0; m < mmas; ++m) read_taps<Config>(a[m], patch, windows + 2 * m, step);
#pragma unroll
      for (int n = 0; n < Config::tile_n / 16; ++n) {
        load_matrices(b, shared_address(b_tile + step * Config::n * 2 + n * 32 + threadIdx.x % 32));
#pragma unroll
        for (int i = 0; i < mmas * 2; ++i) {
          mma_sync<Config>(&accumulators.at[i / 2][n * 8 + i % 2 * 4], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
        }
      }
    }
  }
};

#if __CUDA_ARCH__ >= 900
/// With wgmma, whose A is in registers, for 16 of a warp's rows at a time.
template <class Config>
struct StemMma<Config, true> {
  static constexpr int mmas = 1;
  typedef Accumulators<Config, mmas, Config::tile_n> Results;

  static DEVICE void publish_b() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  static DEVICE void run(Results& accumulators, const typename Config::Cell* patch, const int* windows,
                         const uint4* b_tile) {
    constexpr bool promotes = Config::promoted_slices > 0;
    constexpr int steps = Config::steps, batch = promotes               ? 1
                                                 : steps <= 7           ? steps
                                                 : (steps + 1) / 2 <= 8 ? (steps + 1) / 2
                                                                        : 8;
    // Unswizzled, the halves of a step lie 128 bytes apart, and the groups of columns 256.
    const u32 b = shared_address(b_tile) / 16 % 0x4000 + (8 << 16);
#pragma unroll
    for (int first = 0; first < steps; first += batch) {
      u32 a[batch][4];
#pragma unroll
      for (int i = 0; i < batch; ++i) read_taps<Config>(a[i], patch, windows, first + i);
      Results partial;
      auto& sums = (promotes ? partial : accumulators).at;
      fence_registers(sums);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < batch && first + i < steps; ++i)
        Config::Wgmma::issue(sums[0], a[i], b + (first + i) * Config::n * 2, 16, !promotes);
      wgmma_commit();
      wgmma_wait<0>();
      fence_registers(sums);
#pragma unroll
      for (int i = 0; promotes && i < Config::tile_n / 2; ++i) accumulators.at[0][i] += sums[0][i];
    }
  }
};
#endif
