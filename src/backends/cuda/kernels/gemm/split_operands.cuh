// FP32 products on the tensor cores. A float is exactly the sum of three bfloat16 parts, and of the nine products of
// two floats' parts, the three smallest are below FP32's rounding. So six MMAs stand for one.
//
// - The tensor cores cut their sums short, which over a long sum is a bias. So each K block is summed from zero, the
//   small products first, and is then added to the accumulators with FP32's own rounding.
// - Both operands are multiplied by `split_scale` first, which brings the last bit of a subnormal float into bfloat16's
//   range. Numbers that overflow by this, and infinities, give sums that are not finite, and non_finite.cuh redoes
//   those.
//
// A is split in registers. The host splits B: see `split_weights` in gemm/packing.cpp. For each 8 columns, a K block of
// B has the high, middle and low parts, each as four core matrices of 8 columns x 16 bytes.
#pragma once

#include "gemm/params.cuh"
#include "mma.cuh"

enum Part { high_part, middle_part, low_part };

constexpr int core_matrix_bytes = 128, part_bytes = 4 * core_matrix_bytes, split_group_bytes = 3 * part_bytes;
/// Undoes the scales of both operands.
constexpr float split_unscale = 1 / (split_scale * split_scale);

/// An MMA's fragment of A, 16 x 16, for each Part.
struct SplitFragment {
  u32 parts[3][4];

  /// `address` is this lane's for `load_matrices`, in a row of 128 swizzled bytes. A word pairs channels 4 apart.
  DEVICE void load(u32 address) {
    u32 words[2][4];
    load_matrices(words[0], address);
    load_matrices(words[1], address ^ 32);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float first = __uint_as_float(words[i / 2][i % 2]) * split_scale;
      float second = __uint_as_float(words[i / 2][i % 2 + 2]) * split_scale;
#pragma unroll
      for (int part = 0; part < 3; ++part) {
        parts[part][i] = __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
        first -= __uint_as_float(__float_as_uint(first) & 0xFFFF0000);
        second -= __uint_as_float(__float_as_uint(second) & 0xFFFF0000);
      }
    }
  }
};

/// The parts of A and of B in each product but that of the high parts, from the smallest up.
constexpr int small_products = 5;
DEVICE constexpr int a_part_of(int product) { return product == 0 ? low_part : product % 2 ? high_part : middle_part; }
DEVICE constexpr int b_part_of(int product) { return product == 1 ? low_part : product % 4 ? middle_part : high_part; }

/// The weight that the host has split, for `channel` of the K block and column that are `row` of B.
DEVICE float joined_weight(const char* b, i64 row, int channel) {
  const u16* first = (const u16*)(b + row / 8 * split_group_bytes + channel / 8 * core_matrix_bytes) + row % 8 * 8 +
                     channel % 4 * 2 + channel / 4 % 2;
  const u32 middle = first[part_bytes / 2], low = first[part_bytes];
  const float high = __uint_as_float((u32)*first << 16);
  if (high != high) return __uint_as_float(middle << 16 | low);
  return (high + (__uint_as_float(middle << 16) + __uint_as_float(low << 16))) / split_scale;
}
