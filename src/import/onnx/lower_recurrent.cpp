// Recurrent layers become Loops, which a plan unrolls into matrix products and elementwise steps.
#include <algorithm>
#include <cctype>

#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/subgraph.hpp"
#include "ops/matmul.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {
namespace {

struct Activation {
  std::string_view name;
  /// How many of alpha and beta it takes from the node's lists.
  int parameters = 0;
  double alpha = 0;
  double beta = 0;
};

constexpr auto activation_table = std::to_array<Activation>({{"sigmoid"},
                                                             {"tanh"},
                                                             {"relu"},
                                                             {"softsign"},
                                                             {"softplus"},
                                                             {"affine", 2, 1, 0},
                                                             {"leakyrelu", 1, 0.01},
                                                             {"thresholdedrelu", 1, 1},
                                                             {"scaledtanh", 2, 1, 1},
                                                             {"hardsigmoid", 2, 0.2, 0.5},
                                                             {"elu", 1, 1}});

ValueId activate(Builder& body, const Activation& f, ValueId x) {
  if (f.name == "sigmoid") return body.unary(Function::sigmoid, x);
  if (f.name == "tanh") return body.unary(Function::tanh, x);
  if (f.name == "relu") return body.relu(x);
  if (f.name == "softsign") return quotient(body, x, body.binary(Function::add, body.unary(Function::abs, x), 1));
  if (f.name == "softplus") return body.unary(Function::softplus, x);
  if (f.name == "affine") return body.binary(Function::add, scaled(body, x, f.alpha), f.beta);
  if (f.name == "leakyrelu") return body.unary(Function::leaky_relu, x, f.alpha);
  if (f.name == "scaledtanh") return scaled(body, body.unary(Function::tanh, scaled(body, x, f.beta)), f.alpha);
  if (f.name == "hardsigmoid") return body.unary(Function::hard_sigmoid, x, f.alpha, f.beta);
  if (f.name == "elu") return body.unary(Function::elu, x, f.alpha, 1);
  return body.where(body.binary(Function::less, body.scalar_like(x, f.alpha), x), x, body.scalar_like(x, 0));
}

/// Those of each direction in turn.
std::vector<Activation> read_activations(Layer& node, const Names& usual, std::size_t directions) {
  const AttributeProto* listed = node.find("activations");
  const Names& names = listed != nullptr && !listed->texts.empty() ? listed->texts : usual;
  require(names.size() % usual.size() == 0, "it must list every activation of a direction");
  const std::array lists{node.get_reals("activation_alpha"), node.get_reals("activation_beta")};
  std::array<std::size_t, 2> taken{};
  std::vector<Activation> activations;
  for (std::size_t i = 0; i < usual.size() * directions; ++i) {
    std::string name(names[i % names.size()]);
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* found = std::ranges::find(activation_table, std::string_view(name), &Activation::name);
    if (found == activation_table.end()) {
      fail(ErrorCode::unsupported, join("the activation ", quote(name), " is not supported"),
           "use one that ONNX defines");
    }
    Activation& f = activations.emplace_back(*found);
    if (f.parameters > 0 && taken[0] < lists[0].size()) f.alpha = lists[0][taken[0]++];
    if (f.parameters > 1 && taken[1] < lists[1].size()) f.beta = lists[1][taken[1]++];
  }
  return activations;
}

/// One step of one direction.
struct Step {
  Builder& body;
  std::span<const Activation> activations;
  double clip = 0;
  /// An LSTM's input_forget, or a GRU's linear_before_reset.
  bool variant = false;
  /// The input's share of every gate, [batch, gates * hidden].
  ValueId from_input = ValueId::none;
  /// [hidden, gates * hidden]. The bias and the peepholes may be absent.
  ValueId weights = ValueId::none;
  ValueId bias = ValueId::none;
  ValueId peepholes = ValueId::none;

