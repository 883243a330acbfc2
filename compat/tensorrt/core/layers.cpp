#include "core/layers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ferrule::tensorrt {
namespace {

using Values = std::vector<Value>;
using Reals = std::vector<double>;

/// Typed access to a layer's settings, and short ways to add operators.
struct Layer : Lowering {
  const Value& x() const { return inputs.at(0); }
  Shape shape(std::size_t input = 0) const { return network.type(inputs.at(input)).shape; }
  int rank() const { return shape().rank(); }

  Reals reals(std::string_view key) const {
    const auto found = layer.settings.find(key);
    const auto* values = found != layer.settings.end() ? std::get_if<Reals>(&found->second) : nullptr;
    return values != nullptr ? *values : Reals{};
  }
  Integers integers(std::string_view key, Integers otherwise = {}) const {
    Integers values;
    for (const double value : reals(key)) values.push_back(std::llround(std::clamp(value, -0x1p40, 0x1p40)));
    return values.empty() ? otherwise : values;
  }
  double real(std::string_view key, double otherwise = 0) const {
    return reals(key).empty() ? otherwise : reals(key)[0];
  }
  std::int64_t integer(std::string_view key, std::int64_t otherwise = 0) const { return integers(key, {otherwise})[0]; }
  Tensor weights(std::string_view key) const {
    const auto found = layer.settings.find(key);
    const auto* values = found != layer.settings.end() ? std::get_if<Tensor>(&found->second) : nullptr;
    return values != nullptr && values->count() > 0 ? *values : Tensor();
  }
  /// `names` are an enumeration's, from 0.
  std::string choice(std::string_view key, std::initializer_list<const char*> names, std::int64_t otherwise = 0) const {
    const std::int64_t number = integer(key, otherwise);
    if (number >= 0 && number < std::ssize(names)) return names.begin()[number];
    refuse(ErrorCode::unsupported, text("the layer's ", key, " is ", number), text("use one below ", names.size()));
  }
  /// The axes whose bits are set, as axes of the value.
  Integers axes(std::int64_t otherwise = 0) const {
    Integers found;
    for (int axis = 0; axis < Shape::max_rank; ++axis) {
      if ((integer("axes", otherwise) >> axis & 1) != 0) found.push_back(axis + batch_axes);
    }
    return found;
  }
  std::int64_t one_axis(std::int64_t otherwise = 0) const {
    if (axes(otherwise).size() == 1) return axes(otherwise)[0];
    refuse(ErrorCode::invalid_argument, text("the layer's axes are ", integer("axes")), "set one bit, as in 1 << axis");
  }
  /// `values` behind an entry for the batch axis, if that is implicit.
  template <class T>
  std::vector<T> behind(T first, std::vector<T> values) const {
    values.insert(values.begin(), static_cast<std::size_t>(batch_axes), first);
    return values;
  }

  Values all(const std::string& operation, const Values& operands, LayerAttributes attributes, int outputs) const {
    return network.add(operation, operands,
                       {.name = next_name(), .attributes = std::move(attributes), .outputs = outputs});
  }
  Value add(const std::string& operation, const Values& operands, LayerAttributes attributes = {}) const {
    return all(operation, operands, std::move(attributes), 1)[0];
  }
  Value list(const Integers& values) const { return network.constant(integer_vector(values)); }
  /// Of the first input's type.
  Value constant(const Tensor& tensor) const { return network.constant(tensor.as(network.type(x()).dtype)); }
  Value scalar(double value) const { return constant(Tensor::wrap(&value, {DType::f64, {}})); }

