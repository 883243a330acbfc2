// LSTM, GRU and RNN become a matrix product and a Recurrence. Linear attention becomes a Loop.
#include <algorithm>
#include <cctype>

#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/subgraph.hpp"
#include "ops/matmul.hpp"
#include "ops/recurrence.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {
namespace {

using Cell = Recurrence::Cell;

struct NamedActivation {
  std::string_view name;
  /// With the default parameters.
  Activation activation;
  /// How many of alpha and beta it takes from the node's lists.
  int parameters = 0;
};

const NamedActivation& activation_named(std::string name) {
  using enum Activation::Kind;
  static constexpr auto table = std::to_array<NamedActivation>({{"sigmoid", {sigmoid}},
                                                                {"tanh", {tanh}},
                                                                {"relu", {relu}},
                                                                {"softsign", {softsign}},
                                                                {"softplus", {softplus}},
                                                                {"affine", {affine, 1, 0}, 2},
                                                                {"leakyrelu", {leaky_relu, 0.01}, 1},
                                                                {"thresholdedrelu", {thresholded_relu, 1}, 1},
                                                                {"scaledtanh", {scaled_tanh, 1, 1}, 2},
                                                                {"hardsigmoid", {hard_sigmoid, 0.2, 0.5}, 2},
                                                                {"elu", {elu, 1}, 1}});
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto* found = std::ranges::find(table, std::string_view(name), &NamedActivation::name);
  if (found == table.end()) {
    fail(ErrorCode::unsupported, join("the activation ", quote(name), " is not supported"),
         "use one that ONNX defines");
  }
  return *found;
}

/// Those of each direction in turn.
std::vector<Activation> read_activations(Layer& node, const Recurrence& op) {
  const AttributeProto* listed = node.find("activations");
  const Names names = listed != nullptr ? listed->texts : Names{};
  const std::vector<Activation> usual = usual_activations(op.cell);
  require(names.size() % usual.size() == 0, "it must list every activation of a direction");
  const std::array lists{node.get_reals("activation_alpha"), node.get_reals("activation_beta")};
  std::array<std::size_t, 2> taken{};
  std::vector<Activation> activations;
  for (std::size_t i = 0; i < usual.size() * op.directions(); ++i) {
    const NamedActivation found = names.empty() ? NamedActivation{.activation = usual[i % usual.size()]}
                                                : activation_named(std::string(names[i % names.size()]));
    Activation& f = activations.emplace_back(found.activation);
    if (found.parameters > 0 && taken[0] < lists[0].size()) f.alpha = lists[0][taken[0]++];
    if (found.parameters > 1 && taken[1] < lists[1].size()) f.beta = lists[1][taken[1]++];
  }
  return activations;
}

/// Gives the biases that can join the inputs' share of the gates, [directions * gates * hidden], and the rest.
std::pair<ValueId, ValueId> split_biases(Layer& node, Cell cell) {
  if (!node.has(3)) return {ValueId::none, ValueId::none};
  if (cell != Cell::gru) {
    const ValueIds halves = node.add_all(Split{1, 2}, {node.input(3)});
    return {as_vector(node, sum(node, halves[0], halves[1])), ValueId::none};
  }
  const ValueIds parts = node.add_all(Split{1, 6}, {node.input(3)});
  return {as_vector(node, node.concat({sum(node, parts[0], parts[3]), sum(node, parts[1], parts[4]), parts[2]}, 1)),
          parts[5]};
}

/// The weights are [directions, gates * hidden, features or hidden].
ValueIds recurrent(Layer& node, Recurrence op, ValueId input_weights, ValueId state_weights) {
  node.ignore({"hidden_size", "output_sequence"});
  op.direction =
      static_cast<Recurrence::Direction>(node.get_choice("direction", {"forward", "reverse", "bidirectional"}));
  op.activations = read_activations(node, op);
  op.clip = node.get_real("clip", 0);
  const bool batch_first = node.get_flag("layout");
  const Integers swapped{1, 0, 2};
  const auto state = [&](ValueId value) {
    return batch_first || value == ValueId::none ? value : node.transpose(value, swapped);
  };
  const auto [bias, state_bias] = split_biases(node, op.cell);
  const ValueId matrix = node.transpose(merge_axes(node, input_weights, 0, 2), {1, 0});
  const ValueId projected = node.add(MatMul{}, {node.input(0), matrix, bias});
  ValueIds results = node.add_all(
      op, {split_axis(node, batch_first ? node.transpose(projected, swapped) : projected, 2, {op.directions(), -1}),
           state_weights, state_bias, node.has(4) ? node.cast(node.input(4), DType::i32) : ValueId::none,
           state(node.optional(5)), state(node.optional(6)), node.optional(7)});
  results[0] = node.transpose(results[0], batch_first ? Integers{1, 0, 2, 3} : Integers{0, 2, 1, 3});
  for (ValueId& last : std::span(results).subspan(1)) last = state(last);
  return results;
}

Recurrence lstm_of(Layer& node) { return {.cell = Cell::lstm, .couples_gates = node.get_flag("input_forget")}; }

ValueIds plain(Layer& node) { return recurrent(node, {}, node.input(1), node.input(2)); }
ValueIds gru(Layer& node) {
  const Recurrence op{.cell = Cell::gru, .resets_after_product = node.get_flag("linear_before_reset")};
  return recurrent(node, op, node.input(1), node.input(2));
}
ValueIds lstm(Layer& node) { return recurrent(node, lstm_of(node), node.input(1), node.input(2)); }

/// Its weights are transposed, and have a scale and a zero point for each direction, or for each of its columns.
/// The inputs and the states stay floats, which ONNX Runtime rounds to bytes.
ValueIds quantised_lstm(Layer& node) {
  const auto weights = [&](std::size_t input, std::size_t scale) {
    const auto by_column = [&](std::size_t index) {
      const ValueId value = node.cast(node.input(index), DType::f32);
      return node.rank(value) == 2 ? node.unsqueeze(value, {1}) : node.reshape(value, {-1, 1, 1});
    };
    const ValueId centred = difference(node, node.cast(node.input(input), DType::f32), by_column(scale + 1));
    return node.transpose(product(node, centred, by_column(scale)), {0, 2, 1});
  };
  const ValueId input_weights = weights(1, 8);
  return recurrent(node, lstm_of(node), input_weights, weights(2, 10));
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
  static constexpr auto rows = std::to_array<OperatorRow>({{"GRU", gru},
                                                           {"LSTM", lstm},
                                                           {"LinearAttention", linear_attention},
                                                           {"RNN", plain},
                                                           {"com.microsoft.DynamicQuantizeLSTM", quantised_lstm}});
  return rows;
}

}  // namespace ferrule::onnx
