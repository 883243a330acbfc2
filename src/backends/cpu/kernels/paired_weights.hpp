// What a paired product must know of its weights.
//
// A pair adds an element of A to one of B, so both are scaled to the same size by powers of two: each row of A as it is
// packed, and a column of B, if it is far from the others, as it is used. The rounding error then follows the norms of
// the row and the column, where a plain sum's follows its terms. The two differ when a row's energy lies in steps that
// a column all but ignores, so such steps are found here, and such rows are multiplied plainly.
#pragma once

#include "backends/cpu/kernels/right_side.hpp"

namespace ferrule::cpu {

/// For the columns of whole panels.
struct PairedWeights {
  /// A power of two near the root mean square of most columns.
  float unit = 1;
  /// For each column: what it is multiplied by, what undoes that, and what its pairs add to every result.
  std::vector<float> factors;
  std::vector<float> scales;
  std::vector<float> excess;
  /// For each panel, whether any factor is not 1.
  std::vector<bool> is_scaled;
  /// For each step of the depth, its mean square in units; 0 if some column ignores it.
  std::vector<float> step_weights;
  bool is_usable = false;
};

PairedWeights survey_for_pairs(const Routines& simd, const RightSide& weights, Index depth, Index columns);

}  // namespace ferrule::cpu
