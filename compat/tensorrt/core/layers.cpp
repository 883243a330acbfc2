#include "core/layers.hpp"

#include <algorithm>
#include <numeric>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

/// [..., C, H, W] becomes [..., K, 1, 1].
Values fully_connected(const Layer& layer) {
  const std::int64_t outputs = layer.integer("num_output_channels");
  Integers extents(static_cast<std::size_t>(std::max(layer.rank() - 3, 1)), 0);
  extents.push_back(-1);
  const Value weights = layer.add("Transpose", {layer.optional("kernel", {outputs, -1})});
  Value y = layer.add("MatMul", {layer.add("Reshape", {layer.x(), layer.list(extents)}), weights});
  if (const Value bias = layer.optional("bias", {outputs})) y = layer.add("Add", {y, bias});
  return {layer.add("Unsqueeze", {y, layer.list({-2, -1})})};
}

Values matrix_multiply(const Layer& layer) {
  Values operands = layer.inputs;
  Integers vector_axes;
  for (std::size_t i = 0; i < 2; ++i) {
    const std::string how = layer.choice(text("op", i), {"as it is", "transposed", "vector"});
    Integers order(static_cast<std::size_t>(layer.shape(i).rank()));
    std::iota(order.begin(), order.end(), 0);
    if (how == "transposed" && order.size() >= 2) {
      std::iter_swap(order.end() - 1, order.end() - 2);
      operands[i] = layer.add("Transpose", {operands[i]}, {{"perm", order}});
    } else if (how == "vector") {
      vector_axes.push_back(i == 0 ? -2 : -1);
      operands[i] = layer.add("Unsqueeze", {operands[i], layer.list({vector_axes.back()})});
    }
  }
  const Value product = layer.add("MatMul", operands);
  return {vector_axes.empty() ? product : layer.add("Squeeze", {product, layer.list(vector_axes)})};
}

Values scale(const Layer& layer) {
  const std::string mode = layer.choice("mode", {"uniform", "channel", "element"});
  const Shape shape = layer.shape();
  const auto first = static_cast<int>(std::max<std::int64_t>(layer.integer("channel_axis"), 0)) + layer.batch_axes;
  Integers extents = {};
  for (int axis = first; axis < shape.rank() && mode != "uniform"; ++axis) {
    extents.push_back(axis == first || mode == "element" ? shape[axis] : 1);
  }
  Value y = layer.x();
  if (const Value factor = layer.optional("scale", extents)) y = layer.add("Mul", {y, factor});
  if (const Value shift = layer.optional("shift", extents)) y = layer.add("Add", {y, shift});
  // Programs fold batch norm into this layer with powers of 1, which would keep it from folding further.
  const Tensor power = layer.weights("power") ? layer.weights("power").as(DType::f32) : Tensor(DType::f32, {0});
  if (std::ranges::count(power.values<float>(), 1.0F) == power.count()) return {y};
  return {layer.add("Pow", {y, layer.optional("power", extents)})};
}

Values activation(const Layer& layer) {
  const std::string type =
      layer.choice("type", {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "Selu", "Softsign", "Softplus", "Clip",
                            "HardSigmoid", "scaled Tanh", "ThresholdedRelu", "Gelu", "tanh Gelu"});
  const Value& x = layer.x();
  if (type == "LeakyRelu" || type == "Elu" || type == "ThresholdedRelu") {
    return {layer.add(type, {x}, {{"alpha", layer.real("alpha")}})};
  }
  if (type == "Selu") return {layer.add(type, {x}, {{"alpha", layer.real("alpha")}, {"gamma", layer.real("beta")}})};
  if (type == "HardSigmoid")
    return {layer.add(type, {x}, {{"alpha", layer.real("alpha")}, {"beta", layer.real("beta")}})};
  if (type == "Clip")
    return {layer.add(type, {x, layer.scalar(layer.real("alpha")), layer.scalar(layer.real("beta"))})};
  if (type == "tanh Gelu") return {layer.add("Gelu", {x}, {{"approximate", "tanh"}})};
  if (type != "Softplus" && type != "scaled Tanh") return {layer.add(type, {x})};
  const Value inner =
      layer.add(type == "Softplus" ? type : "Tanh", {layer.add("Mul", {x, layer.scalar(layer.real("beta"))})});
  return {layer.add("Mul", {inner, layer.scalar(layer.real("alpha"))})};
}

