// The products at the positions of a Winograd convolution. A tile takes only a few hundred cycles, and the multipliers
// run dry within thirty of its end. So the tiles are listed beforehand, and next to nothing is done between them.
#pragma once

#include "backends/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

HWY_INLINE void fetch_pair(std::uintptr_t address) {
  fetch(address);
  fetch(address + 64);
}

template <class Float>
HWY_INLINE Float* moved(Float* pointer, Index bytes) {
  return reinterpret_cast<Float*>(reinterpret_cast<std::uintptr_t>(pointer) + bytes);
}

/// Three rows share a pointer, which leaves enough registers for the prefetches.
template <int Rows, class Float>
HWY_INLINE void point_at_rows(Float* upper, Float* lower, Index pitch, Float* (&rows)[Rows]) {
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) rows[r] = moved(r < 3 ? upper : lower, r % 3 * pitch);
}

/// What all the tiles of a product share. Distances are in bytes.
struct SmallProduct {
  Index a_pitch;
  Index whole_turns;
  Index c_pitch;
  Index next_a;
  Index weights_step;
  const std::uintptr_t* places;
  const std::uintptr_t* places_end;
  bool accumulate;
};

template <int Rows, int Vectors>
void multiply_small_tile(const float* upper, const float* b, float* c, SmallProduct& product, std::uintptr_t& stream) {
  Vector sums[Rows][Vectors];
  float* c_rows[Rows];
  point_at_rows(c, moved(c, 3 * product.c_pitch), product.c_pitch, c_rows);
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = product.accumulate ? load(c_rows[r] + v * lanes) : hn::Zero(tag);
  }
  Index pitch = product.a_pitch;
  const Index panel_stride = pitch * (panel / 4);
  const float* lower = moved(upper, 3 * pitch);
  const float* rows[Rows];
  std::uintptr_t weights = stream;
  std::uintptr_t next = reinterpret_cast<std::uintptr_t>(upper) + product.next_a;
  const std::uintptr_t* place = product.places;
  const Index place_step = place < product.places_end ? 1 : 0;
  for (const float* end = moved(upper, product.whole_turns); upper != end; upper += turn, lower += turn) {
    asm volatile("" : "+r"(upper), "+r"(lower), "+r"(pitch));
    fetch_pair(weights);
    fetch_pair(next);
    if (Rows * turn > 32) fetch(next + 128);
    fetch_pair(*place);
    weights += product.weights_step;
    next += Rows * turn * 4;
    place += place_step;
    point_at_rows(upper, lower, pitch, rows);
    FERRULE_UNROLL
    for (Index i = 0; i < turn; ++i) add_outer_product(sums, rows, i, b + i * panel, panel_stride);
    b += turn * panel;
  }
  for (Index left = pitch & (4 * turn - 1); HWY_UNLIKELY(left > 0); left -= 4, ++upper, ++lower, b += panel) {
    asm volatile("" : "+r"(upper), "+r"(lower));
    point_at_rows(upper, lower, pitch, rows);
    add_outer_product(sums, rows, 0, b, panel_stride);
  }
  stream = weights;
  product.places = place;
  // Working the addresses out again is cheaper than the compiler's keeping them on the stack.
  asm volatile("" : "+r"(c));
  point_at_rows(c, moved(c, 3 * product.c_pitch), product.c_pitch, c_rows);
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) store(sums[r][v], c_rows[r] + v * lanes);
  }
}

using SmallTileFunction = void (*)(const float*, const float*, float*, SmallProduct&, std::uintptr_t&);

template <int Rows, int Vectors>
constexpr SmallTileFunction small_tile_function() {
  if constexpr (Vectors <= panel_vectors || (Vectors == 2 * panel_vectors && 2 * Rows <= tile_rows)) {
    return multiply_small_tile<Rows, Vectors>;
  } else {
    return nullptr;
  }
}

template <int... N>
constexpr auto small_tile_functions_of(std::integer_sequence<int, N...> /*numbers*/) {
  return std::array{small_tile_function<N % tile_rows + 1, N / tile_rows + 1>()...};
}

inline void multiply_series(const ProductSeries& series, Lookahead& ahead) {
  static constexpr auto functions =
      small_tile_functions_of(std::make_integer_sequence<int, 2 * panel_vectors * tile_rows>());
  SmallProduct product{series.depth * 4,   series.depth / turn * turn * 4,
                       series.columns * 4, series.a_stride * 4,
                       ahead.weights_step, ahead.places,
                       ahead.places_end,   false};
  for (const ProductSeries::Term& term : series.terms) {
    const float* a = series.a + term.a * series.a_stride;
    const float* b = series.b + term.b * series.b_stride;
    float* c = series.c + term.c * series.c_stride;
    product.accumulate = series.accumulate || term.adds;
    if (series.fetches_next_b) ahead.weights[0] = reinterpret_cast<std::uintptr_t>(b + series.b_stride);
    for (const SmallTile& tile : series.tiles[term.tiles]) {
      ahead.stream = ahead.stream + 1 < ahead.streams ? ahead.stream + 1 : 0;
      functions[tile.shape](a + tile.a, b + tile.b, c + tile.c, product, ahead.weights[ahead.stream]);
    }
  }
  ahead.places = product.places;
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
