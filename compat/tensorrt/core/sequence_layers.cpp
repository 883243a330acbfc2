// Attention, its companions, and recurrent layers.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr int attention_opset = 24;

void need_padded_form(const Layer& layer, std::string_view key) {
  if (layer.option(key) != "PADDED_BHND") layer.refuse_feature("packed sequences", "pad them, and use kPADDED_BHND");
}

/// Which keys each query may see, by their lengths and a causal mask that ends at the last key. Empty if all.
Value visible_keys(const Layer& layer) {
  constexpr std::size_t key_lengths = 6;
  const bool is_causal = layer.option("causal_kind") == "LOWER_RIGHT";
  if (!is_causal && !layer.has(key_lengths)) return {};
  const Value keys = layer.extents(layer.input(1), 2, 3);
  Value ends = layer.reshape(layer.has(key_lengths) ? layer.wide(layer.input(key_lengths)) : keys, {-1, 1, 1, 1});
  if (is_causal) {
    const Value queries = layer.extents(layer.x(), 2, 3);
    const Value later = layer.add("Sub", {layer.add("Sub", {queries, layer.list({1})}), layer.range(queries)});
    ends = layer.add("Sub", {ends, layer.unsqueeze(later, {1})});
  }
  return layer.add("Less", {layer.range(keys), ends});
}

Value combined_mask(const Layer& layer) {
  const Value visible = visible_keys(layer);
  if (!layer.has(3) || !visible) return layer.has(3) ? layer.input(3) : visible;
  if (layer.dtype_of(layer.input(3)) == DType::boolean) return layer.add("And", {layer.input(3), visible});
  return layer.add("Where", {visible, layer.input(3), layer.number(-INFINITY, layer.dtype_of(layer.input(3)))});
}

/// Several heads of queries may share a head of values.
Value weighted_values(const Layer& layer, const Value& weights, const Value& values) {
  const Value grouped = layer.concat({layer.extents(values, 0, 2), layer.list({-1}), layer.extents(weights, 3)});
  const Value y = layer.add("MatMul", {layer.add("Reshape", {weights, grouped}), values});
  return layer.add("Reshape", {y, layer.concat({layer.extents(weights, 0, 3), layer.extents(values, 3)})});
}

/// A recurrent layer's weights as ONNX has them.
class Gates {
 public:
  explicit Gates(const Layer& layer)
      : layer_(layer), hidden_(layer.integer("hidden_size")), directions_(layer.integer("direction") + 1) {
    const std::string operation = layer.option("op");
    const char* names = operation == "LSTM"  ? "INPUT OUTPUT FORGET CELL"
                        : operation == "GRU" ? "UPDATE RESET HIDDEN"
                                             : "INPUT";
    for (const std::string& name : split(names, ' ')) gates_.push_back(enumerator_number("RNNGateType", name));
  }

  std::int64_t directions() const { return directions_; }

  /// [directions, gates * hidden, columns]
  Value matrices(std::int64_t level, bool is_for_input) const {
    const bool is_skipped = is_for_input && level == 0 && layer_.option("input_mode") == "SKIP";
    Values parts;
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      for (const int gate : gates_) {
        const std::string key = gate_key(false, level * directions_ + direction, gate, is_for_input);
        parts.push_back(is_skipped ? identity() : layer_.weights(key, {hidden_, -1}));
        if (!parts.back())
          refuse(ErrorCode::missing_weights, text("the ", key, " has no weights"), "call setWeightsForGate");
      }
    }
    return layer_.reshape(layer_.concat(parts), {directions_, std::ssize(gates_) * hidden_, -1});
  }

  /// [directions, 2 * gates * hidden]
  Value biases(std::int64_t level) const {
    Values parts;
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      for (const bool is_for_input : {true, false}) {
        for (const int gate : gates_) {
          const Value bias =
              layer_.weights(gate_key(true, level * directions_ + direction, gate, is_for_input), {hidden_});
          parts.push_back(bias ? bias : layer_.network.constant(Tensor(layer_.dtype(), {hidden_})));
        }
      }
    }
    return layer_.reshape(layer_.concat(parts), {directions_, -1});
  }

 private:
  Value identity() const {
    return layer_.add("EyeLike", {layer_.network.constant(Tensor(layer_.dtype(), {hidden_, hidden_}))});
  }

  const Layer& layer_;
  std::int64_t hidden_;
  std::int64_t directions_;
  std::vector<int> gates_;
};

/// ONNX's operator for one level. Its attributes hold no list of texts, so it cannot name another activation.
Values recur(const Layer& layer, const Values& operands) {
  const std::string operation = layer.option("op");
  if (operation == "RELU") layer.refuse_feature("the operation kRELU", "build the recurrence with addLoop");
  LayerAttributes attributes{{"hidden_size", layer.integer("hidden_size")},
                             {"direction", layer.choice("direction", {"forward", "bidirectional"})}};
  if (operation == "LSTM") return layer.all("LSTM", operands, attributes, 3);
  if (operation == "GRU") attributes["linear_before_reset"] = 1;
  return layer.all(operation == "GRU" ? "GRU" : "RNN", {operands.begin(), operands.end() - 1}, attributes, 2);
}

}  // namespace

