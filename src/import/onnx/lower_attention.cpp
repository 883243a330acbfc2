// ONNX's own attention operators.
#include "import/onnx/heads.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"

namespace ferrule::onnx {
namespace {

/// The node's mask as numbers. One that is shorter than the keys hides the rest.
ValueId given_mask(Layer& node, const Heads& heads) {
  if (!node.has(3)) return ValueId::none;
  const DType dtype = node.dtype(heads.queries);
  const ValueId given = node.input(3);
  const ValueId mask =
      node.dtype(given) == DType::boolean ? mask_from(node, given, dtype, -infinity) : node.cast(given, dtype);
  if (node.rank(mask) == 0) return node.unsqueeze(mask, {0});
  if (node.opset() < 24) return mask;
  const ValueId missing = difference(node, node.extent(heads.keys, 2), node.extent(mask, -1));
  return pad_axis(node, mask, -1, node.integers({0}), node.binary(Function::max, missing, 0), -infinity);
}

ValueId attention_mask(Layer& node, const Heads& heads) {
  ValueId mask = given_mask(node, heads);
  ValueId start = node.has(4) ? node.extent(node.input(4), 2) : node.integer(0);
  if (node.has(6)) {
    const ValueId lengths = node.along_axis(node.input(6), heads.queries, 0);
    const ValueId is_real = node.binary(Function::less, positions(node, node.extent(heads.keys, 2)), lengths);
    mask = both_masks(node, mask, mask_from(node, is_real, node.dtype(heads.queries), -infinity));
    start = difference(node, lengths, node.extent(heads.queries, 2));
  }
  const std::int64_t after = node.get_integer("right_window_size", -1);
  return both_masks(node, mask,
                    window_mask(node, heads.queries, heads.keys, start, node.get_integer("left_window_size", -1),
                                node.get_flag("is_causal") ? 0 : after));
}

ValueIds attention(Layer& node) {
  node.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  require(node.has(4) == node.has(5), "past_key and past_value must be given together");
  const bool is_packed = node.rank(node.input(0)) == 3;
  const auto operand = [&](std::size_t input, std::string_view count) {
    const ValueId x = is_packed ? split_heads(node, node.input(input), get_positive(node, count)) : node.input(input);
    return input > 0 && node.has(3 + input) ? node.concat({node.input(3 + input), x}, 2) : x;
  };
  Heads heads{.queries = operand(0, "q_num_heads"),
              .keys = operand(1, "kv_num_heads"),
              .values = operand(2, "kv_num_heads"),
              .scale = node.get_real("scale", 0),
              .cap = node.get_real("softcap", 0),
              .is_grouped = !is_packed || node.get_integer("q_num_heads") != node.get_integer("kv_num_heads"),
              .may_hide_all = node.has(3) || node.has(6) || node.get_integer("left_window_size", -1) >= 0,
              .selects = !node.has(3) || node.dtype(node.input(3)) == DType::boolean || node.has(6)};
  heads.mask = attention_mask(node, heads);
  const std::int64_t stage = node.get_integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3");
  ValueIds stages(4, ValueId::none);
  const ValueId result = attend(node, heads, node.wants(3) ? &stages : nullptr);
  return {is_packed ? merge_heads(node, result) : result, heads.keys, heads.values, stages[stage]};
}

ValueIds rotary_embedding(Layer& node) {
  node.ignore({"num_heads"});
  const bool is_packed = node.rank(node.input(0)) == 3;
  const ValueId x = is_packed ? split_heads(node, node.input(0), get_positive(node, "num_heads")) : node.input(0);
  const std::int64_t width = node.get_integer("rotary_embedding_dim", 0);
  const auto angles = [&](std::size_t input) {
    const ValueId all = node.has(3) ? node.gather(node.input(input), node.input(3)) : node.input(input);
    return width > 0 ? node.slice(all, -1, 0, width / 2) : all;
  };
  const ValueId turned = rotate(node, x, angles(1), angles(2), node.get_flag("interleaved"));
  return {is_packed ? merge_heads(node, turned) : turned};
}

}  // namespace

OperatorRows attention_operators() {
  static constexpr auto rows =
      std::to_array<OperatorRow>({{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}});
  return rows;
}

}  // namespace ferrule::onnx
