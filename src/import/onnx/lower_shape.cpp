// Constants, shapes, and operators that rearrange elements.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/scope.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {
namespace {

ValueIds constant(Layer& node) {
  if (const AttributeProto* value = node.find("value"); value != nullptr && value->tensor) {
    return {node.stored(node.scope().tensors().dense(*value->tensor))};
  }
  if (const AttributeProto* value = node.find("sparse_value"); value != nullptr && value->sparse_tensor) {
    return {node.stored(node.scope().tensors().sparse(*value->sparse_tensor))};
  }
  if (node.find("value_float") != nullptr) return {node.scalar(DType::f32, node.get_real("value_float"))};
  if (node.find("value_int") != nullptr) return {node.integer(node.get_integer("value_int"))};
  if (node.find("value_ints") != nullptr) return {node.integers(node.get_integers("value_ints"))};
  if (node.find("value_floats") == nullptr) {
    fail(ErrorCode::unsupported, "the constant holds strings or nothing", "keep to numbers and booleans");
  }
  const Reals values = node.get_reals("value_floats");
  return {node.constant(real_tensor({DType::f32, {std::ssize(values)}}, values))};
}

ValueIds constant_of_shape(Layer& node) {
  const AttributeProto* value = node.find("value");
  if (value == nullptr || !value->tensor) return {filled(node, DType::f32, 0, node.input(0))};
  const StoredTensor stored = node.scope().tensors().dense(*value->tensor);
  require(stored.constant.type().shape.count() == 1, "its value must have one element");
  return {node.mark(node.expand(node.constant(stored.constant.tensor().reshaped({})), node.input(0)), *stored.type)};
}

ValueIds identity(Layer& node) { return {node.input(0)}; }

ValueIds shape(Layer& node) {
  return {node.shape_of(node.input(0), node.get_integer("start", 0), node.get_integer("end", Shape::max_rank))};
}

ValueIds size(Layer& node) {
  return {as_scalar(node, node.shape_of(merge_axes(node, node.input(0), 0, Shape::max_rank)))};
}

ValueIds range(Layer& node) {
  node.ignore({"stash_type"});
  return {node.add(Range{}, node.inputs())};
}

ValueIds reshape(Layer& node) {
  return {node.add(Reshape{node.get_flag("allowzero")}, {node.input(0), node.list_operand(1, "shape")})};
}

ValueIds flatten(Layer& node) {
  const ValueId x = node.input(0);
  const std::int64_t axis = node.get_integer("axis", 1);
  const Shape& shape = node.graph().shape(x);
  require(!shape.has_rank() || (axis >= -shape.rank() && axis <= shape.rank()), "its axis must lie within the input's");
  return {merge_axes(node, merge_axes(node, x, axis, Shape::max_rank), 0, -1)};
}

ValueIds squeeze(Layer& node) {
  const ValueId axes = node.list_operand(1, "axes");
  const bool has_axes = axes != ValueId::none && node.graph().shape(axes).count() != 0;
  return {node.add(Squeeze{}, {node.input(0), has_axes ? axes : ValueId::none})};
}

ValueIds unsqueeze(Layer& node) { return {node.add(Unsqueeze{}, {node.input(0), node.list_operand(1, "axes")})}; }

ValueIds transpose(Layer& node) {
  Integers order = node.get_integers("perm");
  if (order.empty()) {
    order = count_up(0, node.rank(node.input(0)));
    std::ranges::reverse(order);
  }
  return {node.transpose(node.input(0), order)};
}

ValueIds expand(Layer& node) { return {node.expand(node.input(0), node.input(1))}; }

ValueIds concat(Layer& node) {
  return {node.concat(node.inputs(), node.opset() < 4 ? node.get_integer("axis", 1) : node.get_integer("axis"))};
}

ValueIds split(Layer& node) {
  const std::int64_t parts = std::ssize(node.proto().outputs);
  require(node.get_integer("num_outputs", parts) == parts, "num_outputs must be the number of its outputs");
  ValueId extents = node.list_operand(1, "split");
  if (extents != ValueId::none && node.graph().shape(extents).count() == 0) extents = ValueId::none;
  return node.add_all(Split{node.get_integer("axis", 0), parts}, {node.input(0), extents});
}

/// Whether the operand is absent, or constant with no element below `least`.
bool is_at_least(const Layer& node, ValueId operand, std::int64_t least) {
  if (operand == ValueId::none) return true;
  const Tensor known = node.known(operand);
  return known && std::ranges::all_of(read_integers(known), [&](std::int64_t value) { return value >= least; });
}

/// Going backwards from before the first element, ONNX takes that element where Python and Slice take none.
ValueIds slice(Layer& node) {
  const ValueId x = node.input(0);
  const ValueId axes = node.list_operand(3, "axes");
  ValueId starts = node.list_operand(1, "starts");
  if (!is_at_least(node, node.optional(4), 1) && !is_at_least(node, starts, -1)) {
    const ValueId sliced = axes != ValueId::none ? axes : positions(node, node.shape_of(starts));
    const ValueId first =
        node.cast(node.unary(Function::neg, node.gather(node.shape_of(x), sliced)), node.dtype(starts));
    starts = node.binary(Function::max, starts, first);
  }
  return {node.add(Slice{}, {x, starts, node.list_operand(2, "ends"), axes, node.optional(4)})};
}

/// Turns amounts for the ends of `axes` into amounts for every axis of `x`.
ValueId spread_pads(Layer& node, ValueId x, ValueId amounts, ValueId axes) {
  const ValueId rows = node.reshape(node.cast(amounts, DType::i64), {2, -1});
  const ValueId zeros = node.constant(Tensor(DType::i64, {2, node.rank(x)}));
  return as_vector(node, node.add(ScatterElements{.axis = 1}, {zeros, node.expand(axes, node.shape_of(rows)), rows}));
}

ValueIds pad(Layer& node) {
  const ValueId x = node.input(0);
  constexpr std::array modes = {Pad::Mode::constant, Pad::Mode::reflect, Pad::Mode::edge, Pad::Mode::wrap};
  const Pad op{modes.at(node.get_choice("mode", {"constant", "reflect", "edge", "wrap"}))};
  ValueId amounts = node.list_operand(1, node.opset() < 2 ? "paddings" : "pads");
  if (node.has(3)) amounts = spread_pads(node, x, amounts, node.input(3));
  ValueId fill = node.find("value") != nullptr ? node.scalar_like(x, node.get_real("value")) : node.optional(2);
  if (fill != ValueId::none && node.graph().shape(fill).count() == 0) fill = ValueId::none;
  return {node.add(op, {x, amounts, fill})};
}

ValueIds centre_crop_pad(Layer& node) {
  const ValueId x = node.input(0);
  const Integers listed = node.get_integers("axes");
  const ValueId axes = node.integers(listed.empty() ? count_up(0, node.rank(x)) : listed);
  const ValueId growth = difference(node, node.cast(node.input(1), DType::i64), node.gather(node.shape_of(x), axes));
  const ValueId before = node.binary(Function::div, growth, 2);
  return {node.add(Pad{}, {x, spread_pads(node, x, node.concat({before, difference(node, growth, before)}), axes)})};
}

/// Each repeated axis gains a neighbour that is broadcast and merged into it, as many at once as the rank allows.
ValueIds tile(Layer& node) {
  ValueId x = node.input(0);
  const int rank = node.rank(x);
  const ValueId repeats = node.reshape(node.cast(node.input(1), DType::i64), {rank});
  Integers axes = count_up(0, rank);
  if (const Tensor known = node.known(repeats)) {
    std::erase_if(axes, [&](std::int64_t axis) { return known.values<std::int64_t>()[axis] == 1; });
  }
  const std::size_t room = std::max(Shape::max_rank - rank, 1);
  for (std::size_t first = 0; first < axes.size(); first += room) {
    const std::span group = std::span(axes).subspan(first, std::min(room, axes.size() - first));
    Integers added;
    ValueIds target;
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      if (std::ranges::find(group, axis) != group.end()) {
        added.push_back(std::ssize(target));
        target.push_back(node.slice(repeats, 0, axis, axis + 1));
      }
      target.push_back(node.integers({1}));
    }
    x = node.expand(node.unsqueeze(x, added), node.concat(target));
    for (const std::int64_t axis : group) x = merge_axes(node, x, axis, axis + 2);
  }
  return {x};
}

