// The layers that compute: products, elementwise functions, reductions and normalisation.
#include <algorithm>
#include <numeric>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

Value standardised(const Layer& layer, const Value& x, const Integers& axes) {
  const int rank = layer.rank_of(x);
  const double epsilon = layer.real("epsilon");
  if (!axes.empty() && axes.front() + std::ssize(axes) == rank)
    return layer.add("LayerNormalization", {x, layer.scalar(1)}, {{"axis", axes.front()}, {"epsilon", epsilon}});
  const Value wide = layer.cast(x, DType::f32);
  const Value centred = layer.add("Sub", {wide, layer.add("ReduceMean", {wide, layer.list(axes)})});
  const Value variance = layer.add("ReduceMean", {layer.add("Mul", {centred, centred}), layer.list(axes)});
  const Value spread = layer.add("Sqrt", {layer.add("Add", {variance, layer.number(epsilon, DType::f32)})});
  const Value y = layer.add("Div", {centred, spread});
  layer.network.keep_fp32({.inputs = {x}, .outputs = {y}});
  return layer.cast(y, layer.dtype());
}

}  // namespace

/// [..., C, H, W] becomes [..., K, 1, 1].
Values fully_connected(const Layer& layer) {
  const std::int64_t outputs = layer.integer("num_output_channels");
  Integers extents(static_cast<std::size_t>(std::max(layer.rank() - 3, 1)), 0);
  extents.push_back(-1);
  const Value kernel = layer.weights("kernel", {outputs, -1});
  if (!kernel) refuse(ErrorCode::missing_weights, "the layer has no kernel", "check that the weights were loaded");
  Value y = layer.add("MatMul", {layer.reshape(layer.x(), extents), layer.transpose(kernel, {1, 0})});
  if (const Value bias = layer.weights("bias", {outputs})) y = layer.add("Add", {y, bias});
  return {layer.unsqueeze(y, {-2, -1})};
}

Values matrix_multiply(const Layer& layer) {
  Values operands = layer.alike(layer.inputs);
  Integers vector_axes;
  for (std::size_t i = 0; i < 2; ++i) {
    const std::string how = layer.option(text("op", i));
    const int rank = layer.shape(i).rank();
    if (how == "TRANSPOSE" && rank >= 2) {
      operands[i] = layer.transpose(operands[i], moving(rank, rank - 1, rank - 2));
    } else if (how == "VECTOR") {
      vector_axes.push_back(i == 0 ? -2 : -1);
      operands[i] = layer.unsqueeze(operands[i], {vector_axes.back()});
    }
  }
  const Value product = layer.add("MatMul", operands);
  return {vector_axes.empty() ? product : layer.add("Squeeze", {product, layer.list(vector_axes)})};
}

Values einsum(const Layer& layer) {
  return {layer.add("Einsum", layer.alike(layer.inputs), {{"equation", layer.layer.settings.text("equation")}})};
}

Values scale(const Layer& layer) {
  const std::string mode = layer.option("mode");
  const Shape shape = layer.shape();
  const auto first = static_cast<int>(std::max<std::int64_t>(layer.integer("channel_axis"), 0)) + layer.batch_axes;
  Integers extents = {};
  for (int axis = first; axis < shape.rank() && mode != "UNIFORM"; ++axis) {
    extents.push_back(axis == first || mode == "ELEMENTWISE" ? shape[axis] : 1);
  }
  Value y = layer.x();
  if (const Value factor = layer.weights("scale", extents)) y = layer.add("Mul", {y, factor});
  if (const Value shift = layer.weights("shift", extents)) y = layer.add("Add", {y, shift});
  // Programs fold batch norm into this layer with powers of 1, which would keep it from folding further.
  const Tensor given = layer.layer.settings.weights("power");
  const Tensor power = given ? given.as(DType::f32) : Tensor(DType::f32, {0});
  if (std::ranges::count(power.values<float>(), 1.0F) == power.count()) return {y};
  return {layer.add("Pow", {y, layer.weights("power", extents)})};
}

Values activation(const Layer& layer) {
  const std::string type =
      layer.choice("type", {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "Selu", "Softsign", "Softplus", "Clip",
                            "HardSigmoid", "scaled Tanh", "ThresholdedRelu", "Gelu", "tanh Gelu"});
  const Value& x = layer.x();
  const double alpha = layer.real("alpha");
  const double beta = layer.real("beta");
  if (type == "LeakyRelu" || type == "Elu" || type == "ThresholdedRelu")
    return {layer.add(type, {x}, {{"alpha", alpha}})};
  if (type == "Selu") return {layer.add(type, {x}, {{"alpha", alpha}, {"gamma", beta}})};
  if (type == "HardSigmoid") return {layer.add(type, {x}, {{"alpha", alpha}, {"beta", beta}})};
  if (type == "Clip") return {layer.add(type, {x, layer.scalar(alpha), layer.scalar(beta)})};
  if (type == "tanh Gelu") return {layer.add("Gelu", {x}, {{"approximate", "tanh"}})};
  if (type != "Softplus" && type != "scaled Tanh") return {layer.add(type, {x})};
  const Value inner = layer.add(type == "Softplus" ? type : "Tanh", {layer.add("Mul", {x, layer.scalar(beta)})});
  return {layer.add("Mul", {inner, layer.scalar(alpha)})};
}

Values elementwise(const Layer& layer) {
  const std::string operation = layer.choice("op", {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "floor Div", "And",
                                                    "Or", "Xor", "Equal", "Greater", "Less"});
  if (layer.shape(0).rank() != layer.shape(1).rank()) {
    refuse(ErrorCode::invalid_shape, text("the inputs have the shapes ", layer.shape(0), " and ", layer.shape(1)),
           "give both the same number of axes");
  }
  const Values operands = layer.alike(layer.inputs);
  if (operation != "floor Div") return {layer.add(operation, operands)};
  if (is_real(layer.dtype())) return {layer.add("Floor", {layer.add("Div", operands)})};
  return {layer.add("Div", {layer.add("Sub", {operands[0], layer.add("Mod", operands)}), operands[1]})};
}

Values unary(const Layer& layer) {
  return {
      layer.add(layer.choice("op", {"Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
                                    "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
                                    "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"}),
                layer.inputs)};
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

Values cumulative(const Layer& layer) {
  return {layer.add("CumSum", layer.inputs,
                    {{"exclusive", layer.integer("exclusive")}, {"reverse", layer.integer("reverse")}})};
}

Values normalization(const Layer& layer) {
  const std::int64_t groups = layer.integer("num_groups");
  const Value factor = layer.cast(layer.input(1), layer.dtype());
  const Value bias = layer.cast(layer.input(2), layer.dtype());
  const auto affine = [&](const Value& x, const Value& a, const Value& b) {
    return layer.add("Add", {layer.add("Mul", {x, a}), b});
  };
  if (groups == 1) return {affine(standardised(layer, layer.x(), layer.axes()), factor, bias)};
  const Value y = standardised(layer, layer.reshape(layer.x(), {0, groups, -1}), {2});
  const Value shape = layer.extents(layer.x());
  // The first version of the layer has a scale for each group, and the second for each channel.
  if (layer.integer("is_v2") != 0 || layer.shape(1).count() != groups)
    return {affine(layer.add("Reshape", {y, shape}), factor, bias)};
  return {layer.add("Reshape", {affine(y, layer.reshape(factor, {-1, 1}), layer.reshape(bias, {-1, 1})), shape})};
}

}  // namespace ferrule::tensorrt
