// The micro-kernel of the paired product. A panel of B stays in the first cache while the tiles of A stream past it.
#pragma once

#include "backends/cpu/simd/functions.hpp"
#include "backends/cpu/simd/paired_routines.hpp"
#include "backends/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

inline constexpr hn::CappedTag<float, paired_steps> steps_tag;
inline constexpr Index step_lanes = std::min(lanes, paired_steps);

inline RowMoments measure_row(const float* row, const float* weights, Index depth) {
  // Two sets of sums, for alternate vectors. With four lanes, those are the pairs of the two signs.
  hn::Vec<decltype(steps_tag)> squares[2], fourths[2], weighted[2], products[2];
  FERRULE_UNROLL
  for (int i = 0; i < 2; ++i) squares[i] = fourths[i] = weighted[i] = products[i] = hn::Zero(steps_tag);
  const auto add = [&](int i, Index at) __attribute__((always_inline)) {
    const auto x = hn::LoadU(steps_tag, row + at);
    const auto square = x * x;
    squares[i] = squares[i] + square;
    fourths[i] = hn::MulAdd(square, square, fourths[i]);
    weighted[i] = hn::MulAdd(square, hn::LoadU(steps_tag, weights + at), weighted[i]);
    products[i] = hn::MulAdd(x, hn::Shuffle2301(x), products[i]);
  };
  const Index whole = depth & -paired_steps;
  Index k = 0;
  for (; k + 2 * step_lanes <= whole; k += 2 * step_lanes) {
    add(0, k);
    add(1, k + step_lanes);
  }
  if (k < whole) add(0, k);
  HWY_ALIGN float pairs[paired_steps];
  if constexpr (step_lanes == paired_steps) {
    hn::StoreU(products[0] + products[1], steps_tag, pairs);
  } else {
    for (int i = 0; i < 2; ++i) hn::StoreU(products[i], steps_tag, pairs + i * step_lanes);
  }
  const auto total = [](const auto& two) { return hn::GetLane(hn::SumOfLanes(steps_tag, two[0] + two[1])); };
  RowMoments moments{total(squares), total(fourths), total(weighted), pairs[0] - pairs[4]};
  for (k = whole; k < depth; ++k) {
    const float square = row[k] * row[k];
    moments.squares += square;
    moments.fourth_powers += square * square;
    moments.weighted_squares += square * weights[k];
  }
  return moments;
}

inline void pack_row(const float* row, Index depth, float factor, float* to) {
  Index k = 0;
  for (; k + paired_steps <= depth; k += paired_steps, to += paired_rows * paired_steps) {
    FERRULE_UNROLL
    for (Index i = 0; i < paired_steps; i += step_lanes) {
      hn::StoreU(hn::LoadU(steps_tag, row + k + i) * hn::Set(steps_tag, factor), steps_tag, to + i);
    }
  }
  for (; k < depth; ++k) *to++ = row[k] * factor;
}

inline void square_panel(const float* from, Index depth, const float* factors, float* squares) {
  for (Index at = 0; at < panel; at += lanes) {
    Vector sum = all(0);
    for (Index k = 0; k < depth; ++k) {
      const Vector x = load(from + k * panel + at) * load(factors + at);
      sum = sum + x * x;
    }
    store(sum, squares + at);
  }
}

inline void measure_panel(const float* from, Index depth, const PanelMoments& given) {
  const PanelMoments job = given;
  for (Index at = 0; at < panel; at += lanes) {
    const auto read = [&](Index k) { return load(from + k * panel + at) * load(job.factors + at); };
    Vector counts = load(job.tiny_counts + at);
    for (Index k = 0; k < depth; ++k) {
      const Vector x = read(k);
      counts = counts + hn::IfThenElseZero(hn::Abs(x) < all(job.tiny), all(1));
      store(hn::MulAdd(x, x, load(job.step_squares + k * lanes)), job.step_squares + k * lanes);
      float* const least = job.step_least + k * lanes;
      store(hn::Min(hn::MulAdd(x, x, load(job.pedestals + at)), load(least)), least);
    }
    store(counts, job.tiny_counts + at);
    Vector excess = load(job.excess + at);
    Vector squares = load(job.excess_squares + at);
    for (Index k = 0; k + paired_steps <= depth; k += paired_steps) {
      const Vector term = read(k) * read(k + 1) - read(k + 4) * read(k + 5);
      excess = excess + term;
      squares = hn::MulAdd(term, term, squares);
    }
    store(excess, job.excess + at);
    store(squares, job.excess_squares + at);
  }
}