Values elementwise(const Layer& layer) {
  const std::string operation = layer.choice("op", {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "floor Div", "And",
                                                    "Or", "Xor", "Equal", "Greater", "Less"});
  if (layer.shape(0).rank() != layer.shape(1).rank()) {
    refuse(ErrorCode::invalid_shape, text("the inputs have the shapes ", layer.shape(0), " and ", layer.shape(1)),
           "give both the same number of axes");
  }
  if (operation != "floor Div") return {layer.add(operation, layer.inputs)};
  if (layer.dtype() <= DType::f64) return {layer.add("Floor", {layer.add("Div", layer.inputs)})};
  return {layer.add("Div", {layer.add("Sub", {layer.x(), layer.add("Mod", layer.inputs)}), layer.inputs[1]})};
}

Values unary(const Layer& layer) {
  return {layer.add(layer.choice("op", {"Exp",   "Log",  "Sqrt",  "Reciprocal", "Abs",  "Neg",  "Sin",   "Cos",
                                        "Tan",   "Sinh", "Cosh",  "Asin",       "Acos", "Atan", "Asinh", "Acosh",
                                        "Atanh", "Ceil", "Floor", "Erf",        "Not",  "Sign", "Round"}),
                    layer.inputs)};
}

Values concatenation(const Layer& layer) {
  return {layer.add("Concat", layer.inputs, {{"axis", layer.integer("axis") + layer.batch_axes}})};
}

Values softmax(const Layer& layer) { return {layer.add("Softmax", layer.inputs, {{"axis", layer.one_axis()}})}; }

Values constant(const Layer& layer) {
  const Tensor values = layer.shaped("weights", layer.behind<std::int64_t>(1, layer.integers("shape")));
  if (!values) refuse(ErrorCode::missing_weights, "the constant has no values", "give it weights");
  return {layer.network.constant(values.dtype() == DType::f16 ? values.as(DType::f32) : values)};
}

Values shuffle(const Layer& layer) {
  const auto transposed = [&](const Value& x, std::string_view key) {
    Integers order = layer.integers(key);
    if (!layer.layer.settings.contains(key)) return x;
    // A Permutation has eight entries, whatever the rank.
    order.resize(static_cast<std::size_t>(std::max(layer.network.type(x).shape.rank() - layer.batch_axes, 0)));
    for (std::int64_t& axis : order) axis += layer.batch_axes;
    return layer.add("Transpose", {x}, {{"perm", layer.behind<std::int64_t>(0, order)}});
  };
  Value y = transposed(layer.x(), "first_transpose");
  if (layer.layer.settings.contains("reshape_dims")) {
    y = layer.add("Reshape", {y, layer.list(layer.behind<std::int64_t>(0, layer.integers("reshape_dims")))});
  }
  return {transposed(y, "second_transpose")};
}

Values lrn(const Layer& layer) {
  const LayerAttributes attributes{{"size", layer.integer("window_size")},
                                   {"alpha", layer.real("alpha")},
                                   {"beta", layer.real("beta")},
                                   {"bias", layer.real("k")}};
  return {layer.add("LRN", layer.inputs, attributes)};
}