  /// The weights under `key` in this shape, of which one extent may be -1; empty if there are none.
  Tensor shaped(std::string_view key, Integers extents) const {
    const Tensor flat = weights(key);
    if (!flat) return {};
    const auto open = std::ranges::find(extents, -1);
    const Shape wanted(extents);
    if (open != extents.end()) {
      *open = 1;
      *open = flat.count() / std::max<std::int64_t>(Shape(extents).count(), 1);
    }
    if (Shape(extents).count() == flat.count()) return flat.reshaped(Shape(extents));
    refuse(ErrorCode::invalid_shape, text("the layer's ", key, " has ", flat.count(), " values for the shape ", wanted),
           "a Weights' count is in elements, not bytes");
  }
  Value optional(std::string_view key, const Integers& extents) const {
    const Tensor tensor = shaped(key, extents);
    return tensor ? constant(tensor) : Value();
  }
};

LayerAttributes window(const Layer& layer, const Integers& kernel, bool rounds) {
  const Integers zeros(kernel.size(), 0);
  Integers pads = layer.integers("pre_padding", zeros);
  for (const std::int64_t after : layer.integers("post_padding", zeros)) pads.push_back(after);
  LayerAttributes attributes{{"kernel_shape", kernel},
                             {"strides", layer.integers("stride", Integers(kernel.size(), 1))}};
  const std::string mode = layer.choice("padding_mode", {"down", "up", "SAME_UPPER", "SAME_LOWER", "down", "up"});
  if (mode.starts_with("SAME")) {
    attributes["auto_pad"] = mode;
  } else {
    attributes["pads"] = pads;
  }
  if (mode == "up" && !rounds) refuse(ErrorCode::unsupported, "the layer rounds its size up", "pad it by one more");
  if (mode == "up") attributes["ceil_mode"] = 1;
  return attributes;
}

Values convolve(const Layer& layer, bool is_transposed) {
  const Integers kernel = layer.integers("kernel_size");
  const std::int64_t outputs = layer.integer("num_output_maps");
  const std::int64_t groups = std::max<std::int64_t>(layer.integer("num_groups", 1), 1);
  Integers extents = is_transposed ? Integers{-1, outputs / groups} : Integers{outputs, -1};
  extents.insert(extents.end(), kernel.begin(), kernel.end());
  LayerAttributes attributes = window(layer, kernel, false);
  attributes["group"] = groups;
  attributes["dilations"] = layer.integers("dilation", Integers(kernel.size(), 1));
  const Values operands = {layer.x(), layer.optional("kernel", extents), layer.optional("bias", {outputs})};
  return {layer.add(is_transposed ? "ConvTranspose" : "Conv", operands, attributes)};
}

Values convolution(const Layer& layer) { return convolve(layer, false); }
Values deconvolution(const Layer& layer) { return convolve(layer, true); }

Values pooling(const Layer& layer) {
  const std::string operation = layer.choice("type", {"MaxPool", "AveragePool"});
  LayerAttributes attributes = window(layer, layer.integers("window_size"), true);
  if (operation != "MaxPool") attributes["count_include_pad"] = 1 - layer.integer("average_count_excludes_padding", 1);
  return {layer.add(operation, {layer.x()}, attributes)};
}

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
  const std::int64_t usual = std::max(layer.rank() - 3, std::min(layer.rank() - 1, 1)) - layer.batch_axes;
  const auto first =
      static_cast<int>(std::max<std::int64_t>(layer.integer("channel_axis", usual), 0)) + layer.batch_axes;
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
    return {layer.add(type, {x}, {{"alpha", layer.real("alpha", type == "LeakyRelu" ? 0.01 : 1)}})};
  }
  if (type == "Selu")
    return {
        layer.add(type, {x}, {{"alpha", layer.real("alpha", 1.67326319)}, {"gamma", layer.real("beta", 1.05070102)}})};
  if (type == "HardSigmoid")
    return {layer.add(type, {x}, {{"alpha", layer.real("alpha", 0.2)}, {"beta", layer.real("beta", 0.5)}})};
  if (type == "Clip")
    return {layer.add(type, {x, layer.scalar(layer.real("alpha")), layer.scalar(layer.real("beta"))})};
  if (type == "tanh Gelu") return {layer.add("Gelu", {x}, {{"approximate", "tanh"}})};
  if (type != "Softplus" && type != "scaled Tanh") return {layer.add(type, {x})};
  const Value inner =
      layer.add(type == "Softplus" ? type : "Tanh", {layer.add("Mul", {x, layer.scalar(layer.real("beta", 1))})});
  return {layer.add("Mul", {inner, layer.scalar(layer.real("alpha", 1))})};
}

