// A warp's MMAs on one stage of warp_kernel.cuh. `row` and `column` are its first within the tile, and `k_warp` is its
// place among the warps along K.
#pragma once

#include "convert.cuh"
#include "gemm/accumulators.cuh"
#include "mma.cuh"

template <class Config>
using WarpAccumulators = Accumulators<Config, Config::mmas_m, Config::warp_n>;

template <class Config, bool = Config::uses_tensor_cores>
struct WarpMma;

/// With ldmatrix and mma.sync.
template <class Config>
struct WarpMma<Config, true> {
  typedef MmaSync<typename Config::A, typename Config::B> Instruction;

  static DEVICE void run(WarpAccumulators<Config>& accumulators, const char* stage, int row, int column, int k_warp,
                         int lane) {
    constexpr int mmas = Config::mmas_m, rows_16 = 16 * Config::k_block_bytes;
    const u32 a_tile = shared_address(stage), b_tile = a_tile + Config::a_bytes;
#pragma unroll
    for (int i = 0; i < Config::vectors / 2 / Config::warps_k; ++i) {
      const int vector = (i * Config::warps_k + k_warp) * 2;
      u32 a[mmas][4], b[4];
#pragma unroll
      for (int m = 0; m < mmas; ++m) {
        load_matrices(a[m], a_tile + Config::swizzled(row + lane % 16, vector + lane / 16) + m * rows_16);
        Instruction::prepare(a[m]);
      }
#pragma unroll
      for (int n = 0; n < Config::warp_n / 16; ++n) {
        load_matrices(
            b, b_tile + Config::swizzled(column + lane / 16 * 8 + lane % 8, vector + lane / 8 % 2) + n * rows_16);
#pragma unroll
        for (int j = 0; j < mmas * 2; ++j)
          mma_sync<Config>(&accumulators.at[j / 2][n * 8 + j % 2 * 4], a[j / 2], b[j % 2 * 2], b[j % 2 * 2 + 1]);
      }
    }
  }
};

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
struct WarpMma<Config, false> {
  typedef SimtOperand<typename Config::A> AOperand;
  typedef SimtOperand<typename Config::B> BOperand;

  static DEVICE void run(WarpAccumulators<Config>& accumulators, const char* stage, int row, int column, int k_warp,
                         int lane) {
    constexpr int rows = Config::mmas_m * 2, rows_8 = 8 * Config::k_block_bytes;
#pragma unroll 2
    for (int part = k_warp; part < Config::k_block_bytes / AOperand::bytes; part += Config::warps_k) {
      AOperand a[rows];
      BOperand b;
#pragma unroll
      for (int i = 0; i < rows; ++i) a[i].read(stage + i * rows_8 + offset(row + lane / 4, part));
#pragma unroll
      for (int j = 0; j < Config::warp_n / 4; ++j) {
        b.read(stage + Config::a_bytes + j / 2 * rows_8 + offset(column + lane % 4 * 2 + j % 2, part));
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