Values reduce(const Layer& layer) {
  const std::string operation = layer.choice("op", {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"});
  return {layer.add(operation, {layer.x(), layer.list(layer.axes())},
                    {{"keepdims", layer.integer("keep_dims")}, {"noop_with_empty_axes", 1}})};
}

Values topk(const Layer& layer) {
  const Values found = layer.all("TopK", {layer.x(), layer.list({layer.integer("k")})},
                                 {{"axis", layer.one_axis()}, {"largest", 1 - layer.integer("op")}}, 2);
  return {found[0], layer.cast(found[1], DType::i32)};
}

Values slice(const Layer& layer) {
  const Integers starts = layer.integers("start");
  const Integers sizes = layer.integers("shape");
  const Integers steps = layer.integers("stride");
  const Shape shape = layer.shape();
  Integers ends;
  Integers axes;
  for (std::size_t i = 0; i < starts.size() && i < sizes.size() && i < steps.size(); ++i) {
    axes.push_back(static_cast<std::int64_t>(i) + layer.batch_axes);
    const std::int64_t extent = shape[static_cast<int>(axes.back())];
    const std::int64_t last = starts[i] + std::clamp<std::int64_t>(sizes[i] - 1, 0, INT32_MAX) *
                                              std::clamp<std::int64_t>(steps[i], -INT32_MAX, INT32_MAX);
    if (sizes[i] < 1 || std::min(starts[i], last) < 0 || (extent >= 0 && std::max(starts[i], last) >= extent)) {
      refuse(ErrorCode::invalid_shape, text("the slice leaves axis ", axes.back(), " of ", shape), "keep it inside");
    }
    ends.push_back(steps[i] > 0 ? last + 1 : last > 0 ? last - 1 : INT64_MIN);
  }
  return {layer.add("Slice", {layer.x(), layer.list(starts), layer.list(ends), layer.list(axes), layer.list(steps)})};
}

Values resize(const Layer& layer) {
  LayerAttributes attributes{
      {"mode", layer.choice("resize_mode", {"nearest", "linear", "cubic"})},
      {"coordinate_transformation_mode",
       layer.choice("coordinate_transformation", {"align_corners", "asymmetric", "half_pixel"})},
      {"nearest_mode", layer.choice("nearest_rounding", {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"})}};
  Reals scales = layer.reals("scales");
  Integers sizes = layer.integers("shape");
  Integers axes(scales.empty() ? sizes.size() : scales.size());
  std::iota(axes.begin(), axes.end(), layer.batch_axes);
  attributes["axes"] = axes;
  if (scales.empty()) return {layer.add("Resize", {layer.x(), {}, {}, layer.list(sizes)}, attributes)};
  const Tensor factors = Tensor::wrap(scales.data(), {DType::f64, {std::ssize(scales)}}).as(DType::f32);
  return {layer.add("Resize", {layer.x(), {}, layer.network.constant(factors)}, attributes)};
}

Values gather(const Layer& layer) {
  if (layer.batch_axes == 0) return {layer.add("Gather", layer.inputs, {{"axis", layer.integer("axis")}})};
  refuse(ErrorCode::unsupported, "the gather layer needs an explicit batch", "make the network with kEXPLICIT_BATCH");
}

/// With an output type it is a cast. Narrow floats are widened again, as inputs are. INT8 asks for quantisation.
Values identity(const Layer& layer) {
  const auto wanted = layer.layer.output_types.find(0);
  if (wanted == layer.layer.output_types.end()) return layer.inputs;
  const DType to = wanted->second;
  if (to == DType::i8 && layer.dtype() <= DType::f64) return layer.inputs;
  const Value y = layer.cast(layer.x(), to);
  return {to == DType::f16 || to == DType::bf16 ? layer.cast(y, DType::f32) : y};
}

Values parametric_relu(const Layer& layer) { return {layer.add("PRelu", layer.inputs)}; }

Values plugin(const Layer& layer) {
  return layer.all(layer.layer.operation, layer.inputs, layer.layer.attributes,
                   static_cast<int>(layer.layer.outputs.size()));
}

struct Kind {
  std::string_view name;
  int number;
  Values (*lower)(const Layer&);
  int outputs = 1;
};

constexpr auto kinds = std::to_array<Kind>({
    {"activation", 2, activation},
    {"concatenation", 8, concatenation},
    {"constant", 19, constant},
    {"convolution", 0, convolution},
    {"deconvolution", 7, deconvolution},
    {"elementwise", 9, elementwise},
    {"fully_connected", 1, fully_connected},
    {"gather", 16, gather},
    {"identity", 21, identity},
    {"lrn", 4, lrn},
    {"matrix_multiply", 17, matrix_multiply},
    {"padding", 12, padding},
    {"parametric_relu", 25, parametric_relu},
    {"plugin", 22, plugin},
    {"pooling", 3, pooling},
    {"reduce", 14, reduce},
    {"resize", 26, resize},
    {"scale", 5, scale},
    {"shuffle", 13, shuffle},
    {"slice", 23, slice},
    {"softmax", 6, softmax},
    {"topk", 15, topk, 2},
    {"unary", 11, unary},
});

const Kind& kind_of(const std::string& name) {
  const auto* const found = std::ranges::find(kinds, name, &Kind::name);
  if (found != kinds.end()) return *found;
  refuse(ErrorCode::unsupported, text("there is no layer ", in_quotes(name)), "export the network as ONNX");
}

}  // namespace

int output_count(const std::string& kind) { return kind_of(kind).outputs; }

int type_number(const std::string& kind) {
  constexpr int old_plugin = 10;
  return kind == "model" ? old_plugin : kind_of(kind).number;
}

void check_output_type(DType found, DType wanted) {
  const auto is_real = [](DType dtype) { return dtype <= DType::f64 || dtype == DType::i8; };
  const auto is_index = [](DType dtype) { return dtype == DType::i32 || dtype == DType::i64; };
  if (found == wanted || (is_real(found) && is_real(wanted)) || (is_index(found) && is_index(wanted))) return;
  refuse(ErrorCode::unsupported, text("setOutputType asks for ", wanted, ", and the layer gives ", found),
         "cast the result with an identity layer, and set the output type of that");
}

std::vector<Value> lower_layer(Lowering lowering) {
  const Kind& kind = kind_of(lowering.layer.kind);
  const Layer layer{std::move(lowering)};
  const Values results = kind.lower(layer);
  for (const auto& [output, wanted] : layer.layer.output_types)
    check_output_type(layer.network.type(results.at(static_cast<std::size_t>(output))).dtype, wanted);
  return results;
}

}  // namespace ferrule::tensorrt
