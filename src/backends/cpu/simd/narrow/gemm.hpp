// The micro-kernel for words, on any primitive.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <class Dot, int Rows, int Vectors>
HWY_INLINE void add_turn(Words (&sums)[Rows][Vectors], const Byte* const (&a)[Rows], Index at, const std::int32_t* b) {
  FERRULE_UNROLL
  for (int word = 0; word < 2; ++word) {
    Words weights[Vectors];
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load(b + word * panel + v * lanes);
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Words values = broadcast_word(a[r] + at + 4 * word);
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Dot::add(sums[r][v], values, weights[v]);
    }
  }
}

/// Five instructions for two words, where `add_turn` takes six.
template <class Dot, int Rows, int Vectors>
HWY_INLINE void add_paired_turn(Words (&sums)[Rows][Vectors], const Byte* const (&a)[Rows], Index at,
                                const std::int32_t* b) {
  Words weights[2][Vectors];
  FERRULE_UNROLL
  for (int v = 0; v < 2 * Vectors; ++v) {
    weights[v / Vectors][v % Vectors] = load(b + v / Vectors * panel + v % Vectors * lanes);
  }
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    Words partial[Vectors];
    const Words first = broadcast_word(a[r] + at);
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) partial[v] = Dot::narrow_product(weights[0][v], first);
    const Words second = broadcast_word(a[r] + at + 4);
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) partial[v] = Dot::add_small(partial[v], weights[1][v], second);
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Dot::add_widened(sums[r][v], partial[v]);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void start_sums(Words (&sums)[Rows][Vectors], const WordProduct& product, const std::int32_t* c,
                           const std::int32_t* column_terms, Index row) {
  const auto each = [&](const auto& start) __attribute__((always_inline)) {
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = start(r, v * lanes);
    }
  };
  if (column_terms != nullptr) {
    each([&](int r, Index at) { return broadcast_word(product.row_terms + row + r) + load(column_terms + at); });
  } else if (product.accumulate) {
    each([&](int r, Index at) { return load(c + r * product.c_pitch + at); });
  } else {
    each([](int, Index) { return hn::Zero(word_tag); });
  }
}

/// Rows [row, end) of product `number`, which are whole tiles.
template <class Dot, int Rows, int Vectors>
void multiply_word_tiles(WordProduct& product, Index number, Index row, Index end) {
  const Index depth = product.turns * turn_bytes;
  const Index ahead_step = product.ahead_step;
  std::uintptr_t ahead = product.ahead;
  const Byte* next_row = product.a + number * product.a_next + row * product.a_pitch;
  const std::int32_t* first_b = product.b + number * product.b_next;
  std::int32_t* c = product.c + number * product.c_next + row * product.c_pitch;
  const std::int32_t* terms =
      product.column_terms != nullptr ? product.column_terms + number * product.c_next : nullptr;
  for (; row < end; row += Rows) {
    Words sums[Rows][Vectors];
    start_sums(sums, product, c, terms, row);
    const Byte* a[Rows];
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r, next_row += product.a_pitch) a[r] = next_row;
    const std::int32_t* b = first_b;
    for (Index at = 0; at < depth; at += turn_bytes, b += 2 * panel, ahead += ahead_step) {
      // One index for all the rows, instead of the pointer for each that the compiler would step.
      asm volatile("" : "+r"(at));
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      if (Rows < Dot::rows || panel > 16) __builtin_prefetch(reinterpret_cast<const void*>(ahead + 64), 0, 2);
      if constexpr (Dot::narrow_words == 2) {
        add_paired_turn<Dot>(sums, a, at, b);
      } else {
        add_turn<Dot>(sums, a, at, b);
      }
    }
    // Working the addresses out again is cheaper than the compiler's keeping them on the stack.
    asm volatile("" : "+r"(c));
    const Index pitch = product.c_pitch;
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r, c += pitch) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) store(sums[r][v], c + v * lanes);
    }
  }
  product.ahead = ahead;
}

template <class Dot, int... N>
constexpr auto word_tile_functions(std::integer_sequence<int, N...> /*numbers*/) {
  return std::array{&multiply_word_tiles<Dot, N % Dot::rows + 1, N / Dot::rows + 1>...};
}

template <class Dot>
void multiply_words(WordProduct& product) {
  static constexpr auto table = word_tile_functions<Dot>(std::make_integer_sequence<int, Dot::rows * panel_vectors>());
  const auto* functions = &table[(product.vectors - 1) * Dot::rows];
  Index rest = product.rows % Dot::rows;
  // A tile of one or two rows would wait on the latency of its sums, so it shares with the one before.
  const bool shares = Dot::rows == tile_rows && (rest == 1 || rest == 2) && product.rows > rest;
  const Index shared = shares ? 4 : 0;
  if (shares) rest += Dot::rows - shared;
  const Index whole = product.rows - shared - rest;
  for (Index number = 0; number < product.count; ++number) {
    if (whole > 0) functions[Dot::rows - 1](product, number, 0, whole);
    if (shares) functions[shared - 1](product, number, whole, whole + shared);
    if (rest > 0) functions[rest - 1](product, number, whole + shared, product.rows);
  }
}

template <class Dot>
inline constexpr WordKernel word_kernel{multiply_words<Dot>, Dot::rows, Dot::cycles};

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
