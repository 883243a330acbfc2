// Operators that read shapes, and those that rearrange elements in a regular way.
#include <algorithm>
#include <utility>

#include "import/tensorflow/layer.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule::tensorflow {
namespace {

ValueId as_out_type(Layer& node, ValueId x) { return node.b.cast(x, node.def.dtype("out_type", DType::i32)); }

ValueIds shapes(Layer& node) {
  ValueIds results;
  for (const ValueId input : node.inputs) results.push_back(as_out_type(node, node.b.shape_of(input)));
  return results;
}

ValueIds size(Layer& node) {
  return {as_out_type(node, as_scalar(node.b, node.b.shape_of(as_vector(node.b, node[0]))))};
}

ValueIds rank(Layer& node) {
  Builder& b = node.b;
  if (b.graph().shape(node[0]).has_rank()) return {b.scalar(DType::i32, b.rank(node[0]))};
  return {b.cast(as_scalar(b, b.shape_of(b.shape_of(node[0]))), DType::i32)};
}

/// Old graphs give a list of one as a scalar.
ValueId as_list(Layer& node, std::size_t input) {
  return node.b.graph().shape(node[input]) == Shape() ? as_vector(node.b, node[input]) : node[input];
}

ValueIds reshape(Layer& node) { return {node.b.reshape_to(node[0], as_list(node, 1))}; }
ValueIds expand_dims(Layer& node) { return {node.b.unsqueeze(node[0], {node.integer(1, "axis")})}; }
ValueIds fill(Layer& node) { return {node.b.expand(node[1], as_list(node, 0))}; }
ValueIds broadcast_to(Layer& node) { return {node.b.expand(node[0], node[1])}; }
ValueIds pack(Layer& node) { return {stack(node.b, node.inputs, node.def.integer("axis"))}; }

template <int value>
ValueIds filled_like(Layer& node) {
  return {filled(node.b, node.b.dtype(node[0]), value, node.b.shape_of(node[0]))};
}

ValueIds broadcast_args(Layer& node) {
  Builder& b = node.b;
  return {b.cast(b.shape_of(b.expand(filled(b, DType::boolean, 0, node[0]), node[1])), b.dtype(node[0]))};
}

ValueIds squeeze(Layer& node) {
  const Integers axes = node.def.integers("squeeze_dims");
  return {axes.empty() ? node.b.add(Squeeze{}, {node[0]}) : node.b.squeeze(node[0], axes)};
}

ValueIds transpose(Layer& node) {
  Integers order = node.integers(1, "permutation");
  for (std::int64_t& axis : order) axis += axis < 0 ? std::ssize(order) : 0;
  return {node.b.transpose(node[0], order)};
}

template <bool is_axis_first>
ValueIds concat(Layer& node) {
  require(node.inputs.size() >= 2, "it needs an axis and something to join");
  const std::size_t axis = is_axis_first ? 0 : node.inputs.size() - 1;
  ValueIds parts = node.inputs;
  parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(axis));
  return {node.b.concat(parts, node.integer(axis, "axis"))};
}

/// No more parts than the graph has nodes can be in use, so a larger count is only a way to take time.
std::int64_t part_count(Layer& node, std::string_view attr) {
  constexpr std::int64_t allowance = 4096;
  const std::int64_t parts = node.def.integer(attr);
  require(parts >= 1 && parts <= std::ssize(node.scope.structure()) + allowance, "the number of parts must be modest");
  for (std::int64_t part = 0; part < parts; ++part) node.scope.session().spend();
  return parts;
}

ValueIds unpack(Layer& node) {
  const std::int64_t axis = node.def.integer("axis");
  ValueIds parts = node.b.add_all(Split{axis, part_count(node, "num")}, {node[0]});
  for (ValueId& part : parts) part = node.b.squeeze(part, {axis});
  return parts;
}

ValueIds split(Layer& node) {
  return node.b.add_all(Split{node.integer(0, "axis"), part_count(node, "num_split")}, {node[1]});
}

ValueIds split_v(Layer& node) {
  return node.b.add_all(Split{node.integer(2, "axis"), part_count(node, "num_split")}, {node[0], node[1]});
}

/// `x` itself, or a constant if it is known.
ValueId settled(Builder& b, ValueId x) {
  const Tensor known = b.known(x);
  return known ? b.constant(known) : x;
}

ValueIds slice(Layer& node) {
  Builder& b = node.b;
  const ValueId begin = node.int64s(1);
  const ValueId sizes = node.int64s(2);
  const ValueId end = b.where(b.binary(Function::less, sizes, 0), b.integer(to_the_end), sum(b, begin, sizes));
  return {b.add(Slice{}, {node[0], settled(b, begin), settled(b, end)})};
}

