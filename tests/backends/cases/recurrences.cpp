// RNN, GRU and LSTM, from sizes that fit a few lanes to those that fit no cluster.
#include "backends/cases/cases.hpp"
#include "ops/recurrence.hpp"

namespace ferrule::testing {
namespace {

using enum Recurrence::Cell;
using enum Recurrence::Direction;
using enum Activation::Kind;

struct Layer {
  Recurrence op;
  std::int64_t steps = 5;
  std::int64_t rows = 1;
  std::int64_t units = 0;
  bool has_states = false;
  /// They run from 0 to past the last step.
  bool has_lengths = false;
  bool has_peepholes = false;
  bool has_continuation = false;
  bool has_computed_weights = false;
};

ValueId build(Sample& s, Layer layer) {
  Recurrence& op = layer.op;
  const std::int64_t ways = op.directions();
  const std::int64_t units = layer.units;
  for (std::int64_t way = op.activations.empty() ? 0 : ways; way < ways; ++way) {
    for (const Activation& usual : usual_activations(op.cell)) op.activations.push_back(usual);
  }
  ValueIds inputs(Recurrence::continuation + 1, ValueId::none);
  const std::int64_t sums = op.gates() * units;
  const ValueId rows_first = s.dense(s.input({layer.rows, layer.steps, 7}), ways * sums);
  inputs[Recurrence::projected] =
      s.transpose(s.reshape(rows_first, {layer.rows, layer.steps, ways, sums}), {1, 0, 2, 3});
  inputs[Recurrence::weights] =
      layer.has_computed_weights ? s.input({ways, sums, units}, -0.2, 0.2) : s.weights({ways, sums, units}, 4 * units);
  if (op.cell == gru) inputs[Recurrence::bias] = s.constant({ways, units});
  if (layer.has_lengths) {
    const Tensor lengths(DType::i32, {layer.rows});
    for (std::int64_t row = 0; row < layer.rows; ++row) {
      lengths.values<std::int32_t>()[row] = static_cast<std::int32_t>((row * 3 + 4) % (layer.steps + 2));
    }
    inputs[Recurrence::lengths] = s.input(lengths);
  }
  if (layer.has_states) inputs[Recurrence::first_hidden] = s.input({layer.rows, ways, units});
  if (layer.has_states && op.cell == lstm) inputs[Recurrence::first_cell] = s.input({layer.rows, ways, units});
  if (layer.has_peepholes) inputs[Recurrence::peepholes] = s.constant({ways, 3 * units});
  if (layer.has_continuation) {
    inputs[Recurrence::continuation] = s.apply(Function::floor, {s.input({layer.steps, layer.rows}, 0.6, 1.9)});
  }
  return s.outputs(op, inputs);
}

}  // namespace

void add_recurrence_cases(Cases& cases) {
  const auto add = [&](const char* name, const Layer& layer) {
    cases.push_back({name, [layer](Sample& s) { return build(s, layer); }});
  };
  add("recurrence_lstm_128", {.op = Recurrence{lstm}, .steps = 9, .units = 128});
  add("recurrence_lstm_256_both", {.op = Recurrence{lstm, both}, .rows = 2, .units = 256});
  add("recurrence_lstm_500", {.op = Recurrence{lstm}, .steps = 3, .rows = 3, .units = 500, .has_states = true});
  add("recurrence_lstm_every_input", {.op = Recurrence{lstm, both},
                                      .rows = 9,
                                      .units = 37,
                                      .has_states = true,
                                      .has_lengths = true,
                                      .has_peepholes = true});
  add("recurrence_lstm_coupled_clipped",
      {.op = Recurrence{.cell = lstm, .direction = reverse, .clip = 0.7, .couples_gates = true},
       .rows = 2,
       .units = 16,
       .has_computed_weights = true});
  add("recurrence_lstm_continuation",
      {.op = Recurrence{lstm}, .rows = 4, .units = 70, .has_states = true, .has_continuation = true});
  add("recurrence_lstm_activations", {.op = Recurrence{lstm,
                                                       both,
                                                       {{hard_sigmoid, 0.2, 0.5},
                                                        {softsign},
                                                        {scaled_tanh, 1.5, 0.6},
                                                        {sigmoid},
                                                        {elu, 0.8},
                                                        {affine, 0.5, 0.1}}},
                                      .rows = 2,
                                      .units = 12});
  add("recurrence_gru_resets_first",
      {.op = Recurrence{gru, both}, .rows = 5, .units = 200, .has_states = true, .has_lengths = true});
  add("recurrence_gru_resets_first_one_row", {.op = Recurrence{gru}, .units = 160});
  add("recurrence_gru_resets_after",
      {.op = Recurrence{.cell = gru, .resets_after_product = true}, .rows = 3, .units = 96, .has_states = true});
  add("recurrence_plain_many_rows",
      {.op = Recurrence{plain}, .steps = 4, .rows = 301, .units = 33, .has_lengths = true});
  add("recurrence_plain_one_step",
      {.op = Recurrence{plain, both, {{softplus}, {leaky_relu, 0.1}}}, .steps = 1, .units = 1});
  add("recurrence_plain_rectified", {.op = Recurrence{plain, both, {{relu}, {thresholded_relu, 0}}},
                                     .rows = 3,
                                     .units = 20,
                                     .has_continuation = true});
}

}  // namespace ferrule::testing
