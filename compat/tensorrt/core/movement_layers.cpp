// The layers that move, select and generate elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

Integers counting(std::int64_t first, std::int64_t count) {
  Integers numbers(static_cast<std::size_t>(std::max<std::int64_t>(count, 0)));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::int64_t length_of(const Layer& layer, const Value& vector) {
  const Shape shape = layer.network.type(vector).shape;
  if (shape.rank() == 1 && shape[0] >= 0) return shape[0];
  refuse(ErrorCode::invalid_shape, text("a shape tensor has the shape ", shape), "give a vector of a fixed length");
}

Integers slice_axes(const Layer& layer, std::int64_t count) {
  Integers axes = layer.integers("axes");
  if (layer.has_operand("axes")) {
    if (!layer.constants.back()) layer.refuse_feature("computed axes", "give them as a constant");
    const Tensor given = layer.constants.back().as(DType::i64);
    axes.assign(given.values<std::int64_t>().begin(), given.values<std::int64_t>().end());
  }
  if (axes.empty()) axes = counting(layer.batch_axes, layer.rank() - layer.batch_axes);
  for (std::int64_t& axis : axes) axis += axis < 0 ? layer.rank() : 0;
  if (std::ssize(axes) == count) return axes;
  refuse(ErrorCode::invalid_shape, text("the slice has ", count, " extents for ", axes.size(), " axes"),
         "give its start, size and stride one number for each axis");
}

/// False if it leaves the input.
bool is_inside(const Layer& layer, const Integers& axes) {
  const Integers starts = layer.integers("start");
  const Integers sizes = layer.integers("shape");
  const Integers steps = layer.integers("stride");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t extent = layer.shape()[static_cast<int>(axes[i])];
    const std::int64_t last = starts[i] + std::clamp<std::int64_t>(sizes[i] - 1, 0, INT32_MAX) *
                                              std::clamp<std::int64_t>(steps[i], -INT32_MAX, INT32_MAX);
    if (sizes[i] == 0) continue;
    if (sizes[i] < 0 || std::min(starts[i], last) < 0 || (extent >= 0 && std::max(starts[i], last) >= extent))
      return false;
  }
  return true;
}

/// Where each of `indices` falls in an axis of this extent.
Value sampled(const Layer& layer, const Value& indices, const Value& extent, const std::string& mode) {
  const Value one = layer.number(1, DType::i64);
  const Value last = layer.add("Sub", {extent, one});
  if (mode == "STRICT_BOUNDS") return indices;
  if (mode == "WRAP") return layer.add("Mod", {indices, extent});
  if (mode != "REFLECT") return layer.add("Min", {layer.add("Max", {indices, layer.number(0, DType::i64)}), last});
  const Value period = layer.add("Max", {layer.add("Add", {last, last}), one});
  const Value folded = layer.add("Mod", {indices, period});
  return layer.add("Min", {folded, layer.add("Sub", {period, folded})});
}

/// A slice that may repeat elements or leave the input, as a gather along each axis.
Value gathered_slice(const Layer& layer, const Values& operands, const Integers& axes) {
  const std::string mode = layer.option("mode");
  Value y = layer.x();
  for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
    const std::int64_t axis = axes[static_cast<std::size_t>(i)];
    const Value offsets = layer.add("Mul", {layer.range(layer.element(operands[1], i)), layer.element(operands[2], i)});
    const Value indices = layer.add("Add", {offsets, layer.element(operands[0], i)});
    const Value inside = sampled(layer, indices, layer.element(layer.extents(layer.x()), axis), mode);
    y = layer.add("Gather", {y, inside}, {{"axis", axis}});
    if (mode != "FILL") continue;
    const Value is_inside =
        layer.unsqueeze(layer.add("Equal", {indices, inside}), counting(1, layer.rank() - axis - 1));
    const Value filler = layer.has(4) ? layer.reshape(layer.cast(layer.input(4), layer.dtype()), {}) : layer.scalar(0);
    y = layer.add("Where", {is_inside, y, filler});
  }
  return y;
}

