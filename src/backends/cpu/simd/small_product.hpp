// The product at one position of a Winograd convolution.
#pragma once

#include "backends/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

HWY_INLINE void fetch_pair(std::uintptr_t address) {
  fetch(address);
  fetch(address + 64);
}

/// Panels [first, last) of `Rows` rows.
template <int Rows, int Vectors>
void multiply_small_tile(const SmallProduct& product, Index row, Index first, Index last, Lookahead& ahead) {
  constexpr Index together = (Vectors + panel_vectors - 1) / panel_vectors;
  const Index depth = product.depth;
  const Index pitch = product.columns;
  const float* a[Rows];
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) a[r] = product.a + (row + r) * depth;
  auto next = reinterpret_cast<std::uintptr_t>(a[0]) + product.next_a * 4;
  for (Index number = first; number < last; number += together) {
    float* const c = product.c + row * pitch + number * panel;
    Vector sums[Rows][Vectors];
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = product.accumulate ? load(c + r * pitch + v * lanes) : hn::Zero(tag);
    }
    const float* b = product.b + number * depth * panel;
    std::uintptr_t weights = ahead.weights + number * ahead.weights_stride;
    const std::uintptr_t* place = ahead.places;
    const Index next_step = number == 0 ? Rows * turn * 4 : 0;
    Index k = 0;
    for (; k + turn <= depth; k += turn, b += turn * panel, weights += ahead.weights_step, next += next_step) {
      // One index for all the rows, as in sum_panel.
      asm volatile("" : "+r"(k));
      fetch_pair(weights);
      if (together > 1) fetch_pair(weights + ahead.weights_stride);
      fetch_pair(next);
      if (Rows * turn > 32) fetch(next + 128);
      if (place < ahead.places_end) fetch_pair(*place++);
      FERRULE_UNROLL
      for (Index i = 0; i < turn; ++i) add_outer_product(sums, a, k + i, b + i * panel, depth * panel);
    }
    for (; k < depth; ++k, b += panel) add_outer_product(sums, a, k, b, depth * panel);
    ahead.places = place;
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) store(sums[r][v], c + r * pitch + v * lanes);
    }
  }
}

using SmallTileFunction = void (*)(const SmallProduct&, Index, Index, Index, Lookahead&);

template <int... N>
constexpr auto small_tile_functions_of(std::integer_sequence<int, N...> /*numbers*/) {
  return std::array<SmallTileFunction, sizeof...(N)>{multiply_small_tile<N % tile_rows + 1, N / tile_rows + 1>...};
}

/// A tile of four rows waits on the latency of its sums, so tiles have six or five, and a last one of three or fewer
/// takes two panels at a time.
HWY_INLINE Index small_tile_rows(Index rows, bool has_two_panels) {
  const Index tiles = (rows + tile_rows - 1) / tile_rows;
  if (tiles == 1) return rows;
  if (rows >= 5 * tiles) return rows == 6 * tiles ? 6 : 5;
  if (!has_two_panels) return (rows + tiles - 1) / tiles;
  return rows - 3 >= 6 * (tiles - 1) ? 6 : 5;
}

inline void multiply_small(const SmallProduct& product, Lookahead& ahead) {
  static constexpr auto single = small_tile_functions_of(std::make_integer_sequence<int, panel_vectors * tile_rows>());
  static constexpr std::array<SmallTileFunction, 3> paired = {multiply_small_tile<1, 2 * panel_vectors>,
                                                              multiply_small_tile<2, 2 * panel_vectors>,
                                                              multiply_small_tile<3, 2 * panel_vectors>};
  const Index panels = product.columns / panel;
  const Index rest = product.columns % panel / lanes;
  for (Index row = 0, rows = 0; row < product.rows; row += rows) {
    rows = small_tile_rows(product.rows - row, panels > 1);
    const Index done = rows <= std::ssize(paired) ? panels / 2 * 2 : 0;
    if (done > 0) paired[rows - 1](product, row, 0, done, ahead);
    if (done < panels) single[(panel_vectors - 1) * tile_rows + rows - 1](product, row, done, panels, ahead);
    if (rest > 0) single[(rest - 1) * tile_rows + rows - 1](product, row, panels, panels + 1, ahead);
    ahead.weights += product.depth / turn * ahead.weights_step;
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
