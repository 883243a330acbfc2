// Routines that go down the columns of a matrix, with a column in each lane.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

inline void find_best_rows(Grid<const float> from, Index rows, Index columns, float sign, float* best, float* places) {
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += lanes) {
      const Index at = std::min(column, columns - lanes);
      const Vector value = load(from.data + row * from.row + at) * all(sign);
      const Vector leader = row == 0 ? value : load(best + at);
      const auto stays = hn::Or(value <= leader, hn::IsNaN(leader));
      store(hn::IfThenElse(stays, leader, value), best + at);
      store(row == 0 ? all(0) : hn::IfThenElse(stays, load(places + at), all(static_cast<float>(row))), places + at);
    }
  }
}

inline void accumulate_row(const float* from, double* totals, float* to, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) {
    totals[i] += from[i];
    to[i] = static_cast<float>(totals[i]);
  }
}

inline void sum_columns(Grid<const float> from, Index rows, Index columns, const float* centres, float* sums) {
  for (Index column = 0; column < columns; column += lanes) {
    const Index at = std::min(column, columns - lanes);
    const Vector centre = centres != nullptr ? load(centres + at) : all(0);
    Vector parts[2] = {all(0), all(0)};
    for (Index row = 0; row < rows; ++row) {
      const Vector x = load(from.data + row * from.row + at) - centre;
      parts[0] = std::exchange(parts[1], parts[0] + (centres != nullptr ? x * x : x));
    }
    store(parts[0] + parts[1], sums + at);
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