inline void scale_panel(const float* from, Index depth, const float* factors, float* to) {
  Vector scales[panel_vectors];
  FERRULE_UNROLL
  for (int v = 0; v < panel_vectors; ++v) scales[v] = load(factors + v * lanes);
  for (const float* end = from + depth * panel; from != end; from += panel, to += panel) {
    FERRULE_UNROLL
    for (int v = 0; v < panel_vectors; ++v) store(load(from + v * lanes) * scales[v], to + v * lanes);
  }
}

/// x + y or x - y, in its place among the other instructions, as with `add_product`.
template <bool Subtracts>
HWY_INLINE Vector joined(Vector x, Vector y) {
#if HWY_ARCH_X86 && HWY_NATIVE_FMA && HWY_COMPILER_GCC_ACTUAL
  auto raw = x.raw;
  const auto left = x.raw;
  const auto right = y.raw;
  if constexpr (Subtracts) {
    asm volatile("vsubps %2, %1, %0" : "=v"(raw) : "v"(left), "v"(right));
  } else {
    asm volatile("vaddps %2, %1, %0" : "=v"(raw) : "v"(left), "v"(right));
  }
  return Vector{raw};
#else
  return Subtracts ? x - y : x + y;
#endif
}

using PairedSums = Vector[paired_rows][panel_vectors];

template <bool Negated>
HWY_INLINE void add_pair(PairedSums& sums, const float* a, const float* b) {
  static_assert(panel_vectors % 2 == 0, "vectors go two at a time");
  Vector first[panel_vectors];
  Vector second[panel_vectors];
  FERRULE_UNROLL
  for (int v = 0; v < panel_vectors; ++v) first[v] = load(b + v * lanes);
  FERRULE_UNROLL
  for (int v = 0; v < panel_vectors; ++v) second[v] = load(b + panel + v * lanes);
  FERRULE_UNROLL
  for (int r = 0; r < paired_rows; ++r) {
    FERRULE_UNROLL
    for (int v = 0; v < panel_vectors; v += 2) {
      const Vector x = all(a[r * paired_steps]);
      const Vector left[2] = {joined<Negated>(x, second[v]), joined<Negated>(x, second[v + 1])};
      const Vector y = all(a[r * paired_steps + 1]);
      const Vector right[2] = {joined<Negated>(first[v], y), joined<Negated>(first[v + 1], y)};
      add_product(sums[r][v], left[0], right[0]);
      add_product(sums[r][v + 1], left[1], right[1]);
    }
  }
}

HWY_INLINE void add_step(PairedSums& sums, const float* a, const float* b) {
  const auto weights = Batch<panel_vectors>::at(b);
  FERRULE_UNROLL
  for (int r = 0; r < paired_rows; ++r) {
    const Vector x = all(a[r * paired_steps]);
    FERRULE_UNROLL
    for (int v = 0; v < panel_vectors; ++v) add_product(sums[r][v], x, weights[v]);
  }
}

HWY_INLINE void sum_pairs(PairedSums& sums, const float* a, const float* b, Index depth, Stream& ahead) {
  for (const float* end = b + (depth & -paired_steps) * panel; b != end; b += paired_steps * panel) {
    FERRULE_UNROLL
    for (Index at = 0; at < panel; at += 16) fetch(ahead.start + at * 4);
    ahead.start += ahead.step;
    add_pair<false>(sums, a, b);
    add_step(sums, a + 2, b + 2 * panel);
    add_step(sums, a + 3, b + 3 * panel);
    add_pair<true>(sums, a + 4, b + 4 * panel);
    add_step(sums, a + 6, b + 6 * panel);
    add_step(sums, a + 7, b + 7 * panel);
    a += paired_rows * paired_steps;
  }
  for (Index k = 0; k < depth % paired_steps; ++k) add_step(sums, a + k, b + k * panel);
}

