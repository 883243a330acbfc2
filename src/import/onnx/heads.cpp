#include "import/onnx/heads.hpp"

#include "import/onnx/recipes.hpp"
#include "ops/attention.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {

ValueId split_heads(Builder& node, ValueId x, std::int64_t heads) {
  return node.transpose(split_axis(node, x, 2, {heads, -1}), {0, 2, 1, 3});
}

ValueId merge_heads(Builder& node, ValueId x) { return merge_axes(node, node.transpose(x, {0, 2, 1, 3}), 2, 4); }

ValueId mask_from(Builder& node, ValueId allowed, DType dtype, double penalty) {
  return node.where(allowed, node.scalar(dtype, 0), node.scalar(dtype, penalty));
}

ValueId both_masks(Builder& node, ValueId a, ValueId b) { return a == ValueId::none ? b : with_bias(node, a, b); }

ValueId window_mask(Builder& node, ValueId queries, ValueId keys, ValueId start, std::int64_t before,
                    std::int64_t after) {
  const ValueId own = sum(node, node.unsqueeze(positions(node, node.extent(queries, 2)), {1}), start);
  const ValueId ahead = difference(node, positions(node, node.extent(keys, 2)), own);
  const auto limit = [&](std::int64_t reach, ValueId distance) {
    if (reach < 0) return ValueId::none;
    return mask_from(node, node.binary(Function::less_equal, distance, node.integer(reach)), node.dtype(queries),
                     -infinity);
  };
  return both_masks(node, limit(after, ahead), limit(before, node.unary(Function::neg, ahead)));
}

ValueId attend(Builder& node, Heads heads, ValueIds* stages) {
  const DType dtype = node.dtype(heads.queries);
  const ValueId zero = node.scalar(dtype, 0);
  heads.values = node.cast(heads.values, dtype);
  if (heads.is_grouped) {
    const ValueId sharing = quotient(node, node.extent(heads.queries, 1), node.extent(heads.keys, 1));
    heads.keys = repeat_each(node, heads.keys, 1, sharing);
    heads.values = repeat_each(node, heads.values, 1, sharing);
  }
  if (heads.scale == 0) {
    const ValueId width = node.cast(as_scalar(node, node.extent(heads.queries, 3)), DType::f64);
    heads.queries = product(node, heads.queries, node.cast(node.unary(Function::rsqrt, width), dtype));
    heads.scale = 1;
  }
  ValueId sees_none = ValueId::none;
  if (heads.may_hide_all && heads.mask != ValueId::none) {
    sees_none = node.binary(Function::equal, node.reduce(Reduce::Mode::max, heads.mask, {-1}, true), -infinity);
  }
  const auto unless_hidden = [&](ValueId x) { return sees_none == ValueId::none ? x : node.where(sees_none, zero, x); };
  if (heads.cap <= 0 && stages == nullptr) {
    const Attention attention{.scale = heads.scale, .infinity_hides = heads.selects};
    return unless_hidden(node.add(attention, {heads.queries, heads.keys, heads.values, unless_hidden(heads.mask)}));
  }
  const ValueId scores =
      node.add(MatMul{}, {scaled(node, heads.queries, heads.scale), node.transpose(heads.keys, {0, 1, 3, 2})});
  const ValueId capped =
      heads.cap > 0 ? scaled(node, node.unary(Function::tanh, scaled(node, scores, 1 / heads.cap)), heads.cap) : scores;
  const bool hides = heads.selects && heads.mask != ValueId::none;
  const ValueId shown = hides ? node.where(node.binary(Function::equal, heads.mask, -infinity), zero, capped) : capped;
  const ValueId masked = with_bias(node, shown, heads.mask);
  const ValueId weights = unless_hidden(node.add(Softmax{}, {masked}));
  if (stages != nullptr) *stages = {scores, capped, masked, weights};
  return node.add(MatMul{}, {weights, heads.values});
}

ValueId rotate(Builder& node, ValueId x, ValueId cosines, ValueId sines, bool interleaved) {
  const ValueId width = scaled(node, node.extent(cosines, -1), 2);
  const ValueId turning = slice_between(node, x, 3, node.integers({0}), width);
  const ValueIds halves =
      interleaved ? ValueIds{node.slice(turning, 3, 0, to_the_end, 2), node.slice(turning, 3, 1, to_the_end, 2)}
                  : node.add_all(Split{3, 2}, {turning});
  cosines = node.unsqueeze(node.cast(cosines, node.dtype(x)), {-3});
  sines = node.unsqueeze(node.cast(sines, node.dtype(x)), {-3});
  const ValueId first = difference(node, product(node, halves[0], cosines), product(node, halves[1], sines));
  const ValueId second = sum(node, product(node, halves[0], sines), product(node, halves[1], cosines));
  const ValueId rest = slice_between(node, x, 3, width, node.integers({to_the_end}));
  if (!interleaved) return node.concat({first, second, rest}, 3);
  const ValueId pairs = node.concat({node.unsqueeze(first, {4}), node.unsqueeze(second, {4})}, 4);
  return node.concat({merge_axes(node, pairs, 3, 5), rest}, 3);
}

}  // namespace ferrule::onnx