ValueIds depth_to_space(Layer& node) {
  const std::int64_t block = get_positive(node, "blocksize");
  const bool depth_last = node.get_choice("mode", {"DCR", "CRD"}) == 0;
  const ValueId parts =
      split_axis(node, node.input(0), 1, depth_last ? Integers{block, block, -1} : Integers{-1, block, block});
  const ValueId moved = node.transpose(parts, depth_last ? Integers{0, 3, 4, 1, 5, 2} : Integers{0, 1, 4, 2, 5, 3});
  return {merge_axes(node, merge_axes(node, moved, 4, 6), 2, 4)};
}

ValueIds space_to_depth(Layer& node) {
  const std::int64_t block = get_positive(node, "blocksize");
  const bool depth_last = node.get_choice("mode", {"DCR", "CRD"}) == 0;
  const ValueId parts = split_axis(node, split_axis(node, node.input(0), 3, {-1, block}), 2, {-1, block});
  const ValueId moved = node.transpose(parts, depth_last ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4});
  return {merge_axes(node, moved, 1, 4)};
}

/// For the last two axes of `x`, each element's column minus its row.
ValueId diagonal_numbers(Layer& node, ValueId x) {
  return difference(node, positions(node, node.extent(x, -1)),
                    node.unsqueeze(positions(node, node.extent(x, -2)), {1}));
}

