// The matrix product's micro-kernel. A tile of A's rows stays in the first cache while B's panels stream past it.
#pragma once

#include "backends/cpu/simd/conversions.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// Steps of the depth in one turn of the loop, which is also what paces the prefetches.
inline constexpr Index turn = HWY_TARGET == HWY_AVX2 ? 8 : 4;

/// Addresses to prefetch, as numbers because they may lie outside any array. `step` bytes pass in each turn.
struct Stream {
  std::uintptr_t start = 0;
  std::uintptr_t step = 0;
  std::uintptr_t next_panel = 0;
};

struct Tile {
  const float* a[tile_rows];
  float* c[tile_rows];
  const float* addends[tile_rows];
  const Finish* finish;
  bool fetches_addends;
  Stream weights;
  /// The next tile's rows come in as two streams, `rows_apart` bytes apart, during the first three panels.
  Stream rows;
  std::uintptr_t rows_apart;
};

HWY_INLINE void fetch(std::uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2); }

template <int Rows, int Vectors, bool Written>
HWY_INLINE void fetch_rows(const float* const* rows, Index column) {
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FERRULE_UNROLL
    for (Index at = 0; at < Vectors * lanes; at += 16) {
      Written ? fetch_to_write(rows[r] + column + at) : __builtin_prefetch(rows[r] + column + at);
    }
  }
}

/// How the micro-kernel reads and multiplies a B of such elements.
template <class Weight>
struct Arithmetic {
  static HWY_INLINE Vector weights(const Weight* from) { return load_as_floats(from); }
  static HWY_INLINE void add(Vector& sum, Vector a, Vector b) { add_product(sum, a, b); }
};

template <int Rows, int Vectors, class Weight>
HWY_INLINE void add_outer_product(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index at,
                                  const Weight* b, Index panel_stride) {
  // The shorter side stays in registers while the longer one passes.
  constexpr bool holds_rows = Rows < Vectors;
  Vector values[Rows];
  Vector weights[Vectors];
  FERRULE_UNROLL
  for (int outer = 0; outer < (holds_rows ? Vectors : Rows); ++outer) {
    FERRULE_UNROLL
    for (int inner = 0; inner < (holds_rows ? Rows : Vectors); ++inner) {
      const int r = holds_rows ? inner : outer;
      const int v = holds_rows ? outer : inner;
      if (r == 0)
        weights[v] = Arithmetic<Weight>::weights(b + v / panel_vectors * panel_stride + v % panel_vectors * lanes);
      if (v == 0) values[r] = all(a[r][at]);
      Arithmetic<Weight>::add(sums[r][v], values[r], weights[v]);
    }
  }
}

template <int Rows, int Vectors, bool Indexed, class Weight>
HWY_INLINE void sum_panel(Vector (&sums)[Rows][Vectors], const Product& product, const Tile& tile, Index number) {
  const float* a[Rows];
  FERRULE_UNROLL
  for (int r = 0; r < Rows; ++r) a[r] = tile.a[r];
  const Weight* b = reinterpret_cast<const Weight*>(product.b) + number * product.panel_stride;
  const Index* offsets = product.depth_offsets;
  std::uintptr_t weights = tile.weights.start + number * tile.weights.next_panel;
  std::uintptr_t rows = tile.rows.start + std::min<Index>(number, 2) * tile.rows.next_panel;
  const std::uintptr_t rows_step = number < 3 ? tile.rows.step : 0;
  const Index depth = product.depth;
  Index k = 0;
  // Few sums have so little work for each line of B that unrolling and prefetching gain nothing.
  for (; Rows > 2 && Rows * Vectors > 5 && k + turn <= depth; k += turn, b += turn * panel) {
    // One index for all the rows, instead of the pointer for each that the compiler would step.
    asm volatile("" : "+r"(k));
    fetch(weights);
    if (panel > 16 || Rows < tile_rows) fetch(weights + 64);
    weights += tile.weights.step;
    if (!Indexed) {
      fetch(rows);
      fetch(rows + tile.rows_apart);
      rows += rows_step;
    }
    FERRULE_UNROLL
    for (Index i = 0; i < turn; ++i) add_outer_product(sums, a, Indexed ? offsets[k + i] : k + i, b + i * panel, 0);
  }
  for (; k < depth; ++k, b += panel) add_outer_product(sums, a, Indexed ? offsets[k] : k, b, product.panel_stride);
}

