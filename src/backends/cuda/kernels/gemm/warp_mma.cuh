// A warp's MMAs for warp_kernel.cuh: `run` does those of one step.
#pragma once

#include "convert.cuh"
#include "gemm/accumulators.cuh"
#include "gemm/epilogue.cuh"
#include "gemm/split_operands.cuh"

template <class Config>
using WarpAccumulators = Accumulators<Config, Config::mmas_m, Config::warp_n>;

/// A warp's share of a tile: its first row and column within that, and its place among the warps along K.
struct WarpShare {
  const char* shared;
  int row, column, k_warp, lane;
};

/// Where a lane points ldmatrix for A. With a halo, a tap that leaves its line of the image reads zeros.
template <class Config>
class RowAddresses {
 public:
  DEVICE RowAddresses(const WarpShare& share, const GemmParams& params, u32 tile_row)
      : start_(shared_address(share.shared)),
        row_(share.row + share.lane % 16),
        vector_(share.k_warp * (Config::splits_operands ? 4 : 2) + share.lane / 16),
        width_(params.a.width) {
#pragma unroll
    for (int m = 0; m < Config::mmas_m; ++m)
      x_[m] = split_row<Config>(params.epilogue, tile_row + row_ + m * 16).x - params.a.pad_left;
  }

  /// For MMA `m`, so many `bytes` along K from the warp's first slice.
  DEVICE u32 operator()(u32 step, int m, u32 bytes) const {
    const u32 right = step % Config::steps_per_a * Config::dilation_x;
    const u32 offset = Config::swizzled(row_ + right, vector_);
    const u32 first = start_ + Config::a_stage(step) + offset, down = m * 16 * Config::k_block_bytes;
    if (!Config::has_halo) return (first ^ bytes) + down;
    return (x_[m] + right < width_ ? first + down : start_ + Config::zeros_start + offset % 128) ^ bytes;
  }

 private:
  u32 start_, row_, vector_, width_, x_[Config::mmas_m];
};

enum class Arithmetic { simt, mma_sync, split };

template <class Config, Arithmetic = Config::splits_operands     ? Arithmetic::split
                                     : Config::uses_tensor_cores ? Arithmetic::mma_sync
                                                                 : Arithmetic::simt>
struct WarpMma;

/// With ldmatrix and mma.sync. A slice is the 32 bytes of K that an MMA takes.
template <class Config>
struct WarpMma<Config, Arithmetic::mma_sync> {
  typedef MmaSync<typename Config::A, typename Config::B> Instruction;
  static constexpr int mmas = Config::mmas_m, slices = Config::vectors / 2 / Config::warps_k;

  struct Fragments {
    u32 a[mmas][4], b[Config::warp_n / 16][4];
  };

  RowAddresses<Config> rows;
  u32 columns;

  DEVICE WarpMma(const WarpShare& share, const GemmParams& params, u32 tile_row)
      : rows(share, params, tile_row),
        columns(shared_address(share.shared) + Config::swizzled(share.column + share.lane / 16 * 8 + share.lane % 8,
                                                                share.k_warp * 2 + share.lane / 8 % 2)) {}

  DEVICE void load(Fragments& fragments, u32 step, int slice) const {
    const u32 offset = slice * Config::warps_k * 32;
#pragma unroll
    for (int m = 0; m < mmas; ++m) load_matrices(fragments.a[m], rows(step, m, offset));
#pragma unroll
    for (int n = 0; n < Config::warp_n / 16; ++n)
      load_matrices(fragments.b[n], ((columns + Config::b_stage(step)) ^ offset) + n * 16 * Config::k_block_bytes);
  }

  static DEVICE void multiply(WarpAccumulators<Config>& accumulators, Fragments& fragments) {
#pragma unroll
    for (int m = 0; m < mmas; ++m) Instruction::prepare(fragments.a[m]);
#pragma unroll
    for (int i = 0; i < Config::warp_n / 8 * mmas; ++i) {
      const int n = i / mmas, m = i % mmas;
      const u32* b = fragments.b[n / 2] + n % 2 * 2;
      mma_sync<Config>(&accumulators.at[m][n * 4], fragments.a[m], b[0], b[1]);
    }
  }

  DEVICE void run(WarpAccumulators<Config>& accumulators, u32 step) const {
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) {
      Fragments fragments;
      load(fragments, step, slice);
      multiply(accumulators, fragments);
    }
  }
};

#if __CUDA_ARCH__ >= 800
/// See split_operands.cuh. A slice is 16 floats.
template <class Config>
struct WarpMma<Config, Arithmetic::split> {
  static constexpr int mmas = Config::mmas_m, slices = 2 / Config::warps_k;

  RowAddresses<Config> rows;
  u32 columns;

