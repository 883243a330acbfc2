// The arithmetic that follows a recurrence's products, for one hidden unit, as programs that every back end can run.
#pragma once

#include "ops/recurrence.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// Both programs take the same FP32 inputs, as many of these as the cell uses:
///
///             0       1       2          3          4           5 to 7
///     plain   sum
///     GRU     update  reset   recalled   candidate  hidden
///     LSTM    input   output  forget     candidate  cell state  peepholes
///
/// Each gate is the sum of the inputs' share and the state's. Only a GRU's candidate has the inputs' share alone, and
/// `recalled` is the state's share with its bias.
struct CellPrograms {
  static constexpr int state = 4;
  static constexpr int first_peephole = 5;

  /// An LSTM's new cell state, which `hidden` then takes. Or what a GRU that resets first multiplies with the
  /// candidate's weights. Otherwise it is empty.
  Program inner;
  /// The new hidden state.
  Program hidden;
};

CellPrograms cell_programs(const Recurrence& op, std::int64_t direction, bool has_peepholes);

}  // namespace ferrule