/// Axis 0 of the data and of the indices is a batch, and either may have 1 for it.
Value gather_by_item(const Layer& layer, std::int64_t axis) {
  const int rank = layer.rank();
  const std::int64_t picked = layer.shape(1).rank() - 1;
  const Value first = layer.list({0});
  if (layer.tensors[1]->is_constant && layer.shape(1)[0] == 1)
    return layer.add("Gather", {layer.x(), layer.add("Squeeze", {layer.input(1), first})}, {{"axis", axis}});
  if (layer.tensors[0]->is_constant && layer.shape()[0] == 1) {
    const Value y =
        layer.add("Gather", {layer.add("Squeeze", {layer.x(), first}), layer.input(1)}, {{"axis", axis - 1}});
    return layer.transpose(y, moving(layer.rank_of(y), axis - 1, 0));
  }
  const Value batch = layer.add("Max", {layer.extents(layer.x(), 0, 1), layer.extents(layer.input(1), 0, 1)});
  const auto repeated = [&](const Value& value) {
    return layer.add("Expand", {value, layer.concat({batch, layer.extents(value, 1)})});
  };
  const Value data = layer.transpose(repeated(layer.x()), moving(rank, axis, 1));
  const Value y =
      layer.add("GatherND", {data, layer.unsqueeze(layer.wide(repeated(layer.input(1))), {-1})}, {{"batch_dims", 1}});
  Integers order = counting(0, layer.rank_of(y));
  std::rotate(order.begin() + 1, order.begin() + 1 + picked, order.begin() + picked + axis);
  return layer.transpose(y, order);
}

Value linear_fill(const Layer& layer, const Value& shape, const Value& start, const Value& steps) {
  const std::int64_t rank = length_of(layer, shape);
  if (length_of(layer, steps) != rank)
    layer.refuse_feature(text("a fill of ", rank, " axes with other steps"), "give input 2 a step for each axis");
  Value y = start;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Value positions = layer.cast(layer.range(layer.element(shape, axis)), layer.dtype_of(steps));
    const Value along = layer.add("Mul", {positions, layer.element(steps, axis)});
    y = layer.add("Add", {y, layer.unsqueeze(along, counting(1, rank - axis - 1))});
  }
  return y;
}

/// The scores, with minus infinity for all but the best of each item.
Value best_scores(const Layer& layer) {
  const Value flat = layer.reshape(layer.input(1), {0, -1});
  const Value count = layer.add("Min", {layer.extents(flat, 1), layer.list({layer.integer("topk_box_limit")})});
  const Value least = layer.add("ReduceMin", {layer.all("TopK", {flat, count}, {}, 2)[0], layer.list({1})});
  const Value is_worse = layer.add("Less", {layer.input(1), layer.unsqueeze(least, {2})});
  return layer.add("Where", {is_worse, layer.number(-INFINITY, layer.dtype_of(flat)), layer.input(1)});
}

/// Rows of the item, the class and the box. `scores` are [items, classes, boxes].
Value suppress(const Layer& layer, const Value& scores) {
  const auto threshold = [&](std::size_t input) {
    return layer.has(input) ? layer.cast(layer.input(input), DType::f32) : layer.number(0, DType::f32);
  };
  const auto run = [&](const Value& boxes, const Value& by_class) {
    return layer.add("NonMaxSuppression",
                     {layer.cast(boxes, DType::f32), by_class, layer.wide(layer.input(2)), threshold(3), threshold(4)},
                     {{"center_point_box", layer.integer("bounding_box_format")}});
  };
  if (layer.rank() == 3) return run(layer.x(), scores);
  // With boxes of its own, each class is an item.
  const Value classes = layer.extents(scores, 1, 2);
  const Value count = layer.extents(scores, 2);
  const Value boxes =
      layer.add("Expand", {layer.transpose(layer.x(), {0, 2, 1, 3}), layer.concat({classes, count, layer.list({4})})});
  const Value rows = run(layer.add("Reshape", {boxes, layer.concat({layer.list({-1}), count, layer.list({4})})}),
                         layer.add("Reshape", {scores, layer.concat({layer.list({-1, 1}), count})}));
  const auto column = [&](std::int64_t at) { return layer.add("Gather", {rows, layer.list({at})}, {{"axis", 1}}); };
  return layer.concat({layer.add("Div", {column(0), classes}), layer.add("Mod", {column(0), classes}), column(2)}, 1);
}

}  // namespace