Values elementwise(const Layer& layer) {
  const std::string operation = layer.choice("op", {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "floor Div", "And",
                                                    "Or", "Xor", "Equal", "Greater", "Less"});
  if (layer.shape(0).rank() != layer.shape(1).rank()) {
    refuse(ErrorCode::invalid_shape, text("the inputs have the shapes ", layer.shape(0), " and ", layer.shape(1)),
           "give both the same number of axes");
  }
  if (operation != "floor Div") return {layer.add(operation, layer.inputs)};
  if (layer.network.type(layer.x()).dtype <= DType::f64) return {layer.add("Floor", {layer.add("Div", layer.inputs)})};
  return {layer.add("Div", {layer.add("Sub", {layer.x(), layer.add("Mod", layer.inputs)}), layer.inputs[1]})};
}

Values unary(const Layer& layer) {
  return {layer.add(layer.choice("op", {"Exp",   "Log",  "Sqrt",  "Reciprocal", "Abs",  "Neg",  "Sin",   "Cos",
                                        "Tan",   "Sinh", "Cosh",  "Asin",       "Acos", "Atan", "Asinh", "Acosh",
                                        "Atanh", "Ceil", "Floor", "Erf",        "Not",  "Sign", "Round"}),
                    layer.inputs)};
}

Values concatenation(const Layer& layer) {
  const std::int64_t axis = layer.integer("axis", std::max(layer.rank() - layer.batch_axes - 3, 0));
  return {layer.add("Concat", layer.inputs, {{"axis", axis + layer.batch_axes}})};
}

Values softmax(const Layer& layer) {
  const int usual = std::max(layer.rank() - 3, std::min(layer.rank() - 1, 1)) - layer.batch_axes;
  return {layer.add("Softmax", layer.inputs, {{"axis", layer.one_axis(1 << std::max(usual, 0))}})};
}

Values constant(const Layer& layer) {
  const Tensor values = layer.shaped("weights", layer.behind<std::int64_t>(1, layer.integers("shape")));
  if (!values) refuse(ErrorCode::missing_weights, "the constant has no values", "give it weights");
  return {layer.network.constant(values.dtype() == DType::f16 ? values.as(DType::f32) : values)};
}

Values shuffle(const Layer& layer) {
  const auto transposed = [&](const Value& x, std::string_view key) {
    Integers order = layer.integers(key);
    if (order.empty()) return x;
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
  return {found[0], layer.add("Cast", {found[1]}, {{"to", onnx_type(DType::i32)}})};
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

Values padding(const Layer& layer) {
  Integers amounts;
  for (const char* side : {"pre_padding", "post_padding"}) {
    const Integers last = layer.integers(side);
    amounts.resize(amounts.size() +
                   static_cast<std::size_t>(std::max<std::int64_t>(layer.rank() - std::ssize(last), 0)));
    amounts.insert(amounts.end(), last.begin(), last.end());
  }
  return {layer.add("Pad", {layer.x(), layer.list(amounts)})};
}

Values resize(const Layer& layer) {
  LayerAttributes attributes{
      {"mode", layer.choice("resize_mode", {"nearest", "linear", "cubic"})},
      {"coordinate_transformation_mode",
       layer.choice("coordinate_transformation", {"align_corners", "asymmetric", "half_pixel"}, 1)},
      {"nearest_mode",
       layer.choice("nearest_rounding", {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"}, 2)}};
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

Values identity(const Layer& layer) { return layer.inputs; }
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

std::vector<Value> lower_layer(Lowering lowering) {
  const Kind& kind = kind_of(lowering.layer.kind);
  return kind.lower(Layer{std::move(lowering)});
}

}  // namespace ferrule::tensorrt
