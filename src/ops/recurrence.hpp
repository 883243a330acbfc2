#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// What a gate applies. Engine files hold the numbers of the kinds, so new ones go at the end.
struct Activation {
  enum class Kind : std::uint8_t {
    sigmoid,
    tanh,
    relu,
    softsign,
    softplus,
    affine,            ///< alpha * x + beta
    leaky_relu,        ///< slope alpha
    thresholded_relu,  ///< x where it is above alpha, and 0 elsewhere
    scaled_tanh,       ///< alpha * tanh(beta * x)
    hard_sigmoid,      ///< clamp(alpha * x + beta, 0, 1)
    elu,
  };
  Kind kind = Kind::tanh;
  double alpha = 0;
  double beta = 0;
};

/// The part of an RNN, a GRU or an LSTM that must go step by step, for T steps, N rows, D directions, G gates and H
/// hidden units. The product of the inputs with their weights comes before it, for all steps at once.
///
/// The results are every hidden state [T, N, D, H], the last one [N, D, H] and, of an LSTM, the last cell state.
struct Recurrence {
  static constexpr std::string_view name = "Recurrence";
  static constexpr bool accepts_unranked = true;

  /// A GRU's gates are update, reset and candidate. An LSTM's are input, output, forget and candidate.
  enum class Cell : std::uint8_t { plain, gru, lstm };
  /// With `both`, the first of the two directions goes forwards.
  enum class Direction : std::uint8_t { forward, reverse, both };

  /// The inputs. All but the first two are optional.
  static constexpr std::size_t projected = 0;  ///< [T, N, D, G * H]: the inputs' share of each gate, with the biases
  static constexpr std::size_t weights = 1;    ///< [D, G * H, H]
  static constexpr std::size_t bias = 2;       ///< [D, H]: added to the state's share of a GRU's candidate
  /// [N] of int32. From its length on, a row keeps its state and gives zeros. With none at all, its last states are
  /// zeros.
  static constexpr std::size_t lengths = 3;
  static constexpr std::size_t first_hidden = 4;  ///< [N, D, H]
  static constexpr std::size_t first_cell = 5;    ///< [N, D, H]
  static constexpr std::size_t peepholes = 6;     ///< [D, 3 * H], for an LSTM's first three gates
  /// [T, N]. It multiplies the states before each step, so 0 starts a new sequence. It excludes `lengths`.
  static constexpr std::size_t continuation = 7;

  Cell cell = Cell::plain;
  Direction direction = Direction::forward;
  /// For each direction in turn: that of the gates, then of any candidate, then of an LSTM's cell state.
  std::vector<Activation> activations;
  /// If positive, it bounds what enters each gate.
  double clip = 0;
  /// Whether an LSTM's forget gate is 1 less its input gate.
  bool couples_gates = false;
  /// Whether a GRU's reset gate multiplies the state's share of the candidate, rather than the state.
  bool resets_after_product = false;

  std::int64_t gates() const { return cell == Cell::plain ? 1 : cell == Cell::gru ? 3 : 4; }
  std::int64_t directions() const { return direction == Direction::both ? 2 : 1; }
  bool runs_backwards(std::int64_t index) const { return direction == Direction::reverse || index == 1; }
  /// Whether a step has two products, the second of which needs all of the first.
  bool resets_first() const { return cell == Cell::gru && !resets_after_product; }
  std::span<const Activation> activations_of(std::int64_t index) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Those of one direction.
std::vector<Activation> usual_activations(Recurrence::Cell cell);

}  // namespace ferrule
