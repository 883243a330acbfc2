// The layers that turn floats into codes and back.
#include <algorithm>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

/// The scale in the form that ONNX wants, and the attributes that say how it applies.
std::pair<Value, LayerAttributes> scaling(const Layer& layer) {
  const Shape scales = layer.shape(1);
  if (scales.count() == 1) return {layer.reshape(layer.input(1), {}), {}};
  if (scales.rank() == 1) return {layer.input(1), {{"axis", layer.integer("axis")}}};
  const Shape shape = layer.shape();
  const auto is_one = [](std::int64_t extent) { return extent == 1; };
  if (std::ranges::count_if(scales, is_one) == scales.rank() - 1) {
    const auto axis = static_cast<int>(std::ranges::find_if_not(scales, is_one) - scales.begin());
    if (scales[axis] == shape[axis]) return {layer.reshape(layer.input(1), {-1}), {{"axis", axis}}};
  }
  const auto axis = static_cast<int>(std::ranges::mismatch(scales, shape).in1 - scales.begin());
  if (axis == scales.rank() || shape[axis] < 0 || scales[axis] < 1)
    layer.refuse_feature(text("scales of ", scales, " for ", shape), "use blocks along one axis of a fixed extent");
  return {layer.input(1), {{"axis", axis}, {"block_size", (shape[axis] + scales[axis] - 1) / scales[axis]}}};
}

/// Absent if it is all zeros, as TensorRT demands on a GPU.
Value zero_point(const Layer& layer, const Value& scale, DType codes) {
  if (!layer.has(2)) return {};
  const Tensor known = layer.constants[2] ? layer.constants[2].as(DType::f32) : Tensor();
  if (known && std::ranges::count(known.values<float>(), 0.0F) == known.count()) return {};
  return layer.add("Reshape", {layer.cast(layer.input(2), codes), layer.extents(scale)});
}

/// The extents of the block that shares a scale, where ONNX's one axis of equal blocks cannot say it. Otherwise empty.
Integers general_block(const Layer& layer) {
  const Shape shape = layer.shape();
  const Shape scales = layer.shape(1);
  if (scales.rank() != shape.rank() || scales.count() == 1 || scales.rank() == 1) return {};
  Integers block = layer.integers("block_shape");
  int differences = 0;
  bool has_blocks = false;
  bool is_ragged = false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_blocked = scales[axis] != shape[axis] && scales[axis] > 1 && shape[axis] > 0;
    if (std::ssize(block) == axis) block.push_back(is_blocked ? (shape[axis] + scales[axis] - 1) / scales[axis] : 1);
    differences += scales[axis] != shape[axis] ? 1 : 0;
    has_blocks = has_blocks || is_blocked;
    is_ragged = is_ragged || (is_blocked && block[static_cast<std::size_t>(axis)] * scales[axis] != shape[axis]);
  }
  return is_ragged || (has_blocks && differences > 1) ? block : Integers();
}

/// Each scale repeated over its block of the first input. A block of -1 is the whole axis, which broadcasts.
Value spread(const Layer& layer, Value scales, const Integers& block) {
  for (std::int64_t axis = 0; axis < std::ssize(block); ++axis) {
    const std::int64_t size = block[static_cast<std::size_t>(axis)];
    if (size <= 1) continue;
    const Value positions = layer.range(layer.extents(layer.x(), axis, axis + 1));
    scales = layer.add("Gather", {scales, layer.add("Div", {positions, layer.list({size})})}, {{"axis", axis}});
  }
  return scales;
}

/// The greatest magnitude in each block.
Value block_maxima(const Layer& layer, const Value& x, const Integers& block) {
  Value y = layer.add("Abs", {x});
  for (std::int64_t axis = 0; axis < std::ssize(block); ++axis) {
    const std::int64_t size = block[static_cast<std::size_t>(axis)];
    if (size < 0) y = layer.add("ReduceMax", {y, layer.list({axis})});
    if (size <= 1) continue;
    const Value blocks = layer.add("Div", {layer.extents(y, axis, axis + 1), layer.list({size})});
    const Value split =
        layer.concat({layer.extents(y, 0, axis), blocks, layer.list({size}), layer.extents(y, axis + 1)});
    y = layer.add("ReduceMax", {layer.add("Reshape", {y, split}), layer.list({axis + 1})}, {{"keepdims", 0}});
  }
  return y;
}