/// Panels [first, last) of one tile of rows. A `Ragged` one is the product's last, and ends within a vector.
template <int Rows, int Vectors, bool Indexed, bool Ragged = false, class Weight = float>
void multiply_tile(const Product& product, const Tile& tile, Index first, Index last) {
  constexpr Index together = (Vectors + panel_vectors - 1) / panel_vectors;
  for (Index number = first; number < last; number += together) {
    BlockColumns<Vectors, Ragged> columns{number * panel, product.columns & (lanes - 1)};
    Vector sums[Rows][Vectors];
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = product.accumulate ? columns.read(tile.c[r], v) : hn::Zero(tag);
    }
    if (tile.fetches_addends) fetch_rows<Rows, Vectors, false>(tile.addends, columns.first);
    if (!product.accumulate) fetch_rows<Rows, Vectors, true>(tile.c, columns.first);
    sum_panel<Rows, Vectors, Indexed, Weight>(sums, product, tile, number);
    // Working the addresses out again is cheaper than the compiler's keeping them on the stack.
    asm volatile("" : "+r"(columns.first));
    if (tile.finish != nullptr) finish_block(sums, *tile.finish, tile.addends, columns);
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      float* const c = tile.c[r];
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) columns.write(sums[r][v], c, v);
    }
  }
}

using TileFunction = void (*)(const Product&, const Tile&, Index, Index);

template <class Weight, bool Indexed, bool Ragged, int... N>
constexpr auto tile_functions_of(std::integer_sequence<int, N...> /*numbers*/) {
  return std::array<TileFunction, sizeof...(N)>{
      multiply_tile<N % tile_rows + 1, N / tile_rows + 1, Indexed, Ragged, Weight>...};
}

/// For up to a panel of columns. Only floats take `depth_offsets`.
template <class Weight>
HWY_INLINE TileFunction tile_function(const Product& product, Index rows, Index columns) {
  constexpr auto numbers = std::make_integer_sequence<int, panel_vectors * tile_rows>();
  constexpr bool indexed = std::is_same_v<Weight, float>;
  static constexpr std::array tables{
      tile_functions_of<Weight, false, false>(numbers), tile_functions_of<Weight, false, true>(numbers),
      tile_functions_of<Weight, indexed, false>(numbers), tile_functions_of<Weight, indexed, true>(numbers)};
  const auto& table = tables[(product.depth_offsets != nullptr ? 2 : 0) + (columns % lanes != 0 ? 1 : 0)];
  return table[(columns - 1) / lanes * tile_rows + rows - 1];
}

template <class Weight>
HWY_INLINE void multiply_panels(const Product& product, const Tile& tile, Index rows, Index panels) {
  Index done = 0;
  if (rows <= 2 && product.depth_offsets == nullptr) {
    // So few rows need two panels at a time to keep the multipliers and the memory busy.
    constexpr int vectors = 2 * panel_vectors;
    done = panels / 2 * 2;
    (rows == 1 ? multiply_tile<1, vectors, false, false, Weight>
               : multiply_tile<2, vectors, false, false, Weight>)(product, tile, 0, done);
  }
  if (done < panels) tile_function<Weight>(product, rows, panel)(product, tile, done, panels);
}

/// Sets the pace of the prefetches, and gives the bytes of weights that each tile fetches for each panel.
HWY_INLINE std::uintptr_t plan_streams(const Product& product, Index tiles, Tile& tile) {
  const auto turns = static_cast<unsigned>(std::max<Index>(product.depth / turn, 1));
  tile.weights = {reinterpret_cast<std::uintptr_t>(product.b)};
  if (product.ahead != nullptr) {
    const auto even = static_cast<unsigned>(product.ahead_size * 4 - 1) / static_cast<unsigned>(tiles * turns) + 1;
    tile.weights = {reinterpret_cast<std::uintptr_t>(product.ahead), std::min(even, 128U),
                    static_cast<std::uintptr_t>(product.ahead_stride * 4)};
  }
  // With fewer than three panels, each stream must cover several rows, which only works if they adjoin.
  const Index panels = product.a_pitch != product.depth ? 3 : std::min<Index>((product.columns - 1) / panel + 1, 3);
  const Index bytes_per_element = panels == 1 ? 12 : panels == 2 ? 6 : 4;
  tile.rows_apart = product.a_pitch * bytes_per_element;
  tile.rows = {0, static_cast<std::uintptr_t>(turn * bytes_per_element), 2 * tile.rows_apart};
  return tile.weights.step * turns;
}

