#include "vision/fragments.hpp"

#include "base/elements.hpp"
#include "vision/image_axes.hpp"

namespace ferrule::vision {
namespace {

/// Shorthand for adding ONNX operators.
class Builder {
 public:
  Value operator()(const char* operation, const std::vector<Value>& inputs, LayerAttributes attributes = {}) {
    return network.add(operation, inputs, {.attributes = std::move(attributes)})[0];
  }
  Value integers(const Integers& values) { return network.constant(integer_tensor(values)); }
  Value real(double value) { return network.constant(scalar_tensor(DType::f32, value)); }
  /// One number, or one for each channel of NCHW.
  Value per_channel(const std::vector<float>& values) {
    return network.constant(real_tensor({DType::f32, {std::ssize(values), 1, 1}}, Reals(values.begin(), values.end())));
  }
  Value cast(const Value& value, DType dtype) {
    return (*this)("CastLike", {value, network.constant(scalar_tensor(dtype, 0))});
  }
  Value slice(const Value& value, std::int64_t axis, std::int64_t first, std::int64_t count) {
    return (*this)("Slice", {value, integers({first}), integers({first + count}), integers({axis})});
  }

  Network network;
};

}  // namespace

bool can_prepare(const TensorInfo& input, const Settings& settings) {
  const Shape& shape = input.type.shape;
  if (shape.rank() != 4 || !is_float(input.type.dtype)) return false;
  const ImageAxes axes = image_axes(input);
  return shape[axes.channel] == 3 && shape[axes.height] > 3 && shape[axes.width] > 3 &&
         settings.mean_size.height * settings.mean_size.width == 1;
}

Network preparation_fragment(const TensorInfo& input, const Settings& settings, const FrameGeometry& geometry) {
  const ImageAxes axes = image_axes(input);
  const auto& [frame, resized, top, left] = geometry;
  const std::int64_t bottom = input.type.shape[axes.height] - resized.height - top;
  const std::int64_t right = input.type.shape[axes.width] - resized.width - left;
  Builder add;
  Value x = add.network.input(fragment_input, {DType::u8, {unknown_extent, frame.height, frame.width, 3}});
  x = add("Transpose", {add.cast(x, DType::f32)}, {{"perm", Integers{0, 3, 1, 2}}});
  if (resized.height != frame.height || resized.width != frame.width) {
    x = add("Resize", {x, {}, {}, add.integers({resized.height, resized.width})},
            {{"mode", std::string("linear")}, {"axes", Integers{2, 3}}});
    x = add("Round", {x});
  }
  if (top != 0 || left != 0 || bottom != 0 || right != 0) {
    x = add("Pad", {x, add.integers({0, 0, top, left, 0, 0, bottom, right}), add.real(margin_grey)});
  }
  if (settings.bgr) x = add("Gather", {x, add.integers({2, 1, 0})}, {{"axis", std::int64_t{1}}});
  x = add("Mul", {add("Sub", {x, add.per_channel(settings.mean)}), add.per_channel(settings.scale)});
  if (axes.channel == 3) x = add("Transpose", {x}, {{"perm", Integers{0, 2, 3, 1}}});
  add.network.output(fragment_output, add.cast(x, input.type.dtype));
  return add.network;
}

Network summary_fragment(const ScoredRows& head) {
  const std::int64_t axis = head.table.is_transposed ? 1 : 2;
  const std::int64_t first_score = head.has_objectness ? 5 : 4;
  TensorType type = head.table.output.type;
  type.shape[0] = unknown_extent;
  Builder add;
  const Value table = add.cast(add.network.input(fragment_input, type), DType::f32);
  const Value scores = add.slice(table, axis, first_score, head.classes);
  const auto reduce = [&](const char* operation) { return add(operation, {scores, add.integers({axis})}); };
  // A score that is NaN or negative takes the best one's place, where decoding finds it.
  const Value least = reduce("ReduceMin");
  const Value sum = reduce("ReduceSum");
  Value best = add("Where", {add("Less", {least, add.real(-Outputs::score_slack)}), least, reduce("ReduceMax")});
  best = add("Where", {add("IsNaN", {sum}), sum, best});
  std::vector<Value> fields = {add.slice(table, axis, 0, first_score), best,
                               add.cast(add("ArgMax", {scores}, {{"axis", axis}}), DType::f32)};
  if (head.has_angle) fields.push_back(add.slice(table, axis, head.table.fields() - 1, 1));
  add.network.output(fragment_output, add("Concat", fields, {{"axis", axis}}));
  return add.network;
}

}  // namespace ferrule::vision
