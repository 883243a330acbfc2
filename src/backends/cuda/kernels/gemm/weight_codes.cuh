// The weights of a WeightOnlyMatMul, as gemm/weight_only.cpp packs them. A column's codes follow one another along K,
// in pieces of 16 bytes. Integers are made unsigned. Byte j of a word of 4-bit codes holds numbers j and j + 4.
//
// The host defines CODE (u8, e4m3 or e5m2), BITS, DEPTH, the BLOCK of codes that share a scale, and ZERO_POINT, which
// is -1 if there is a table of them.
#pragma once

#include "gemm/params.cuh"
#include "packet.cuh"

/// Codes are decoded in octets.
constexpr int words_per_octet = BITS / 4, octets_per_piece = 4 / words_per_octet;
constexpr int pieces_per_column = (DEPTH / 8 + octets_per_piece - 1) / octets_per_piece;
constexpr int blocks_per_column = (DEPTH + BLOCK - 1) / BLOCK;

struct BlockScale {
  float scale, zero_point;

  /// Of the block that holds position `k`.
  DEVICE void load(const WeightCodes& weights, int column, u32 k) {
    const i64 at = (i64)column * blocks_per_column + min(k, DEPTH - 1u) / BLOCK;
    scale = __ldg(weights.scales + at);
    zero_point = ZERO_POINT < 0 ? to_float(__ldg(weights.zero_points + at)) : ZERO_POINT;
  }

  /// Code `i` of an octet, less the zero point.
  DEVICE float centred(const u32* octet, int i) const {
    const u32 word = BITS == 4 ? octet[0] >> i / 4 * 4 & 0x0F0F0F0F : octet[i / 4];
    return Code<CODE>::real(word, i % 4) - zero_point;
  }
};