/// Makes the product's row `row` the tile's row `r`.
HWY_INLINE void point_at_row(const Product& product, Index row, Tile& tile, Index r) {
  const Index target = product.c_rows != nullptr ? product.c_rows[row] : row;
  tile.a[r] = product.a + (product.row_offsets != nullptr ? product.row_offsets[row] : row * product.a_pitch);
  tile.c[r] = product.c + target * product.c_pitch;
  if (tile.fetches_addends) tile.addends[r] = tile.finish->addend + target * tile.finish->addend_pitch;
}

template <class Weight>
void multiply(const Product& product) {
  const Index tiles = (product.rows + tile_rows - 1) / tile_rows;
  const Index panels = product.columns / panel;
  const Index rest = product.columns % panel;
  const Finish* finish = product.finish;
  const bool adds = finish != nullptr && finish->addend != nullptr;
  Tile tile;
  tile.finish = finish;
  tile.fetches_addends = adds;
  const std::uintptr_t weights_slice = plan_streams(product, tiles, tile);
  for (Index row = 0, left = tiles; left > 0; --left) {
    // The last tiles share their rows evenly: one of fewer than four rows waits on the latency of its sums.
    const Index remaining = product.rows - row;
    const Index rows = left > 3 ? tile_rows : left == 3 ? (remaining + 2) / 3 : (remaining + left - 1) >> (left - 1);
    for (Index r = 0; r < rows; ++r, ++row) point_at_row(product, row, tile, r);
    tile.rows.start = reinterpret_cast<std::uintptr_t>(tile.a[rows - 1]) + product.a_pitch * 4;
    multiply_panels<Weight>(product, tile, rows, panels);
    if (rest > 0) tile_function<Weight>(product, rows, rest)(product, tile, panels, panels + 1);
    tile.weights.start += weights_slice;
  }
}

template <class Weight, int... N>
void multiply_one_tile(const Product& product, const Tile& tile, std::integer_sequence<int, N...> /*numbers*/) {
  static constexpr std::array<TileFunction, tile_rows> singles{
      multiply_tile<N + 1, panel_vectors, false, false, Weight>...};
  const Index panels = product.columns / panel;
  const Index paired = product.rows <= 2 ? panels / 2 * 2 : 0;
  constexpr int vectors = 2 * panel_vectors;
  (product.rows == 1 ? multiply_tile<1, vectors, false, false, Weight>
                     : multiply_tile<2, vectors, false, false, Weight>)(product, tile, 0, paired);
  singles[product.rows - 1](product, tile, paired, panels);
}

inline void multiply_halves(const Product& product, DType dtype) {
  // Each turn fetches as much as it reads, from a little further on.
  constexpr std::uintptr_t distance = 2048;
  Tile tile{.finish = product.finish,
            .fetches_addends = product.finish != nullptr && product.finish->addend != nullptr,
            .weights = {reinterpret_cast<std::uintptr_t>(product.b) + distance, turn * panel * 2,
                        static_cast<std::uintptr_t>(product.panel_stride * 2)},
            .rows = {reinterpret_cast<std::uintptr_t>(product.a)}};
  for (Index row = 0; row < product.rows; ++row) point_at_row(product, row, tile, row);
  constexpr auto numbers = std::make_integer_sequence<int, tile_rows>();
  dtype == DType::f16 ? multiply_one_tile<hwy::float16_t>(product, tile, numbers)
                      : multiply_one_tile<hwy::bfloat16_t>(product, tile, numbers);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