Values shuffle(const Layer& layer) {
  const auto transposed = [&](const Value& x, std::string_view key) {
    if (!layer.layer.settings.contains(key)) return x;
    Integers order = layer.integers(key);
    // A Permutation has eight entries, whatever the rank.
    order.resize(static_cast<std::size_t>(std::max(layer.rank_of(x) - layer.batch_axes, 0)));
    for (std::int64_t& axis : order) axis += layer.batch_axes;
    return layer.add("Transpose", {x}, {{"perm", layer.behind<std::int64_t>(0, order)}});
  };
  Value y = transposed(layer.x(), "first_transpose");
  const bool keeps_zeros = layer.integer("zero_is_placeholder") == 0 && layer.batch_axes == 0;
  if (layer.has(1)) {
    y = layer.add("Reshape", {y, layer.operand("reshape_dims")}, {{"allowzero", keeps_zeros ? 1 : 0}});
  } else if (layer.layer.settings.contains("reshape_dims")) {
    const Integers extents = layer.behind<std::int64_t>(0, layer.integers("reshape_dims"));
    y = layer.add("Reshape", {y, layer.list(extents)}, {{"allowzero", keeps_zeros ? 1 : 0}});
  }
  return {transposed(y, "second_transpose")};
}

Values slice(const Layer& layer) {
  const Values operands = {layer.operand("start"), layer.operand("shape"), layer.operand("stride")};
  Integers axes;
  for (const Value& operand : operands) axes = slice_axes(layer, length_of(layer, operand));
  const bool is_strict = layer.option("mode") == "STRICT_BOUNDS";
  const bool is_fixed = !layer.has(1) && !layer.has(2) && !layer.has(3);
  if (is_strict && is_fixed && !is_inside(layer, axes))
    refuse(ErrorCode::invalid_shape, text("the slice leaves its input, ", layer.shape()),
           "keep it inside, or set a mode");
  const Integers steps = layer.integers("stride");
  if (!is_strict || layer.has(3) || std::ranges::count(steps, 0) > 0) return {gathered_slice(layer, operands, axes)};
  Value ends = layer.add("Add", {operands[0], layer.add("Mul", {operands[1], operands[2]})});
  const bool goes_back = std::ranges::any_of(steps, [](std::int64_t step) { return step < 0; });
  if (goes_back) {
    const Value before_first = layer.number(-0x1p62, DType::i64);
    ends = layer.add("Where", {layer.add("Less", {ends, layer.number(0, DType::i64)}), before_first, ends});
  }
  const Value y = layer.add("Slice", {layer.x(), operands[0], ends, layer.list(axes), operands[2]});
  if (is_fixed && !goes_back && layer.shape().is_concrete()) return {y};
  // ONNX's slice stops at the end of an axis, where this one is an error.
  Values extents;
  for (std::int64_t axis = 0; axis < layer.rank(); ++axis) {
    const std::int64_t at = std::ranges::find(axes, axis) - axes.begin();
    extents.push_back(at < std::ssize(axes) ? layer.add("Gather", {operands[1], layer.list({at})})
                                            : layer.extents(layer.x(), axis, axis + 1));
  }
  return {layer.add("Reshape", {y, layer.concat(extents)}, {{"allowzero", 1}})};
}