/// TensorRT leaves the scaling of the queries to the program. Their lengths count only if they are packed.
Values attention(const Layer& layer) {
  need_padded_form(layer, "query_form");
  need_padded_form(layer, "key_value_form");
  Values operands = layer.alike({layer.x(), layer.input(1), layer.input(2)});
  const bool is_causal = layer.integer("causal") != 0 || layer.option("causal_kind") == "UPPER_LEFT";
  operands.push_back(combined_mask(layer));
  const bool has_softmax = layer.option("norm_op") == "SOFTMAX";
  LayerAttributes attributes{{"scale", 1.0}, {"is_causal", is_causal ? 1 : 0}};
  if (has_softmax && !layer.has(4)) return layer.all("Attention", operands, attributes, 1, attention_opset);
  if (!has_softmax && (is_causal || operands[3])) layer.refuse_feature("a mask without a softmax", "use kSOFTMAX");
  attributes["qk_matmul_output_mode"] = has_softmax ? 3 : 0;
  Value weights = layer.all("Attention", operands, attributes, 4, attention_opset)[3];
  if (layer.has(4)) {
    const Value step = layer.reshape(layer.cast(layer.input(4), layer.dtype_of(weights)), {});
    const LayerAttributes to{{"output_dtype", onnx_type(layer.type("normalization_quantize_to_type"))}};
    weights = layer.add("DequantizeLinear", {layer.add("QuantizeLinear", {weights, step}, to), step});
  }
  return {weighted_values(layer, weights, operands[2])};
}

Values rotary_embedding(const Layer& layer) {
  Values operands = layer.alike({layer.x(), layer.input(1), layer.input(2)});
  if (layer.has(3)) operands.push_back(layer.wide(layer.input(3)));
  return layer.all(
      "RotaryEmbedding", operands,
      {{"interleaved", layer.integer("interleaved")}, {"rotary_embedding_dim", layer.integer("rotary_embedding_dim")}},
      1, attention_opset);
}

Values kv_cache_update(const Layer& layer) {
  need_padded_form(layer, "update_form");
  if (layer.has(3)) layer.refuse_feature("the lengths of updates", "leave them out");
  return layer.all("TensorScatter", {layer.x(), layer.cast(layer.input(1), layer.dtype()), layer.wide(layer.input(2))},
                   {}, 1, attention_opset);
}

/// Each token gathers the matrices of its experts.
Values moe(const Layer& layer) {
  if (std::isfinite(layer.real("swiglu_param_limit")) || layer.real("swiglu_param_alpha") != 1 ||
      layer.real("swiglu_param_beta") != 0) {
    layer.refuse_feature("SwiGLU parameters", "leave them at their defaults");
  }
  const auto project = [&](const Value& rows, std::size_t matrix) {
    const auto chosen = [&](std::size_t input) {
      return layer.add("Gather", {layer.cast(layer.input(input), layer.dtype()), layer.input(1)});
    };
    const Value y = layer.add("MatMul", {rows, chosen(matrix)});
    return layer.has(matrix + 3) ? layer.add("Add", {y, layer.unsqueeze(chosen(matrix + 3), {-2})}) : y;
  };
  const Value tokens = layer.unsqueeze(layer.x(), {-3, -2});
  Value gate = project(tokens, 3);
  if (layer.option("activation_type") == "SILU") gate = layer.add("Mul", {gate, layer.add("Sigmoid", {gate})});
  const Value results = project(layer.add("Mul", {gate, project(tokens, 4)}), 5);
  const Value weighted =
      layer.add("Mul", {results, layer.unsqueeze(layer.cast(layer.input(2), layer.dtype()), {-2, -1})});
  return {layer.add("ReduceSum", {weighted, layer.list({-3, -2})}, {{"keepdims", 0}})};
}

Values ragged_softmax(const Layer& layer) {
  const Value is_inside = layer.add("Less", {layer.range(layer.extents(layer.x(), -1)), layer.wide(layer.input(1))});
  const Value y = layer.add("Softmax", {layer.add("Where", {is_inside, layer.x(), layer.scalar(-INFINITY)})});
  return {layer.add("Where", {is_inside, y, layer.scalar(0)})};
}

/// The sequences are [..., steps, values], and the states [..., levels * directions, hidden].
Values rnn(const Layer& layer) {
  const Gates gates(layer);
  Values given = layer.batched();
  given.resize(4);
  const auto time_major = [&](const Value& value) {
    const Value shape = layer.concat({layer.list({-1}), layer.extents(value, -2)});
    return layer.transpose(layer.add("Reshape", {value, shape}), {1, 0, 2});
  };
  const auto state = [&](std::size_t input, std::int64_t level) {
    if (!given[input]) return Value();
    const Value first = layer.list({level * gates.directions()});
    return layer.add("Slice", {time_major(given[input]), first, layer.list({(level + 1) * gates.directions()})});
  };
  const Value lengths = given[3] ? layer.reshape(layer.cast(given[3], DType::i32), {-1}) : Value();
  Value x = time_major(given[0]);
  std::array<Values, 2> states;
  for (std::int64_t level = 0; level < layer.integer("num_layers"); ++level) {
    const Values results = recur(layer, {x, gates.matrices(level, true), gates.matrices(level, false),
                                         gates.biases(level), lengths, state(1, level), state(2, level)});
    x = layer.reshape(layer.transpose(results[0], {0, 2, 1, 3}), {0, 0, -1});
    for (std::size_t i = 1; i < results.size(); ++i) states.at(i - 1).push_back(results[i]);
  }
  const auto batch_major = [&](const Value& value) {
    const Value y = layer.transpose(value, {1, 0, 2});
    return layer.add("Reshape", {y, layer.concat({layer.extents(given[0], 0, -2), layer.extents(y, 1)})});
  };
  Values outputs = {batch_major(x), batch_major(layer.concat(states[0]))};
  if (!states[1].empty()) outputs.push_back(batch_major(layer.concat(states[1])));
  return outputs;
}

}  // namespace ferrule::tensorrt