/// The entries of a StridedSlice's `begin` or `end`, each as an int64 vector of one.
ValueIds slice_bounds(Layer& node, std::size_t input, std::size_t count) {
  ValueIds bounds;
  if (const Tensor known = node.b.known(node[input])) {
    require(std::cmp_equal(known.count(), count), "`begin`, `end` and `strides` must have one length");
    for (const std::int64_t bound : read_integers(known)) bounds.push_back(node.b.integers({bound}));
    return bounds;
  }
  const ValueId all = node.int64s(input);
  for (std::int64_t i = 0; std::cmp_less(i, count); ++i) bounds.push_back(node.b.slice(all, 0, i, i + 1));
  return bounds;
}

ValueIds strided_slice(Layer& node) {
  Builder& b = node.b;
  const Integers strides = node.integers(3, "strides");
  require(std::ssize(strides) <= std::int64_t{2} * Shape::max_rank, "a slice may have at most 16 entries");
  const ValueIds begin = slice_bounds(node, 1, strides.size());
  const ValueIds end = slice_bounds(node, 2, strides.size());
  const auto has = [&](std::string_view mask, std::size_t i) { return (node.def.integer(mask) >> i & 1) != 0; };
  ValueId x = node[0];
  ValueIds starts;
  ValueIds ends;
  Integers axes;
  Integers steps;
  Integers removed;
  Integers inserted;
  for (std::int64_t i = 0, axis = 0; i < std::ssize(strides); ++i) {
    if (has("ellipsis_mask", i)) {
      axis = b.rank(x);
      for (std::size_t later = i + 1; later < strides.size(); ++later) axis -= has("new_axis_mask", later) ? 0 : 1;
    } else if (has("new_axis_mask", i)) {
      inserted.push_back(axis - std::ssize(removed) + std::ssize(inserted));
    } else if (has("shrink_axis_mask", i)) {
      const Tensor at = b.known(begin[i]);
      const std::int64_t index = at ? read_integers(at).at(0) : 0;
      x = at ? b.slice(x, axis, index, index == -1 ? to_the_end : checked_sum(index, 1)) : b.gather(x, begin[i], axis);
      removed.push_back(axis++);
    } else if (has("begin_mask", i) && has("end_mask", i) && strides[i] == 1) {
      ++axis;
    } else {
      starts.push_back(has("begin_mask", i) ? b.integers({strides[i] > 0 ? 0 : -1}) : begin[i]);
      ends.push_back(has("end_mask", i) ? b.integers({strides[i] > 0 ? to_the_end : -to_the_end}) : end[i]);
      steps.push_back(strides[i]);
      axes.push_back(axis++);
    }
  }
  if (!axes.empty()) {
    x = b.add(Slice{},
              {x, settled(b, b.concat(starts)), settled(b, b.concat(ends)), b.integers(axes), b.integers(steps)});
  }
  return {b.unsqueeze(b.squeeze(x, removed), inserted)};
}

ValueIds reverse(Layer& node) {
  ValueId x = node[0];
  const Integers axes = node.integers(1, "axes");
  require(std::ssize(axes) <= Shape::max_rank, "each axis may be listed once");
  for (const std::int64_t axis : axes) x = node.b.slice(x, axis, -1, -to_the_end, -1);
  return {x};
}

ValueIds pad(Layer& node) {
  const std::string_view mode = node.def.text("mode");
  require(mode.empty() || mode == "REFLECT" || mode == "SYMMETRIC", "`mode` must be REFLECT or SYMMETRIC");
  const Pad::Mode mirror = mode == "REFLECT" ? Pad::Mode::reflect : Pad::Mode::symmetric;
  const ValueId fill = node.inputs.size() > 2 ? node[2] : ValueId::none;
  return {node.b.add(Pad{mode.empty() ? Pad::Mode::constant : mirror}, {node[0], pad_amounts(node.b, node[1]), fill})};
}

ValueIds tile(Layer& node) {
  Builder& b = node.b;
  ValueId x = node[0];
  const ValueId multiples = node.int64s(1);
  const int axes = b.rank(x);
  require(may_equal(b.graph().shape(multiples).count(), axes), "there must be one multiple for each axis");
  for (int axis = 0; axis < axes; ++axis) {
    const ValueId times = settled(b, b.slice(multiples, 0, axis, axis + 1));
    if (b.graph().constant(times) && b.known_integers(times, "multiple") == Integers{1}) continue;
    const ValueId shape = b.concat({times, b.integers(Integers(static_cast<std::size_t>(axes - axis), 1))});
    x = merge_axes(b, b.expand(b.unsqueeze(x, {axis}), shape), axis, axis + 2);
  }
  return {x};
}

std::int64_t block_size(Layer& node) {
  const std::int64_t block = node.def.integer("block_size");
  require(block >= 1, "`block_size` must be at least 1");
  return block;
}

