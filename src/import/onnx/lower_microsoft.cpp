// The operators that ONNX Runtime's transformer optimiser writes.
#include "import/onnx/heads.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/indexing.hpp"
#include "ops/normalise.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {
namespace {

template <bool Centre>
ValueIds skip_layer_norm(Layer& node) {
  const ValueId total = sum(node, with_bias(node, node.input(0), node.optional(Centre ? 4 : 3)), node.input(1));
  const LayerNorm op{-1, node.get_real("epsilon", 1e-12F), Centre};
  const ValueId y = node.add(op, {total, node.input(2), Centre ? node.optional(3) : ValueId::none});
  if (!node.wants(1) && !node.wants(2)) return {y, ValueId::none, ValueId::none, total};
  const auto [mean, inverse] = norm_statistics(node, op, total);
  return {y, Centre ? mean : filled(node, DType::f32, 0, node.shape_of(mean)), inverse, total};
}

ValueIds embed_layer_norm(Layer& node) {
  node.ignore({"mask_index_type"});
  const ValueId words = node.input(0);
  const ValueId places = node.has(8) ? node.input(8) : positions(node, node.extent(words, 1));
  ValueId total = sum(node, node.gather(node.input(2), words), node.gather(node.input(3), places));
  if (node.has(1)) total = sum(node, total, node.gather(node.input(4), node.input(1)));
  const ValueId lengths = node.has(7) ? node.reduce(Reduce::Mode::sum, node.cast(node.input(7), DType::i32), {1}, false)
                                      : filled(node, DType::i32, 0, node.extent(words, 0));
  return {node.add(LayerNorm{-1, node.get_real("epsilon", 1e-12F)}, {total, node.input(5), node.input(6)}), lengths,
          total};
}

ValueIds bias_split_gelu(Layer& node) {
  const ValueIds halves = node.add_all(Split{-1, 2}, {sum(node, node.input(0), node.input(1))});
  return {product(node, halves[0], node.unary(Function::gelu, halves[1]))};
}

ValueIds bias_add(Layer& node) { return {sum(node, sum(node, node.input(0), node.input(1)), node.input(2))}; }

/// Which keys are real. A vector holds each row's length and, if it is twice the batch, then each row's start.
ValueId real_keys(Layer& node, ValueId given, const Heads& heads) {
  const ValueId mask = node.cast(given, DType::i64);
  const int rank = node.rank(mask);
  require(rank >= 1 && rank <= 3, "only masks of one to three axes are supported");
  if (rank > 1)
    return node.unsqueeze(node.binary(Function::less, node.integer(0), mask), rank == 2 ? Integers{1, 2} : Integers{1});
  const ValueId batch = node.extent(heads.queries, 0);
  const ValueId twice = scaled(node, batch, 2);
  const ValueId ends = slice_between(node, mask, 0, node.integers({0}), batch);
  const ValueId second = slice_between(node, node.concat({mask, mask}), 0, batch, twice);
  const ValueId starts = node.where(node.binary(Function::equal, node.shape_of(mask), twice), second, node.integer(0));
  const ValueId keys = positions(node, node.extent(heads.keys, 2));
  return node.binary(Function::logical_and, node.binary(Function::less, keys, node.along_axis(ends, heads.queries, 0)),
                     node.binary(Function::less_equal, node.along_axis(starts, heads.queries, 0), keys));
}

/// Attention and MultiHeadAttention differ in where the heads come from. `heads` includes the past. Under
/// `unidirectional`, query i sees the keys up to `lead` + i.
ValueId attend_with_masks(Layer& node, Heads heads, ValueId padding, ValueId bias, ValueId lead) {
  const double penalty = node.get_real("mask_filter_value", -10000);
  heads.scale = node.get_real("scale", 0);
  heads.mask = bias;
  if (padding != ValueId::none) {
    heads.mask =
        both_masks(node, bias, mask_from(node, real_keys(node, padding, heads), node.dtype(heads.queries), penalty));
  }
  if (node.get_flag("unidirectional")) {
    heads.mask = both_masks(node, heads.mask, window_mask(node, heads.queries, heads.keys, lead, -1, 0));
  }
  return merge_heads(node, attend(node, heads));
}

ValueIds projected_attention(Layer& node) {
  refuse_setting(node, "do_rotary");
  refuse_setting(node, "past_present_share_buffer");
  node.ignore({"rotary_embedding_dim"});
  const std::int64_t count = get_positive(node, "num_heads");
  const Integers sizes = node.get_integers("qkv_hidden_sizes");
  const ValueId projected = with_bias(node, matrix_product(node, node.input(0), node.input(1)), node.optional(2));
  ValueIds parts = node.add_all(Split{2, 3}, {projected, sizes.empty() ? ValueId::none : node.integers(sizes)});
  for (std::int64_t i = 0; i < 3; ++i) {
    parts[i] = split_heads(node, parts[i], count);
    if (i > 0 && node.has(4)) parts[i] = node.concat({node.gather(node.input(4), node.integer(i - 1)), parts[i]}, 2);
  }
  const ValueId past = node.has(4) ? node.extent(node.input(4), 3) : node.integer(0);
  const ValueId result =
      attend_with_masks(node, {parts[0], parts[1], parts[2]}, node.optional(3), node.optional(5), past);
  if (!node.wants(1)) return {result};
  return {result, node.concat({node.unsqueeze(parts[1], {0}), node.unsqueeze(parts[2], {0})})};
}

/// The queries, keys or values of MultiHeadAttention, which may be packed together or already split into heads.
ValueId multi_head_operand(Layer& node, std::int64_t which, ValueId hidden) {
  const std::int64_t source = node.has(which) ? which : (node.has(1) ? 1 : 0);
  ValueId x = node.input(source);
  if (node.rank(x) == 4) return x;
  if (node.rank(x) == 5) {
    x = merge_axes(node, node.gather(x, node.integer(which - source), 3), 2, 4);
  } else {
    require(source == which, "its key and value may be left out only if they are packed");
  }
  if (node.has(3)) {
    const ValueId start = product(node, hidden, node.integer(which));
    x = sum(node, x, slice_between(node, node.input(3), 0, start, sum(node, start, node.extent(x, 2))));
  }
  return split_heads(node, x, get_positive(node, "num_heads"));
}

ValueIds multi_head_attention(Layer& node) {
  refuse_input(node, 8, "past_sequence_length");
  refuse_input(node, 9, "cache_indirection");
  const ValueId query = node.input(0);
  const ValueId hidden =
      node.rank(query) == 5 ? product(node, node.extent(query, 2), node.extent(query, 4)) : node.extent(query, 2);
  ValueIds parts;
  for (std::int64_t i = 0; i < 3; ++i) {
    const ValueId own = multi_head_operand(node, i, hidden);
    parts.push_back(i > 0 && node.has(5 + i) ? node.concat({node.input(5 + i), own}, 2) : own);
  }
  const ValueId past = node.has(6) ? node.extent(node.input(6), 2) : node.integer(0);
  // Where there are more new keys than queries, ONNX Runtime lets the last query alone see the extra ones.
  const ValueId queries = node.extent(parts[0], 2);
  const ValueId is_last =
      node.binary(Function::equal, positions(node, queries), node.binary(Function::sub, queries, 1));
  const ValueId lead = node.unsqueeze(node.where(is_last, node.extent(parts[1], 2), past), {1});
  return {attend_with_masks(node, {parts[0], parts[1], parts[2]}, node.optional(4), node.optional(5), lead), parts[1],
          parts[2]};
}

/// A single position is that of the first token.
ValueIds rotary_embedding(Layer& node) {
  refuse_setting(node, "is_packed_batching");
  require(node.get_real("scale", 1) == 1, "only a scale of 1 is supported");
  const std::int64_t width = node.get_integer("rotary_embedding_dim", 0);
  const bool is_packed = node.rank(node.input(0)) == 3;
  const bool has_heads = node.get_integer("num_heads", 0) != 0;
  ValueId x = node.input(0);
  if (is_packed && has_heads) x = split_heads(node, x, get_positive(node, "num_heads"));
  if (is_packed && !has_heads) {
    const ValueId head = scaled(node, node.extent(node.input(2), 1), 2);
    x = node.transpose(replace_axis(node, x, 2, node.concat({quotient(node, node.extent(x, 2), head), head})),
                       {0, 2, 1, 3});
  }
  ValueId places = node.cast(node.input(1), DType::i64);
  if (node.rank(places) < 2) places = sum(node, positions(node, node.extent(x, 2)), as_scalar(node, places));
  const auto angles = [&](std::size_t input) {
    return node.gather(width > 0 ? node.slice(node.input(input), 1, 0, width / 2) : node.input(input), places);
  };
  const ValueId turned = rotate(node, x, angles(2), angles(3), node.get_flag("interleaved"));
  return {is_packed ? merge_heads(node, turned) : turned};
}

/// The queries, keys and values of GroupQueryAttention, rotated for `places` [B, S].
ValueIds grouped_operands(Layer& node, ValueId places) {
  const std::int64_t heads = get_positive(node, "num_heads");
  const std::int64_t shared = get_positive(node, "kv_num_heads");
  ValueIds parts;
  if (node.has(1)) {
    parts = {split_heads(node, node.input(0), heads), split_heads(node, node.input(1), shared),
             split_heads(node, node.input(2), shared)};
  } else {
    parts = node.add_all(
        Split{1, 3}, {split_heads(node, node.input(0), heads + 2 * shared), node.integers({heads, shared, shared})});
  }
  const bool interleaved = node.get_flag("rotary_interleaved");
  if (!node.get_flag("do_rotary")) return parts;
  if (node.has(9)) places = node.input(9);
  for (std::size_t i = 0; i < 2; ++i) {
    parts[i] =
        rotate(node, parts[i], node.gather(node.input(7), places), node.gather(node.input(8), places), interleaved);
  }
  return parts;
}

/// Each row of the cache holds its own number of earlier tokens, and the new ones go straight after them.
ValueIds grouped_query_attention(Layer& node) {
  for (std::size_t i = 11; i < node.inputs().size(); ++i)
    refuse_input(node, i, "sinks, scales, norms or query lengths");
  refuse_setting(node, "qk_output");
  refuse_setting(node, "causal", 1);
  require(node.get_integer("smooth_softmax", 0) != 1, "smooth_softmax is not supported");
  const ValueId fresh = node.extent(node.input(0), 1);
  const ValueId total = as_vector(node, node.cast(node.input(6), DType::i64));
  const ValueId lengths = node.binary(Function::add, node.reshape(node.cast(node.input(5), DType::i64), {-1, 1}), 1);
  const ValueId past =
      node.where(node.binary(Function::equal, fresh, total), node.integer(0), difference(node, lengths, fresh));
  const ValueId places = sum(node, past, positions(node, fresh));
  ValueIds parts = grouped_operands(node, places);
  for (std::size_t i = 1; i < 3; ++i) {
    const ValueId cache = node.has(2 + i) ? node.input(2 + i) : node.slice(parts[i], 2, 0, 0);
    const ValueId growth = node.binary(Function::max, difference(node, total, node.extent(cache, 2)), 0);
    const ValueId targets = node.expand(node.unsqueeze(places, {1, 3}), node.shape_of(parts[i]));
    parts[i] = node.add(ScatterElements{2}, {pad_axis(node, cache, 2, node.integers({0}), growth), targets, parts[i]});
  }
  const auto in_use = [&](ValueId cache) { return slice_between(node, cache, 2, node.integers({0}), total); };
  Heads heads{.queries = parts[0],
              .keys = in_use(parts[1]),
              .values = in_use(parts[2]),
              .scale = node.get_real("scale", 0),
              .cap = node.get_real("softcap", 0),
              .is_grouped = true};
  const std::int64_t window = node.get_integer("local_window_size", -1);
  heads.selects = true;
  heads.mask = both_masks(
      node, node.optional(10),
      window_mask(node, heads.queries, heads.keys, node.unsqueeze(past, {2, 3}), window > 0 ? window - 1 : -1, 0));
  return {merge_heads(node, attend(node, heads)), parts[1], parts[2]};
}

}  // namespace

OperatorRows microsoft_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"com.microsoft.Attention", projected_attention},
      {"com.microsoft.BiasAdd", bias_add},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.GroupQueryAttention", grouped_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.RotaryEmbedding", rotary_embedding},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
  });
  return rows;
}

}  // namespace ferrule::onnx