template <bool IsFirst, bool IsLast>
HWY_INLINE void multiply_paired_tile(const PairedProduct& product, const PairedRow* rows, const float* a, Index number,
                                     Stream& ahead) {
  Index column = number * panel;
  PairedSums sums;
  float* c[paired_rows];
  const float* addends[paired_rows] = {};
  const bool adds = IsLast && product.finish->addend != nullptr;
  FERRULE_UNROLL
  for (int r = 0; r < paired_rows; ++r) {
    c[r] = product.c + rows[r].number * product.c_pitch;
    if (adds) addends[r] = product.finish->addend + rows[r].number * product.finish->addend_pitch;
    FERRULE_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      const Index at = column + v * lanes;
      sums[r][v] = IsFirst ? all(-rows[r].excess) - load(product.excess + at) : hn::Zero(tag);
    }
  }
  fetch_rows<paired_rows, panel_vectors, true>(c, column);
  if (adds) fetch_rows<paired_rows, panel_vectors, false>(addends, column);
  sum_pairs(sums, a, product.b + number * product.panel_stride, product.depth, ahead);
  asm volatile("" : "+r"(column));
  FERRULE_UNROLL
  for (int r = 0; r < paired_rows; ++r) {
    FERRULE_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      const Index at = column + v * lanes;
      if (!IsFirst) sums[r][v] = sums[r][v] + load(c[r] + at);
      if (IsLast) sums[r][v] = sums[r][v] * all(rows[r].scale) * load(product.scales + at);
    }
  }
  if (IsLast) finish_block(sums, *product.finish, addends, {column});
  FERRULE_UNROLL
  for (int r = 0; r < paired_rows; ++r) {
    FERRULE_UNROLL
    for (int v = 0; v < panel_vectors; ++v) store(sums[r][v], c[r] + column + v * lanes);
  }
}

template <bool IsFirst, bool IsLast>
void multiply_paired_piece(const PairedProduct& product) {
  const Index tiles = std::ssize(product.rows) / paired_rows;
  const Index turns = std::max<Index>(product.depth / paired_steps, 1) * tiles * product.panels;
  Stream ahead{reinterpret_cast<std::uintptr_t>(product.ahead),
               static_cast<std::uintptr_t>(std::min((product.ahead_bytes + turns - 1) / turns, panel * 4))};
  const Index tile_floats = ((product.depth + paired_steps - 1) & -paired_steps) * paired_rows;
  const Index lines = (product.rows_ahead_bytes / 64 + tiles * product.panels - 1) / (tiles * product.panels);
  auto next_rows = reinterpret_cast<std::uintptr_t>(product.rows_ahead);
  for (Index tile = 0; tile < tiles; ++tile) {
    for (Index number = 0; number < product.panels; ++number) {
      for (Index i = 0; i < lines; ++i, next_rows += 64) fetch(next_rows);
      multiply_paired_tile<IsFirst, IsLast>(product, &product.rows[tile * paired_rows], product.a + tile * tile_floats,
                                            number, ahead);
    }
  }
}

inline void multiply_paired(const PairedProduct& product) {
  if (product.excess != nullptr) {
    return (product.finish != nullptr ? multiply_paired_piece<true, true>
                                      : multiply_paired_piece<true, false>)(product);
  }
  (product.finish != nullptr ? multiply_paired_piece<false, true> : multiply_paired_piece<false, false>)(product);
}

inline constexpr PairedRoutines paired_routines{measure_row,   pack_row,    square_panel,
                                                measure_panel, scale_panel, multiply_paired};

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
