// RNN and LSTM, unrolled over the declared number of steps. Bottoms: x [T, N, ...], the markers [T, N] that are 0
// where a sequence starts, optionally an input [N, ...] that is the same at every step, and with `expose_hidden`
// the initial states [1, N, outputs].
#include "import/caffe/layer.hpp"
#include "ops/matmul.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule::caffe {
namespace {

class Recurrence {
 public:
  /// Takes the blobs that act on the inputs, which give `gates` values for each output.
  Recurrence(Layer& layer, std::int64_t gates, std::size_t states)
      : layer_(layer), b_(layer.b), outputs_(layer.positive("num_output")) {
    constexpr std::int64_t most_steps = 2048;
    const std::int64_t steps = layer.declared_shape()[0];
    const std::size_t exposed = layer.param.boolean("expose_hidden") ? states : 0;
    if (layer.bottoms.size() < 2 + exposed || layer.bottoms.size() > 3 + exposed || steps < 1 || steps > most_steps) {
      fail(ErrorCode::invalid_model, join("the layer has ", layer.bottoms.size(), " bottoms and ", steps, " steps"),
           join("give the input and its markers, and 1 to ", most_steps, " steps"));
    }
    ValueId sums = affine(b_.add(MergeAxes{.first = 2}, {layer.x()}), gates);
    if (layer.bottoms.size() == 3 + exposed) {
      const ValueId fixed = b_.add(MergeAxes{}, {layer.bottoms[2]});
      sums = b_.binary(Function::add, sums, b_.add(MatMul{}, {fixed, matrix(b_.graph().shape(fixed)[-1], gates)}));
    }
    const Split split{.axis = 0, .parts = steps};
    const ValueId ones = b_.integers(Integers(static_cast<std::size_t>(steps), 1));
    input_sums = b_.add_all(split, {sums, ones});
    markers = b_.add_all(split, {b_.unsqueeze(layer.bottoms[1], {2}), ones});
    const ValueId shape = b_.concat({b_.integers({1}), b_.extent(layer.x(), 1), b_.integers({outputs_})});
    initial.assign(layer.bottoms.end() - static_cast<std::ptrdiff_t>(exposed), layer.bottoms.end());
    initial.resize(states, b_.expand(b_.scalar(DType::f32, 0), shape));
  }

  /// The next blob, as the right-hand side of a product.
  ValueId matrix(std::int64_t inputs, std::int64_t gates) {
    const BlobRequest request{.role = "weights", .shape = {gates * outputs_, inputs}, .spread = spread_for(inputs)};
    return b_.transpose(layer_.blob(request), {1, 0});
  }
  ValueId state_matrix(std::int64_t gates) { return matrix(outputs_, gates); }

  /// Takes a matrix and a bias, and applies them.
  ValueId affine(ValueId x, std::int64_t gates) {
    const ValueId weights = matrix(b_.graph().shape(x)[-1], gates);
    return b_.add(MatMul{}, {x, weights, layer_.blob({.role = "bias", .shape = {gates * outputs_}})});
  }

  /// What enters the gates at `step`.
  ValueId sums_at(std::size_t step, ValueId hidden, ValueId weights) const {
    const ValueId carried = b_.add(MatMul{}, {b_.binary(Function::mul, hidden, markers[step]), weights});
    return b_.binary(Function::add, carried, input_sums[step]);
  }

  /// Stacks what `step` gives for each step's number. A sketch repeats the first.
  ValueId unroll(const std::function<ValueId(std::size_t)>& step) {
    const std::size_t first_value = b_.graph().value_capacity();
    ValueIds history(markers.size(), step(0));
    if (layer_.is_sketch) {
      layer_.tensors_left_out = (history.size() - 1) * (b_.graph().value_capacity() - first_value);
    } else {
      for (std::size_t i = 1; i < history.size(); ++i) history[i] = step(i);
    }
    return b_.concat(history);
  }

  ValueIds input_sums;
  ValueIds markers;
  ValueIds initial;

 private:
  Layer& layer_;
  Builder& b_;
  std::int64_t outputs_;
};

ValueIds rnn(Layer& layer) {
  Builder& b = layer.b;
  Recurrence net(layer, 1, 1);
  const ValueId weights = net.state_matrix(1);
  ValueId hidden = net.initial[0];
  const ValueId history = net.unroll(
      [&](std::size_t step) { return hidden = b.unary(Function::tanh, net.sums_at(step, hidden, weights)); });
  return {b.unary(Function::tanh, net.affine(history, 1)), hidden};
}

ValueIds lstm(Layer& layer) {
  Builder& b = layer.b;
  Recurrence net(layer, 4, 2);
  const ValueId weights = net.state_matrix(4);
  ValueId hidden = net.initial[0];
  ValueId cell = net.initial[1];
  const ValueId history = net.unroll([&](std::size_t step) {
    // The gates are input, forget, output and candidate.
    const ValueIds gates = b.add_all(Split{.axis = 2, .parts = 4}, {net.sums_at(step, hidden, weights)});
    const auto gated = [&](std::size_t gate, ValueId x) {
      return b.binary(Function::mul, b.unary(Function::sigmoid, gates[gate]), x);
    };
    const ValueId remembered = gated(1, b.binary(Function::mul, cell, net.markers[step]));
    cell = b.binary(Function::add, remembered, gated(0, b.unary(Function::tanh, gates[3])));
    return hidden = gated(2, b.unary(Function::tanh, cell));
  });
  return {history, hidden, cell};
}

constexpr auto types = std::to_array<LayerType>({
    {"LSTM", "recurrent_param", lstm, 2, 5},
    {"RNN", "recurrent_param", rnn, 2, 4},
});

}  // namespace

LayerTypes recurrent_layers() { return types; }

}  // namespace ferrule::caffe