Value to_codes(const Layer& layer, const Value& x, const Value& scale, DType codes) {
  return layer.add("QuantizeLinear", {x, scale}, {{"output_dtype", onnx_type(codes)}});
}

Integers dynamic_block(const Layer& layer) {
  Integers block = layer.integers("block_shape");
  if (block.empty()) {
    const std::int64_t axis = layer.integer("axis") + (layer.integer("axis") < 0 ? layer.rank() : 0);
    for (int each = 0; each < layer.rank(); ++each) block.push_back(each == axis ? layer.integer("block_size") : 1);
    if (axis < 0 || axis >= layer.rank()) block.clear();
  }
  if (std::ssize(block) == layer.rank() && std::ranges::count(block, 0) == 0) return block;
  refuse(ErrorCode::invalid_shape, text("the blocks do not suit an input of ", layer.shape()),
         "give one of its axes and a size, or an extent for each axis");
}

void need_no_zero_point(const Layer& layer, DType codes) {
  if (zero_point(layer, layer.input(1), codes)) layer.refuse_feature("zero points for such blocks", "leave them at 0");
}

}  // namespace

Values quantize(const Layer& layer) {
  const auto asked = layer.layer.output_types.find(0);
  const DType codes = asked != layer.layer.output_types.end() ? asked->second : layer.type("to_type");
  if (const Integers block = general_block(layer); !block.empty()) {
    need_no_zero_point(layer, codes);
    const Value each = spread(layer, layer.cast(layer.input(1), layer.dtype()), block);
    return {to_codes(layer, layer.add("Div", {layer.x(), each}), layer.scalar(1), codes)};
  }
  auto [scales, attributes] = scaling(layer);
  attributes["output_dtype"] = onnx_type(codes);
  const Values operands = {layer.x(), layer.cast(scales, layer.dtype()), zero_point(layer, scales, codes)};
  return {layer.add("QuantizeLinear", operands, attributes)};
}

Values dequantize(const Layer& layer) {
  const DType to = layer.traits.is_strongly_typed ? layer.type("to_type") : DType::f32;
  if (const Integers block = general_block(layer); !block.empty()) {
    need_no_zero_point(layer, layer.dtype());
    const Value values = layer.add("DequantizeLinear", {layer.x(), layer.number(1, to)});
    return {layer.add("Mul", {values, spread(layer, layer.cast(layer.input(1), to), block)})};
  }
  const auto [scales, attributes] = scaling(layer);
  const Values operands = {layer.x(), layer.cast(scales, to), zero_point(layer, scales, layer.dtype())};
  return {layer.add("DequantizeLinear", operands, attributes)};
}

/// Each block's scale takes its greatest magnitude to the greatest code. Input 1 is the scale of FP8 scales.
Values dynamic_quantize(const Layer& layer) {
  const DType codes = layer.type("to_type");
  const DType scale_type = layer.type("scale_type");
  if (codes != DType::f8e4m3 && codes != DType::i8) layer.refuse_feature(text("codes of ", codes), "use kFP8 or kINT8");
  const Integers block = dynamic_block(layer);
  const Value x = layer.cast(layer.x(), DType::f32);
  const Value one = layer.number(1, DType::f32);
  const Value greatest = layer.number(codes == DType::i8 ? 127 : 448, DType::f32);
  Value scales = layer.add("Div", {block_maxima(layer, x, block), greatest});
  Value stored;
  if (scale_type == DType::f8e4m3) {
    const Value second = layer.has(1) ? layer.reshape(layer.cast(layer.input(1), DType::f32), {}) : one;
    stored = to_codes(layer, scales, second, scale_type);
    scales = layer.add("DequantizeLinear", {stored, second});
  } else {
    stored = layer.convert(scales, scale_type);
    scales = layer.cast(stored, DType::f32);
  }
  const Value divisors = layer.add("Where", {layer.add("Equal", {scales, layer.number(0, DType::f32)}), one, scales});
  return {to_codes(layer, layer.add("Div", {x, spread(layer, divisors, block)}), one, codes), stored};
}

}  // namespace ferrule::tensorrt
