#include "ops/recurrence.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

using Cell = Recurrence::Cell;

double activate(const Activation& f, double x) {
  using enum Activation::Kind;
  switch (f.kind) {
    case sigmoid:
      return 1 / (1 + std::exp(-x));
    case tanh:
      return std::tanh(x);
    case relu:
      return std::max(x, 0.0);
    case softsign:
      return x / (1 + std::abs(x));
    case softplus:
      return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case affine:
      return f.alpha * x + f.beta;
    case leaky_relu:
      return x < 0 ? f.alpha * x : x;
    case thresholded_relu:
      return x > f.alpha ? x : 0;
    case scaled_tanh:
      return f.alpha * std::tanh(f.beta * x);
    case hard_sigmoid:
      return std::clamp(f.alpha * x + f.beta, 0.0, 1.0);
    default:
      return x > 0 ? x : f.alpha * std::expm1(x);
  }
}

/// Part `index` of an input that is cut into parts of `size` elements. An absent one has zeros.
Reals part_of(const Tensor& input, std::int64_t index, std::int64_t size) {
  return input ? read_reals(strided_view(input, {size}, {1}, index * size)) : Reals(size);
}

/// The reference for one direction.
class Stepper {
 public:
  Stepper(const Recurrence& op, const Arguments& in, std::int64_t direction)
      : op_(op),
        activations_(op.activations_of(direction)),
        units_(in[Recurrence::weights].shape()[2]),
        weights_(part_of(in[Recurrence::weights], direction, op.gates() * units_ * units_)),
        bias_(part_of(in[Recurrence::bias], direction, units_)),
        peepholes_(in[Recurrence::peepholes] ? part_of(in[Recurrence::peepholes], direction, 3 * units_) : Reals{}) {}

  /// Takes one row a step further.
  void advance(const Reals& projected, Reals& hidden, Reals& cell) const {
    const Reals before = hidden;
    const auto sum = [&](std::int64_t gate, std::int64_t unit) {
      return projected[gate * units_ + unit] + share(before, gate, unit);
    };
    Reals reset = before;
    for (std::int64_t i = 0; i < units_ && op_.resets_first(); ++i) reset[i] *= gate(0, sum(1, i));
    for (std::int64_t i = 0; i < units_; ++i) {
      if (op_.cell == Cell::plain) {
        hidden[i] = gate(0, sum(0, i));
      } else if (op_.cell == Cell::gru) {
        const double recalled = (share(reset, 2, i) + bias_[i]) * (op_.resets_first() ? 1 : gate(0, sum(1, i)));
        const double update = gate(0, sum(0, i));
        hidden[i] = (1 - update) * gate(1, projected[2 * units_ + i] + recalled) + update * before[i];
      } else {
        const auto peeping = [&](std::int64_t which) {
          return gate(0, sum(which, i) + (peepholes_.empty() ? 0 : peepholes_[which * units_ + i] * cell[i]));
        };
        const double admit = peeping(0);
        cell[i] = (op_.couples_gates ? 1 - admit : peeping(2)) * cell[i] + admit * gate(1, sum(3, i));
        hidden[i] = peeping(1) * activate(activations_[2], cell[i]);
      }
    }
  }

 private:
  double share(const Reals& state, std::int64_t gate, std::int64_t unit) const {
    return std::inner_product(state.begin(), state.end(), weights_.begin() + (gate * units_ + unit) * units_, 0.0);
  }
  double gate(std::size_t activation, double x) const {
    return activate(activations_[activation], op_.clip > 0 ? std::clamp(x, -op_.clip, op_.clip) : x);
  }

  const Recurrence& op_;
  std::span<const Activation> activations_;
  std::int64_t units_;
  Reals weights_;
  Reals bias_;
  Reals peepholes_;
};

/// Throws unless the input, if present, may have this shape. Gives `shape`, with what the input adds to it.
Shape expect_shape(const Facts& in, std::size_t input, Shape shape, std::string_view role) {
  if (!in.has(input)) return shape;
  in.expect_dtype(input, input == Recurrence::lengths ? DType::i32 : in.dtype(0), role);
  if (!in.shape(input).has_rank()) return shape;
  in.expect_rank(input, shape.rank(), role);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    shape[axis] =
        expect_same_extent(shape[axis], in.shape(input)[axis], join("extents of axis ", axis, " of the ", role));
  }
  return shape;
}

void check_settings(const Recurrence& op, const Facts& in) {
  const auto refuse_unless = [](bool holds, std::string_view rule) {
    if (!holds) fail(ErrorCode::invalid_model, "the recurrence's settings do not fit together", std::string(rule));
  };
  refuse_unless(std::ssize(op.activations) == op.directions() * std::ssize(usual_activations(op.cell)),
                "it must list every activation of each direction");
  refuse_unless(op.cell == Cell::gru || !in.has(Recurrence::bias), "only a GRU has a bias of its own");
  refuse_unless(op.cell == Cell::lstm || (!in.has(Recurrence::first_cell) && !in.has(Recurrence::peepholes)),
                "only an LSTM has a cell state and peepholes");
  refuse_unless(!in.has(Recurrence::lengths) || !in.has(Recurrence::continuation),
                "it takes either lengths or continuation flags");
}

}  // namespace