ValueIds triangle(Layer& node) {
  const ValueId x = node.input(0);
  const ValueId edge = node.has(1) ? node.cast(as_scalar(node, node.input(1)), DType::i64) : node.integer(0);
  const ValueId diagonals = diagonal_numbers(node, x);
  const ValueId kept = node.get_flag("upper", true) ? node.binary(Function::less_equal, edge, diagonals)
                                                    : node.binary(Function::less_equal, diagonals, edge);
  return {node.where(kept, x, node.scalar_like(x, 0))};
}

ValueIds eye_like(Layer& node) {
  const ValueId x = node.input(0);
  require(node.rank(x) == 2, "its input must have two axes");
  const ValueId ones = node.binary(Function::equal, diagonal_numbers(node, x), node.integer(node.get_integer("k", 0)));
  return {converted(node, ones, element_type(node.get_integer("dtype", node.type_of(x).code)), true)};
}

ValueIds gather(Layer& node) { return {node.gather(node.input(0), node.input(1), node.get_integer("axis", 0))}; }

}  // namespace

OperatorRows shape_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"CenterCropPad", centre_crop_pad, true},
      {"Concat", concat, true},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"DepthToSpace", depth_to_space, true},
      {"Expand", expand, true},
      {"EyeLike", eye_like},
      {"Flatten", flatten, true},
      {"Gather", gather, true},
      {.name = "Identity", .lower = identity, .reads_sequences = true},
      {"Pad", pad, true},
      {"Range", range},
      {"Reshape", reshape, true},
      {"Shape", shape},
      {"Size", size},
      {"Slice", slice, true},
      {"SpaceToDepth", space_to_depth, true},
      {"Split", split, true},
      {"Squeeze", squeeze, true},
      {"Tile", tile, true},
      {"Transpose", transpose, true},
      {"Trilu", triangle, true},
      {"Unsqueeze", unsqueeze, true},
  });
  return rows;
}

}  // namespace ferrule::onnx