  ValueId gate(std::size_t activation, ValueId x) const {
    return activate(body, activations[activation], clip > 0 ? body.unary(Function::clamp, x, -clip, clip) : x);
  }
  ValueIds parts(ValueId x, std::int64_t count) const {
    return x == ValueId::none ? ValueIds(count, x) : body.add_all(Split{-1, count}, {x});
  }
  ValueId from_state(ValueId hidden) const { return body.add(MatMul{}, {hidden, weights, bias}); }
};

ValueIds plain_cell(const Step& step, const ValueIds& state) {
  return {step.gate(0, sum(step.body, step.from_input, step.from_state(state[0])))};
}

ValueIds gru_cell(const Step& step, const ValueIds& state) {
  Builder& body = step.body;
  const ValueId hidden = state[0];
  const ValueIds x = step.parts(step.from_input, 3);
  const ValueIds h = step.parts(step.from_state(hidden), 3);
  const ValueId update = step.gate(0, sum(body, x[0], h[0]));
  const ValueId reset = step.gate(0, sum(body, x[1], h[1]));
  const ValueId recalled = step.variant
                               ? product(body, reset, h[2])
                               : body.add(MatMul{}, {product(body, reset, hidden), step.parts(step.weights, 3)[2],
                                                     step.parts(step.bias, 3)[2]});
  const ValueId fresh = step.gate(1, sum(body, x[2], recalled));
  return {sum(body, product(body, difference(body, body.scalar_like(update, 1), update), fresh),
              product(body, update, hidden))};
}

/// The gates are in the order input, output, forget, cell.
ValueIds lstm_cell(const Step& step, const ValueIds& state) {
  Builder& body = step.body;
  const ValueIds gates = step.parts(sum(body, step.from_input, step.from_state(state[0])), 4);
  const ValueIds peepholes = step.parts(step.peepholes, 3);
  const auto gate = [&](std::size_t i, ValueId cell) {
    return step.gate(0,
                     peepholes[i] == ValueId::none ? gates[i] : sum(body, gates[i], product(body, peepholes[i], cell)));
  };
  const ValueId admit = gate(0, state[1]);
  const ValueId keep = step.variant ? difference(body, body.scalar_like(admit, 1), admit) : gate(2, state[1]);
  const ValueId cell = sum(body, product(body, keep, state[1]), product(body, admit, step.gate(1, gates[3])));
  return {product(body, gate(1, cell), activate(body, step.activations[2], cell)), cell};
}

struct Recurrence {
  ValueIds (*cell)(const Step&, const ValueIds& state);
  std::size_t states;
  Names usual_activations;
  bool variant = false;
};

/// Gives the last states and then every hidden state. `x` is [time, batch, features].
ValueIds run_direction(Layer& node, const Recurrence& kind, std::span<const Activation> activations, ValueId x,
                       std::int64_t direction, bool backwards) {
  const auto own = [&](std::size_t input, std::int64_t axis = 0) {
    return node.has(input) ? node.gather(node.input(input), node.integer(direction), axis) : ValueId::none;
  };
  const ValueIds biases = node.has(3) ? node.add_all(Split{0, 2}, {own(3)}) : ValueIds(2, ValueId::none);
  const ValueId weights = node.transpose(own(2), {1, 0});
  const ValueId projected = node.add(MatMul{}, {x, node.transpose(own(1), {1, 0}), biases[0]});
  const ValueId zeros = filled(node, node.dtype(x), 0, node.concat({node.extent(x, 1), node.extent(weights, 0)}));
  ValueIds initial;
  for (std::size_t i = 0; i < kind.states; ++i)
    initial.push_back(node.has(5 + i) ? own(5 + i, node.get_flag("layout") ? 1 : 0) : zeros);
  const ValueId lengths = node.has(4) ? node.unsqueeze(node.cast(node.input(4), DType::i64), {1}) : ValueId::none;
  const ValueId last = node.binary(Function::sub, as_scalar(node, node.extent(x, 0)), 1);

  const auto build = [&](Builder& body, ValueId trip, const ValueIds& state, const ValueIds& seen) {
    const ValueId time = backwards ? difference(body, seen[5], trip) : trip;
    ValueIds next = kind.cell({body, activations, node.get_real("clip", 0), kind.variant, body.gather(seen[0], time),
                               seen[1], seen[2], seen[3]},
                              state);
    next.push_back(next[0]);
    if (lengths == ValueId::none) return next;
    // Past the end of its sequence, a row keeps its state and gives zeros.
    const ValueId is_live = body.binary(Function::less, time, seen[4]);
    for (std::size_t i = 0; i < next.size(); ++i) {
      next[i] = body.where(is_live, next[i], i < state.size() ? state[i] : body.scalar_like(next[i], 0));
    }
    return next;
  };
  ValueIds results =
      repeat(node, node.extent(x, 0), initial, {projected, weights, biases[1], own(7), lengths, last}, build);
  if (backwards) results.back() = node.slice(results.back(), 0, -1, -to_the_end, -1);
  return results;
}

ValueIds recurrent(Layer& node, const Recurrence& kind) {
  node.ignore({"hidden_size", "output_sequence"});
  const std::size_t way = node.get_choice("direction", {"forward", "reverse", "bidirectional"});
  const std::int64_t directions = way == 2 ? 2 : 1;
  const std::vector<Activation> activations = read_activations(node, kind.usual_activations, directions);
  const std::size_t each = kind.usual_activations.size();
  const bool batch_first = node.get_flag("layout");
  const ValueId x = node.transpose(node.input(0), batch_first ? Integers{1, 0, 2} : Integers{0, 1, 2});
  std::vector<ValueIds> outputs(kind.states + 1);
  for (std::int64_t direction = 0; direction < directions; ++direction) {
    const ValueIds results = run_direction(node, kind, std::span(activations).subspan(direction * each, each), x,
                                           direction, way == 1 || direction == 1);
    outputs[0].push_back(node.unsqueeze(results.back(), {1}));
    for (std::size_t i = 0; i < kind.states; ++i) outputs[1 + i].push_back(node.unsqueeze(results[i], {0}));
  }
  ValueIds results;
  for (const ValueIds& parts : outputs) {
    const bool is_sequence = results.empty();
    const ValueId whole = node.concat(parts, is_sequence ? 1 : 0);
    results.push_back(batch_first ? move_axis(node, whole, is_sequence ? 2 : 1, 0) : whole);
  }
  return results;
}

ValueIds plain(Layer& node) { return recurrent(node, {plain_cell, 1, {"tanh"}}); }
ValueIds gru(Layer& node) {
  return recurrent(node, {gru_cell, 1, {"sigmoid", "tanh"}, node.get_flag("linear_before_reset")});
}
ValueIds lstm(Layer& node) {
  return recurrent(node, {lstm_cell, 2, {"sigmoid", "tanh", "tanh"}, node.get_flag("input_forget")});
}

/// One token of linear attention. The state is [B, H, K, V]. `seen` holds the queries [B, T, H, G, K], the keys
/// [B, T, H, K], the values [B, T, H, V], and optionally the decay factors and the update rates.
ValueIds linear_attention_step(Builder& body, ValueId trip, const ValueIds& carried, const ValueIds& seen) {
  const auto now = [&](std::size_t i, std::int64_t axis) {
    return body.unsqueeze(body.gather(seen[i], trip, 1), {axis});
  };
  ValueId state = seen[3] == ValueId::none ? carried[0] : product(body, carried[0], now(3, 3));
  ValueId update = now(2, 2);
  if (seen[4] != ValueId::none) {
    update = product(body, now(4, 3), difference(body, update, body.add(MatMul{}, {now(1, 2), state})));
  }
  state = sum(body, state, product(body, now(1, 3), update));
  return {state, body.add(MatMul{}, {body.gather(seen[0], trip, 1), state})};
}

ValueIds linear_attention(Layer& node) {
  node.ignore({"chunk_size"});
  node.keep_fp32();
  const std::size_t rule = node.get_choice("update_rule", {"linear", "gated", "delta", "gated_delta"}, "gated_delta");
  const std::int64_t query_heads = get_positive(node, "q_num_heads");
  const std::int64_t key_heads = get_positive(node, "kv_num_heads");
  const std::int64_t heads = node.get_integer("v_num_heads", 0) == 0 ? key_heads : get_positive(node, "v_num_heads");
  require(query_heads % key_heads == 0 && heads % key_heads == 0,
          "kv_num_heads must divide the other numbers of heads");
  const auto split = [&](std::size_t input, const Integers& parts) {
    return split_axis(node, node.cast(node.input(input), DType::f32), 2, parts);
  };
  const ValueId sharing = node.integers({heads / key_heads});
  const ValueId keys = repeat_each(node, split(1, {key_heads, -1}), 2, sharing);
  const ValueId values = split(2, {heads, -1});
  const double scale = node.get_real("scale", 0);
  const ValueId factor = scale != 0 ? node.scalar(DType::f32, scale)
                                    : node.unary(Function::rsqrt, node.cast(node.extent(keys, 3), DType::f32));
  const ValueId queries =
      product(node, repeat_each(node, split(0, {key_heads, query_heads / key_heads, -1}), 2, sharing), factor);
  const ValueId decay = rule % 2 == 1 ? node.unary(Function::exp, split(4, {heads, -1})) : ValueId::none;
  const ValueId rates = rule >= 2 ? node.unsqueeze(node.cast(node.input(5), DType::f32), {3}) : ValueId::none;
  const ValueId shape = node.concat({node.extent(keys, 0), node.shape_of(keys, 2), node.extent(values, 3)});
  const ValueId initial = node.has(3) ? node.cast(node.input(3), DType::f32) : filled(node, DType::f32, 0, shape);
  const auto build = [&](Builder& body, ValueId trip, const ValueIds& carried, const ValueIds& seen) {
    ValueIds next = linear_attention_step(body, trip, carried, seen);
    if (node.wants(2)) next.push_back(next[0]);
    return next;
  };
  const ValueIds results = repeat(node, node.extent(keys, 1), {initial}, {queries, keys, values, decay, rates}, build);
  const DType state_type = node.dtype(node.input(node.has(3) ? 3 : 0));
  return {node.cast(merge_axes(node, move_axis(node, results[1], 0, 1), 2, 5), node.dtype(node.input(0))),
          node.cast(results[0], state_type),
          node.wants(2) ? node.cast(move_axis(node, results[2], 0, 1), state_type) : ValueId::none};
}

}  // namespace

OperatorRows recurrent_operators() {
  static constexpr auto rows =
      std::to_array<OperatorRow>({{"GRU", gru}, {"LSTM", lstm}, {"LinearAttention", linear_attention}, {"RNN", plain}});
  return rows;
}

}  // namespace ferrule::onnx