std::vector<Activation> usual_activations(Cell cell) {
  using enum Activation::Kind;
  if (cell == Cell::plain) return {{tanh}};
  if (cell == Cell::gru) return {{sigmoid}, {tanh}};
  return {{sigmoid}, {tanh}, {tanh}};
}

std::span<const Activation> Recurrence::activations_of(std::int64_t index) const {
  const std::size_t each = activations.size() / directions();
  return std::span(activations).subspan(index * each, each);
}

void Recurrence::fields(Fields& field) {
  field("cell", cell, {"plain", "gru", "lstm"});
  field("direction", direction, {"forward", "reverse", "both"});
  field("clip", clip);
  field("couples_gates", couples_gates);
  field("resets_after_product", resets_after_product);
  Integers kinds;
  Reals parameters;
  for (const Activation& f : activations) {
    kinds.push_back(static_cast<std::int64_t>(f.kind));
    parameters.insert(parameters.end(), {f.alpha, f.beta});
  }
  field("activations", kinds);
  field("activation_parameters", parameters);
  // Saving writes nothing, since other threads may be reading the operator.
  for (std::size_t i = activations.size(); i < kinds.size(); ++i) {
    if (kinds[i] < 0 || kinds[i] > static_cast<std::int64_t>(Activation::Kind::elu) ||
        parameters.size() != 2 * kinds.size()) {
      fail(ErrorCode::unsupported, "a recurrence has an activation that this release does not know",
           "build the engine again from its model");
    }
    activations.push_back({static_cast<Activation::Kind>(kinds[i]), parameters[2 * i], parameters[2 * i + 1]});
  }
}

Types Recurrence::infer(const Facts& in) const {
  expect_at_most_inputs(in, continuation + 1);
  in.expect_float(projected, "inputs");
  check_settings(*this, in);
  const Shape& stated = in.shape(weights);
  const std::int64_t units = stated.has_rank() && stated.rank() == 3 ? stated[2] : unknown_extent;
  const auto times = [&](std::int64_t count) {
    return is_known(units) ? checked_product(units, count) : unknown_extent;
  };
  expect_shape(in, weights, {directions(), times(gates()), units}, "recurrent weights");
  const Shape sums =
      expect_shape(in, projected, {unknown_extent, unknown_extent, directions(), times(gates())}, "gates");
  const Shape state{sums[1], directions(), units};
  expect_shape(in, bias, {directions(), units}, "bias");
  expect_shape(in, lengths, {sums[1]}, "sequence lengths");
  expect_shape(in, first_hidden, state, "initial hidden state");
  expect_shape(in, first_cell, state, "initial cell state");
  expect_shape(in, peepholes, {directions(), times(3)}, "peepholes");
  expect_shape(in, continuation, {sums[0], sums[1]}, "continuation flags");
  Types types(cell == Cell::lstm ? 3 : 2, {in.dtype(projected), state});
  types[0].shape = {sums[0], sums[1], directions(), units};
  return types;
}

void Recurrence::evaluate(const Arguments& in, Results out) const {
  const std::int64_t steps = out[0].shape()[0];
  const std::int64_t rows = out[0].shape()[1];
  const std::int64_t units = out[0].shape()[3];
  if (out[1].count() == 0) return;
  const Integers ends = in[lengths] ? read_integers(in[lengths]) : Integers(rows, steps);
  const Reals flags = in[continuation] ? read_reals(in[continuation]) : Reals{};
  std::vector<Reals> results;
  for (const Tensor& result : out) results.emplace_back(result.count());
  for (std::int64_t way = 0; way < directions(); ++way) {
    const Stepper stepper(*this, in, way);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t slot = row * directions() + way;
      const std::int64_t length = std::min(ends[row], steps);
      if (in[lengths] && length <= 0) continue;
      std::array states{part_of(in[first_hidden], slot, units), part_of(in[first_cell], slot, units)};
      for (std::int64_t step = 0; step < length; ++step) {
        const std::int64_t time = runs_backwards(way) ? length - 1 - step : step;
        for (std::int64_t i = 0; i < units && !flags.empty(); ++i) {
          for (Reals& state : states) state[i] *= flags[time * rows + row];
        }
        const std::int64_t place = time * rows * directions() + slot;
        stepper.advance(part_of(in[projected], place, gates() * units), states[0], states[1]);
        std::ranges::copy(states[0], results[0].begin() + place * units);
      }
      for (std::size_t i = 1; i < out.size(); ++i) std::ranges::copy(states[i - 1], results[i].begin() + slot * units);
    }
  }
  for (std::size_t i = 0; i < out.size(); ++i) write_reals(results[i], out[i]);
}

FERRULE_DEFINE_OP(Recurrence)

}  // namespace ferrule
