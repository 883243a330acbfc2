// Applies the device function `prologue` to A where it lies in shared memory, for a 1x1 convolution of 16-bit floats.
// The function's constants come from a table there; see `packed_prologue_table`.
#pragma once

#include "hopper.cuh"
#include "packet.cuh"

template <class Config>
struct Prologue {
  /// The whole block copies the table's part for the K blocks [first, last).
  static DEVICE void load_table(char* table, const void* source, int first, int last) {
    constexpr int quads = Config::prologue_bytes_per_k_block / 16;
    for (int i = first * quads + threadIdx.x; quads > 0 && i < last * quads; i += Config::threads)
      ((float4*)table)[i] = ((const float4*)source)[i];
  }

  /// A warpgroup rewrites its swizzled rows of one K block. Each thread keeps to one vector of 8 channels.
  static DEVICE void apply(u32 rows, u32 table, u32 k_block) {
    static_assert(Config::k_vector == 8 && Config::is_matrix, "a row is one pixel's 16-bit floats");
    const u32 vector = threadIdx.x % vectors, row = threadIdx.x % 128 / vectors;
    rows += row * Config::k_block_bytes + (vector ^ row * Config::k_block_bytes / 128 % vectors) * 16;
    // The zeros after the last channel must stay zeros.
    if (Config::channels % Config::k_block == 0 || k_block * vectors + vector < Config::channels / 8)
      rewrite(rows, table + k_block * Config::prologue_bytes_per_k_block + vector * 16);
    // Named barriers 1 and 2 are the ping-pong schedule's.
    asm volatile("fence.proxy.async.shared::cta; bar.sync %0, 128;" ::"r"(3 + threadIdx.x / 128) : "memory");
  }

 private:
  using Cell = Packet<typename Config::A, 8>;
  static constexpr u32 vectors = Config::k_block_bytes / 16, passes = Config::mmas_m * 64 * vectors / 128;
  static constexpr u32 batch = passes < 4 ? passes : 4, pass_bytes = 128 * 16;

  static DEVICE void rewrite(u32 cells, u32 table) {
    float constants[8][Config::prologue_constants + 1];
#pragma unroll
    for (int i = 0; i < 2 * Config::prologue_constants; ++i) {
      const Vector<float, 4> four = load_shared<float>(table + i * vectors * 16);
#pragma unroll
      for (int j = 0; j < 4; ++j) constants[i % 2 * 4 + j][i / 2] = four.at[j];
    }
#pragma unroll
    for (int first = 0; first < passes; first += batch) {
      Cell loaded[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) loaded[i] = bit_cast<Cell>(load_shared<u32>(cells + (first + i) * pass_bytes));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        float values[8];
#pragma unroll
        for (int j = 0; j < 8; ++j) values[j] = Config::prologue(loaded[i][j], constants[j]);
        const uint4 words = bit_cast<uint4>(Cell::of(values));
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(cells + (first + i) * pass_bytes), "r"(words.x),
                     "r"(words.y), "r"(words.z), "r"(words.w)
                     : "memory");
      }
    }
  }
};
