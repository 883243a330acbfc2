// RNN and LSTM. Bottoms: x [T, N, ...], the markers [T, N] that are 0 where a sequence starts, optionally an input
// [N, ...] that is the same at every step, and with `expose_hidden` the initial states [1, N, outputs].
#include "import/caffe/layer.hpp"
#include "ops/matmul.hpp"
#include "ops/recurrence.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule::caffe {
namespace {

/// The next blob, with a row for each output of each gate. An LSTM's gates come as input, forget, output, candidate.
ValueId gate_blob(Layer& layer, std::int64_t gates, BlobRequest request) {
  request.shape[0] = gates * layer.positive("num_output");
  const ValueId blob = layer.blob(request);
  if (gates == 1) return blob;
  const ValueIds parts = layer.b.add_all(Split{.axis = 0, .parts = gates}, {blob});
  return layer.b.concat({parts[0], parts[2], parts[1], parts[3]});
}

ValueId gate_matrix(Layer& layer, std::int64_t gates, std::int64_t inputs) {
  return gate_blob(layer, gates, {.role = "weights", .shape = {1, inputs}, .spread = spread_for(inputs)});
}

/// Takes a matrix, and a bias if asked, and applies them.
ValueId project(Layer& layer, ValueId x, std::int64_t gates, bool has_bias) {
  const ValueId weights = layer.b.transpose(gate_matrix(layer, gates, layer.b.graph().shape(x)[-1]), {1, 0});
  const ValueId bias = has_bias ? gate_blob(layer, gates, {.role = "bias", .shape = {1}}) : ValueId::none;
  return layer.b.add(MatMul{}, {x, weights, bias});
}

/// Gives every hidden state, and then the last states.
ValueIds recur(Layer& layer, Recurrence::Cell cell, std::size_t states) {
  Builder& b = layer.b;
  const Recurrence op{.cell = cell, .activations = usual_activations(cell)};
  const std::size_t exposed = layer.param.boolean("expose_hidden") ? states : 0;
  if (layer.bottoms.size() < 2 + exposed || layer.bottoms.size() > 3 + exposed) {
    fail(ErrorCode::invalid_model, join("the layer has ", layer.bottoms.size(), " bottoms"),
         "give the input, its markers, any static input, and with expose_hidden the initial states");
  }
  ValueId sums = project(layer, b.add(MergeAxes{.first = 2}, {layer.x()}), op.gates(), true);
  if (layer.bottoms.size() == 3 + exposed) {
    sums = b.binary(Function::add, sums, project(layer, b.add(MergeAxes{}, {layer.bottoms[2]}), op.gates(), false));
  }
  ValueIds inputs(Recurrence::continuation + 1, ValueId::none);
  inputs[Recurrence::projected] = b.unsqueeze(sums, {2});
  inputs[Recurrence::weights] = b.unsqueeze(gate_matrix(layer, op.gates(), layer.positive("num_output")), {0});
  inputs[Recurrence::continuation] = layer.bottoms[1];
  for (std::size_t i = 0; i < exposed; ++i) {
    inputs[Recurrence::first_hidden + i] = b.transpose(layer.bottoms[layer.bottoms.size() - exposed + i], {1, 0, 2});
  }
  ValueIds results = b.add_all(op, inputs);
  results[0] = b.squeeze(results[0], {2});
  for (ValueId& last : std::span(results).subspan(1)) last = b.transpose(last, {1, 0, 2});
  return results;
}

ValueIds rnn(Layer& layer) {
  const ValueIds results = recur(layer, Recurrence::Cell::plain, 1);
  return {layer.b.unary(Function::tanh, project(layer, results[0], 1, true)), results[1]};
}

ValueIds lstm(Layer& layer) { return recur(layer, Recurrence::Cell::lstm, 2); }

constexpr auto types = std::to_array<LayerType>({
    {"LSTM", "recurrent_param", lstm, 2, 5},
    {"RNN", "recurrent_param", rnn, 2, 4},
});

}  // namespace

LayerTypes recurrent_layers() { return types; }

}  // namespace ferrule::caffe