  DEVICE WarpMma(const WarpShare& share, const GemmParams& params, u32 tile_row)
      : rows(share, params, tile_row),
        columns(shared_address(share.shared) + (share.column / 8 + share.lane / 16) * split_group_bytes +
                (share.k_warp * 16 + share.lane % 16) * 16) {}

  DEVICE void run(WarpAccumulators<Config>& accumulators, u32 step) const {
    SplitFragment a[mmas][slices];
#pragma unroll
    for (int i = 0; i < mmas * slices; ++i) a[i / slices][i % slices].load(rows(step, i / slices, i % slices * 64));
#pragma unroll
    for (int n = 0; n < Config::warp_n / 16; ++n) {
      const u32 first = columns + Config::b_stage(step) + 2 * n * split_group_bytes;
      u32 b[slices][3][4];
#pragma unroll
      for (int i = 0; i < 3 * slices; ++i)
        load_matrices(b[i / 3][i % 3], first + i % 3 * part_bytes + i / 3 * 2 * core_matrix_bytes);
      float sums[mmas][8] = {};
      const auto multiply = [&](int slice, int a_part, int b_part) {
#pragma unroll
        for (int i = 0; i < 2 * mmas; ++i) {
          const u32* words = b[slice][b_part] + i % 2 * 2;
          MmaSync<bf16, bf16>::run(&sums[i / 2][i % 2 * 4], a[i / 2][slice].parts[a_part], words[0], words[1]);
        }
      };
#pragma unroll
      for (int i = 0; i < small_products * slices; ++i)
        multiply(i % slices, a_part_of(i / slices), b_part_of(i / slices));
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) multiply(slice, high_part, high_part);
#pragma unroll
      for (int i = 0; i < 8 * mmas; ++i) {
        float& total = accumulators.at[i / 8][n * 8 + i % 8];
        total = fmaf(sums[i / 8][i % 8], split_unscale, total);
      }
    }
  }
};
#endif

/// What one thread multiplies at a time without tensor cores: `terms` words along K, read in one access of `bytes`.
template <class T>
struct SimtOperand {
  static constexpr int terms = 4, bytes = 4 * sizeof(T);
  float at[terms];

  DEVICE void read(const char* source) {
    const Vector<T, 4> four = *(const Vector<T, 4>*)source;
#pragma unroll
    for (int k = 0; k < terms; ++k) at[k] = to_float(four.at[k]);
  }
  template <class B>
  DEVICE void multiply_add(float& accumulator, const SimtOperand<B>& b, int k) const {
    accumulator = fmaf(at[k], b.at[k], accumulator);
  }
};

/// Integer codes stay in words of four, for dp4a. B's are signed.
template <class T>
struct DotOperand {
  static constexpr int terms = 4, bytes = 16;
  Vector<u32, terms> words;

  DEVICE void read(const char* source) { words = *(const Vector<u32, terms>*)source; }
  DEVICE void multiply_add(i32& accumulator, const DotOperand<i8>& b, int k) const {
    accumulator = dot4<T>(words.at[k], b.words.at[k], accumulator);
  }
};
template <>
struct SimtOperand<i8> : DotOperand<i8> {};
template <>
struct SimtOperand<u8> : DotOperand<u8> {};

/// Each thread computes the accumulators that mma.sync would have given it.
template <class Config>
struct WarpMma<Config, Arithmetic::simt> {
  typedef SimtOperand<typename Config::A> AOperand;
  typedef SimtOperand<typename Config::B> BOperand;

  WarpShare share;

  DEVICE WarpMma(const WarpShare& own, const GemmParams&, u32 /*tile_row*/) : share(own) {}

  DEVICE void run(WarpAccumulators<Config>& accumulators, u32 step) const {
    constexpr int rows = Config::mmas_m * 2, rows_8 = 8 * Config::k_block_bytes;
    const char *a_stage = share.shared + Config::a_stage(step), *b_stage = share.shared + Config::b_stage(step);
#pragma unroll 2
    for (int part = share.k_warp; part < Config::k_block_bytes / AOperand::bytes; part += Config::warps_k) {
      AOperand a[rows];
      BOperand b;
#pragma unroll
      for (int i = 0; i < rows; ++i) a[i].read(a_stage + i * rows_8 + offset(share.row + share.lane / 4, part));
#pragma unroll
      for (int j = 0; j < Config::warp_n / 4; ++j) {
        b.read(b_stage + j / 2 * rows_8 + offset(share.column + share.lane % 4 * 2 + j % 2, part));
#pragma unroll
        for (int n = 0; n < rows * AOperand::terms; ++n) {
          const int i = n % rows;
          a[i].multiply_add(accumulators.at[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2], b, n / rows);
        }
      }
    }
  }

 private:
  static DEVICE u32 offset(int row, int part) {
    constexpr int parts_per_vector = 16 / AOperand::bytes;
    return Config::swizzled(row, part / parts_per_vector) + part % parts_per_vector * AOperand::bytes;
  }
};
