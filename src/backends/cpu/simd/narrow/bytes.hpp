// Moving and comparing codes.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// For rows of at least `Piece` bytes. The last piece overlaps the one before.
template <Index Piece>
void copy_in_pieces(Grid<const Byte> from, Grid<Byte> to, Index rows, Index bytes) {
  const hn::CappedTag<Byte, Piece> piece;
  for (; rows > 0; --rows, from.data += from.row, to.data += to.row) {
    hn::StoreU(hn::LoadU(piece, from.data), piece, to.data);
    for (Index at = Piece; Piece == vector_bytes && at < bytes - Piece; at += Piece) {
      hn::StoreU(hn::LoadU(piece, from.data + at), piece, to.data + at);
    }
    hn::StoreU(hn::LoadU(piece, from.data + bytes - Piece), piece, to.data + bytes - Piece);
  }
}

template <Index Piece = vector_bytes>
void copy_rows(Grid<const Byte> from, Grid<Byte> to, Index rows, Index bytes) {
  if (bytes >= Piece) return copy_in_pieces<Piece>(from, to, rows, bytes);
  if constexpr (Piece > 1) copy_rows<Piece / 2>(from, to, rows, bytes);
}

inline void round_rows(Grid<const Byte> floats, Grid<Byte> to, Index rows, Index depth) {
  for (Index row = 0; row < rows; ++row) {
    const auto* from = reinterpret_cast<const float*>(floats.data + row * floats.row);
    auto* halves = reinterpret_cast<std::uint16_t*>(to.data + row * to.row);
#if HWY_TARGET == HWY_AVX3
    const auto put = [&](Vector low, Vector high, Index at) {
      asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(low.raw) : "v"(high.raw));
      store(low, reinterpret_cast<float*>(halves + at));
    };
    Index i = 0;
    for (; i + 2 * lanes <= depth; i += 2 * lanes) put(load(from + i), load(from + i + lanes), i);
    if (const Index rest = depth - i; rest > 0) {
      put(load_first(from + i, std::min(rest, lanes)),
          rest > lanes ? load_first(from + i + lanes, rest - lanes) : all(0), i);
    }
#else
#pragma omp simd
    for (Index i = 0; i < depth; ++i) {
      const auto bits = __builtin_bit_cast(std::uint32_t, from[i]);
      const std::uint32_t rounded = from[i] != from[i] ? 0x7FC00000 : bits + 0x7FFF + (bits >> 16U & 1U);
      halves[i] = static_cast<std::uint16_t>(rounded >> 16U);
    }
    for (Index i = depth; i % (turn_bytes / 2) != 0; ++i) halves[i] = 0;
#endif
  }
}

inline void pack_panel(Grid<const Byte> from, Index depth, Index columns, Byte flip, std::int32_t* to) {
  const Index quads = depth / 4;
  const Index words = (depth + turn_bytes - 1) / turn_bytes * 2;
  const std::uint32_t flips = flip * 0x01010101U;
  auto* target = reinterpret_cast<std::uint32_t*>(to);
  std::fill(target + (columns < panel ? 0 : quads * panel), target + words * panel, 0);
  const bool is_quick = from.row == 1 || from.column == 1;
  for (Index quad = 0; quad < quads && is_quick; ++quad) {
    const Byte* first = from.data + 4 * quad * from.row;
    std::uint32_t* line = target + quad * panel;
    if (from.row == 1) {
      for (Index n = 0; n < columns; ++n) {
        std::uint32_t word = 0;
        std::memcpy(&word, first + n * from.column, sizeof word);
        line[n] = word ^ flips;
      }
      continue;
    }
    const Index step = from.row;
#pragma omp simd simdlen(16)
    for (Index n = 0; n < columns; ++n) {
      const std::uint32_t low = first[n] | first[n + step] << 8U;
      const std::uint32_t high = first[n + 2 * step] | first[n + 3 * step] << 8U;
      line[n] = (low | high << 16U) ^ flips;
    }
  }
  for (Index k = is_quick ? 4 * quads : 0; k < depth; ++k) {
    Byte* line = reinterpret_cast<Byte*>(target + k / 4 * panel) + k % 4;
    for (Index n = 0; n < columns; ++n) line[4 * n] = from.data[k * from.row + n * from.column] ^ flip;
  }
}

template <Index Piece = vector_bytes>
void largest_codes(const Combine& given, Byte flip) {
  if constexpr (Piece > 1) {
    if (given.width < Piece) return largest_codes<Piece / 2>(given, flip);
  }
  const Combine job = given;
  const hn::CappedTag<Byte, Piece> piece;
  const auto flips = hn::Set(piece, flip);
  for (Index line = 0; line < job.count; ++line) {
    for (Index column = 0; column < job.width; column += Piece) {
      const Index at = std::min(column, job.width - Piece);
      const Byte* from = reinterpret_cast<const Byte*>(job.from) + line * job.from_next + at;
      auto largest = hn::Zero(piece);
      for (const Index offset : job.offsets)
        largest = hn::Max(largest, hn::Xor(hn::LoadU(piece, from + offset), flips));
      hn::StoreU(hn::Xor(largest, flips), piece, reinterpret_cast<Byte*>(job.to) + line * job.to_next + at);
    }
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
