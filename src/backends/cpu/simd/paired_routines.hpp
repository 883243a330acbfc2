// Winograd's inner product of 1968: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms belong to a
// row of A and to a column of B, and are summed once. So a pair of steps takes one multiplication and two additions,
// which pays on a processor whose adders stand beside its multipliers.
//
// Of each eight steps of the depth, 0 and 1 are such a pair, and the others are multiplied plainly, except that 4 and
// 5 are a pair with the opposite sign: (a4 - b5)(b4 - a5). The signs keep the sums of positive rows from growing.
#pragma once

#include "backends/cpu/simd/routines.hpp"

namespace ferrule::cpu {

inline constexpr int paired_rows = 4;
inline constexpr Index paired_steps = 8;

/// Sums along one row of A.
struct RowMoments {
  float squares = 0;
  float fourth_powers = 0;
  /// Of the squares, each times a weight for its step.
  float weighted_squares = 0;
  /// What the pairs add to every result of the row.
  float excess = 0;
};

/// Sums over one panel of B, whose columns are first multiplied by `factors`. Each array is added to.
struct PanelMoments {
  const float* factors = nullptr;
  /// For each column: the excess, the squares of its terms, and the count of magnitudes below `tiny`.
  float* excess = nullptr;
  float* excess_squares = nullptr;
  float* tiny_counts = nullptr;
  float tiny = 0;
  /// For each step, `Routines::lanes` partial sums of the squares, and as many least squares. `pedestals`, for each
  /// column, are added before the least is taken.
  float* step_squares = nullptr;
  float* step_least = nullptr;
  const float* pedestals = nullptr;
};

/// A row of A that has been scaled and packed.
struct PairedRow {
  /// Its number in C and in the addend.
  std::int32_t number = 0;
  float excess = 0;
  /// Undoes the scaling.
  float scale = 1;
};

/// Whole panels of C = A B, for one piece of the depth. Between the pieces, C holds the scaled sums.
struct PairedProduct {
  /// As many as fill whole tiles.
  std::span<const PairedRow> rows;
  Index panels = 0;
  Index depth = 0;
  /// [tiles, depth / paired_steps rounded up, paired_rows, paired_steps].
  const float* a = nullptr;
  const float* b = nullptr;
  Index panel_stride = 0;
  float* c = nullptr;
  Index c_pitch = 0;
  /// For each column. The first piece has the excess, and the last has the scales and the finish.
  const float* excess = nullptr;
  const float* scales = nullptr;
  const Finish* finish = nullptr;
  /// Weights and rows that are needed next, which are fetched evenly through the work.
  const void* ahead = nullptr;
  Index ahead_bytes = 0;
  const float* rows_ahead = nullptr;
  Index rows_ahead_bytes = 0;
};

struct PairedRoutines {
  RowMoments (*measure_row)(const float* row, const float* weights, Index depth) = nullptr;
  /// Writes one row of a tile of A.
  void (*pack_row)(const float* row, Index depth, float factor, float* to) = nullptr;
  /// Gives each column's sum of squares, after multiplying it by its factor.
  void (*square_panel)(const float* from, Index depth, const float* factors, float* squares) = nullptr;
  void (*measure_panel)(const float* from, Index depth, const PanelMoments&) = nullptr;
  void (*scale_panel)(const float* from, Index depth, const float* factors, float* to) = nullptr;
  void (*multiply)(const PairedProduct&) = nullptr;
};

}  // namespace ferrule::cpu