ValueIds depth_to_space(Layer& node) {
  Builder& b = node.b;
  const std::int64_t block = block_size(node);
  const bool is_last = has_channels_last(node.def);
  const ValueId cells = b.transpose(split_axis(b, node[0], is_last ? 3 : 1, {block, block, -1}),
                                    is_last ? Integers{0, 1, 3, 2, 4, 5} : Integers{0, 3, 4, 1, 5, 2});
  const std::int64_t rows = is_last ? 1 : 2;
  return {merge_axes(b, merge_axes(b, cells, rows, rows + 2), rows + 1, rows + 3)};
}

ValueIds space_to_depth(Layer& node) {
  Builder& b = node.b;
  const std::int64_t block = block_size(node);
  const bool is_last = has_channels_last(node.def);
  const std::int64_t rows = is_last ? 1 : 2;
  const ValueId cells = split_axis(b, split_axis(b, node[0], rows + 1, {-1, block}), rows, {-1, block});
  if (is_last) return {merge_axes(b, b.transpose(cells, {0, 1, 3, 2, 4, 5}), 3, 6)};
  return {merge_axes(b, b.transpose(cells, {0, 3, 5, 1, 2, 4}), 1, 4)};
}

Integers block_shape(Layer& node) {
  const Integers block = node.integers(1, "block shape");
  require(std::ssize(block) < node.b.rank(node[0]), "the block must have fewer axes than the input");
  require(std::ranges::all_of(block, [](std::int64_t side) { return side >= 1; }), "a block's sides must be positive");
  return block;
}

ValueIds space_to_batch(Layer& node) {
  Builder& b = node.b;
  const Integers block = block_shape(node);
  ValueId x = pad_spatial(b, node[0], node[2]);
  for (std::int64_t axis = std::ssize(block); axis >= 1; --axis) {
    x = merge_axes(b, move_axis(b, split_axis(b, x, axis, {-1, block[axis - 1]}), axis + 1, 0), 0, 2);
  }
  return {x};
}

ValueIds batch_to_space(Layer& node) {
  if (const std::optional<ValueId> convolved = dilated_convolution(node)) return {*convolved};
  Builder& b = node.b;
  const Integers block = block_shape(node);
  ValueId x = node[0];
  for (std::int64_t axis = 1; axis <= std::ssize(block); ++axis) {
    x = merge_axes(b, move_axis(b, split_axis(b, x, 0, {block[axis - 1], -1}), 0, axis + 1), axis, axis + 2);
  }
  return {pad_spatial(b, x, b.unary(Function::neg, node[2]))};
}

constexpr auto rows = std::to_array<OperatorRow>({
    {"BatchToSpaceND", batch_to_space},
    {"BroadcastArgs", broadcast_args},
    {"BroadcastTo", broadcast_to},
    {"Concat", concat<true>},
    {"ConcatV2", concat<false>},
    {"DepthToSpace", depth_to_space},
    {"ExpandDims", expand_dims},
    {"Fill", fill},
    {"MirrorPad", pad, Use::each_element},
    {"OnesLike", filled_like<1>},
    {"Pack", pack},
    {"Pad", pad, Use::each_element},
    {"PadV2", pad, Use::each_element},
    {"Rank", rank},
    {"Reshape", reshape},
    {"ReverseV2", reverse, Use::each_element},
    {"Shape", shapes},
    {"ShapeN", shapes},
    {"Size", size},
    {"Slice", slice},
    {"SpaceToBatchND", space_to_batch},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"SplitV", split_v},
    {"Squeeze", squeeze},
    {"StridedSlice", strided_slice},
    {"Tile", tile},
    {"Transpose", transpose},
    {"Unpack", unpack},
    {"ZerosLike", filled_like<0>},
});

}  // namespace

OperatorRows shape_operators() { return rows; }

ValueId stack(Builder& b, const ValueIds& parts, std::int64_t axis) {
  ValueIds slabs;
  for (const ValueId part : parts) slabs.push_back(b.unsqueeze(part, {axis}));
  return b.concat(slabs, axis);
}

ValueId pad_amounts(Builder& b, ValueId amounts) {
  return settled(b, as_vector(b, b.transpose(b.cast(amounts, DType::i64), {1, 0})));
}

ValueId pad_spatial(Builder& b, ValueId x, ValueId amounts) {
  const std::int64_t axes = b.rank(x);
  const ValueId zeros = b.constant(Tensor(DType::i64, {axes, 2}));
  const ValueId all = b.concat({b.slice(zeros, 0, 0, 1), b.cast(amounts, DType::i64), zeros});
  return b.add(Pad{}, {x, pad_amounts(b, b.slice(all, 0, 0, axes))});
}

}  // namespace ferrule::tensorflow