Values resize(const Layer& layer) {
  const bool selects_first = layer.option("selector_for_single_pixel") == "UPPER";
  LayerAttributes attributes{
      {"mode", layer.choice("resize_mode", {"nearest", "linear", "cubic"})},
      {"coordinate_transformation_mode",
       layer.choice("coordinate_transformation",
                    {"align_corners", "asymmetric", selects_first ? "pytorch_half_pixel" : "half_pixel"})},
      {"nearest_mode", layer.choice("nearest_rounding", {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"})},
      {"cubic_coeff_a", layer.real("cubic_coeff")},
      {"exclude_outside", layer.integer("exclude_outside")}};
  Reals scales = layer.reals("scales");
  if (!layer.has(1) && scales.empty() && !layer.layer.settings.contains("shape")) return {layer.x()};
  if (layer.has(1) || scales.empty()) {
    const Value sizes = layer.operand("shape");
    attributes["axes"] = counting(layer.batch_axes, length_of(layer, sizes));
    return {layer.add("Resize", {layer.x(), {}, {}, sizes}, attributes)};
  }
  attributes["axes"] = counting(layer.batch_axes, std::ssize(scales));
  const Tensor factors = Tensor::wrap(scales.data(), {DType::f64, {std::ssize(scales)}}).as(DType::f32);
  return {layer.add("Resize", {layer.x(), {}, layer.network.constant(factors)}, attributes)};
}

Values grid_sample(const Layer& layer) {
  const std::string mode = layer.option("sample_mode");
  if (mode == "STRICT_BOUNDS" || mode == "WRAP")
    layer.refuse_feature(text("the sample mode k", mode), "use kFILL, kCLAMP or kREFLECT");
  return {layer.add("GridSample", layer.alike(layer.batched()),
                    {{"mode", layer.choice("interpolation_mode", {"nearest", "linear", "cubic"})},
                     {"padding_mode", layer.choice("sample_mode", {"", "", "border", "zeros", "reflection"})},
                     {"align_corners", layer.integer("align_corners")}})};
}

Values gather(const Layer& layer) {
  const std::string mode = layer.option("mode");
  const std::int64_t axis = layer.integer("axis") + layer.batch_axes;
  const std::int64_t shared = layer.integer("num_elementwise_dims") + layer.batch_axes;
  if (mode == "ELEMENT") return {layer.add("GatherElements", layer.batched(), {{"axis", axis}})};
  if (mode == "ND") {
    const Values operands = layer.batched();
    return {layer.add("GatherND", {operands[0], layer.wide(operands[1])}, {{"batch_dims", shared}})};
  }
  if (shared == 0) return {layer.add("Gather", layer.inputs, {{"axis", axis}})};
  if (shared > 1 || axis < 1) layer.refuse_feature(text(shared, " elementwise axes before axis ", axis), "use one");
  return {gather_by_item(layer, axis)};
}

Values iterator(const Layer& layer) {
  const std::int64_t axis = layer.integer("axis");
  Value position = layer.trip ? layer.trip : layer.number(0, DType::i64);
  if (layer.integer("reverse") != 0) position = layer.add("Sub", {layer.number(-1, DType::i64), position});
  return {layer.add("Gather", {layer.x(), position}, {{"axis", axis}})};
}

Values topk(const Layer& layer) {
  const Values found = layer.all("TopK", {layer.x(), layer.operand("k")},
                                 {{"axis", layer.one_axis()}, {"largest", layer.option("op") == "MAX" ? 1 : 0}}, 2);
  return {found[0], layer.cast(found[1], layer.type("indices_type"))};
}

Values fill(const Layer& layer) {
  const std::string operation = layer.option("operation");
  const Value shape = layer.operand("shape");
  DType to = layer.layer.output_types.contains(0) ? layer.layer.output_types.at(0) : layer.type("to_type");
  // Before the layer had a type of its own, it took that of its start.
  if (to == DType::f32 && layer.has(1) && layer.traits.narrows_int64) to = layer.dtype_of(layer.input(1));
  const DType exact = is_real(to) ? DType::f32 : DType::i64;
  const Value alpha = layer.has(1) ? layer.cast(layer.input(1), exact) : layer.number(layer.real("alpha"), exact);
  const Value beta = layer.has(2) ? layer.cast(layer.input(2), exact) : layer.number(layer.real("beta"), exact);
  if (operation == "LINSPACE") return {layer.convert(linear_fill(layer, shape, alpha, layer.reshape(beta, {-1})), to)};
  const bool is_normal = operation == "RANDOM_NORMAL";
  const Value noise =
      layer.add(is_normal ? "RandomNormalLike" : "RandomUniformLike", {layer.add("ConstantOfShape", {shape})});
  const Value spread = is_normal ? beta : layer.add("Sub", {beta, alpha});
  return {layer.convert(layer.add("Add", {layer.add("Mul", {noise, spread}), alpha}), to)};
}

Values nms(const Layer& layer) {
  const Value scores = layer.cast(layer.transpose(best_scores(layer), {0, 2, 1}), DType::f32);
  Value rows = suppress(layer, scores);
  // ONNX sorts the rows by class. TensorRT sorts them by score, and then by item.
  const Value count = layer.extents(rows, 0, 1);
  const auto sorted_by = [&](const Value& keys, bool is_falling) {
    return layer.add("Gather", {rows, layer.all("TopK", {keys, count}, {{"largest", is_falling ? 1 : 0}}, 2)[1]});
  };
  rows = sorted_by(layer.add("GatherND", {scores, rows}), true);
  rows = sorted_by(layer.add("Gather", {rows, layer.number(0, DType::i64)}, {{"axis", 1}}), false);
  return {layer.cast(rows, layer.type("indices_type")), layer.cast(layer.element(count, 0), DType::i32)};
}

}  // namespace ferrule::tensorrt
