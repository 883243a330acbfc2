// What ONNX Runtime's graph optimiser makes of standard operators, taken apart again.
#include <algorithm>

#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/scope.hpp"
#include "ops/normalise.hpp"
#include "ops/views.hpp"

namespace ferrule::onnx {
namespace {

using Settings = std::vector<std::pair<std::string_view, double>>;

/// Applies the operator that the attribute `activation` names, with `settings` as its attributes.
ValueId activated(Layer& node, ValueId x, const Settings& settings) {
  constexpr std::array known = {"Celu",      "Clip",           "Elu",
                                "Gelu",      "HardSigmoid",    "HardSwish",
                                "LeakyRelu", "Mish",           "ParametricSoftplus",
                                "Relu",      "ScaledTanh",     "Selu",
                                "Sigmoid",   "Softplus",       "Softsign",
                                "Tanh",      "ThresholdedRelu"};
  NodeProto proto{.op_type = node.get_text("activation", "")};
  if (proto.op_type.empty()) return x;
  if (std::ranges::find(known, proto.op_type) == known.end()) {
    fail(ErrorCode::unsupported, join("the fused activation ", quote(proto.op_type), " is not supported"),
         "use the model as it was before ONNX Runtime optimised it");
  }
  proto.inputs = {"x"};
  for (const auto& [name, value] : settings) {
    proto.attributes.push_back({.name = name, .reals = {static_cast<float>(value)}});
  }
  Layer activation(node.scope(), proto, {x});
  activation.set_origin(node.origin());
  const ValueId result = activation.lower_as(proto.op_type, {x})[0];
  activation.refuse_unread_attributes();
  return result;
}

/// Adds input 3, and then activates.
ValueId after_convolution(Layer& node, ValueId x) {
  const Reals values = node.get_reals("activation_params");
  require(values.size() <= 2, "activation_params must have at most two values");
  const bool clips = node.get_text("activation", "") == "Clip";
  Settings settings;
  if (!values.empty()) settings.emplace_back(clips ? "min" : "alpha", values[0]);
  if (values.size() > 1) settings.emplace_back(clips ? "max" : "beta", values[1]);
  return activated(node, with_bias(node, x, node.optional(3)), settings);
}

ValueIds fused_convolution(Layer& node) {
  return {after_convolution(node, node.lower_as("Conv", {node.input(0), node.input(1), node.optional(2)})[0])};
}

ValueId convolve_channels_last(Layer& node, ValueId weights) {
  const ValueId x = move_axis(node, node.input(0), -1, 1);
  return move_axis(node, node.lower_as("Conv", {x, weights, node.optional(2)})[0], 1, -1);
}

ValueIds channels_last_convolution(Layer& node) {
  return {convolve_channels_last(node, move_axis(node, node.input(1), -1, 1))};
}

/// Unlike NhwcConv's, its weights have their channels first.
ValueIds channels_last_fused_convolution(Layer& node) {
  return {after_convolution(node, convolve_channels_last(node, node.input(1)))};
}

ValueIds channels_last_max_pool(Layer& node) {
  return {move_axis(node, node.lower_as("MaxPool", {move_axis(node, node.input(0), -1, 1)})[0], 1, -1)};
}

ValueIds fused_gemm(Layer& node) {
  Settings settings;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (node.find(name) != nullptr) settings.emplace_back(name.substr(name.find('_') + 1), node.get_real(name));
  }
  return {activated(node, node.lower_as("Gemm", node.inputs())[0], settings)};
}

/// The bias repeats over the axes just before `axis`, or else over the first ones.
ValueIds bias_softmax(Layer& node) {
  const ValueId x = node.input(0);
  const std::int64_t axis = node.get_integer("axis", 1);
  const ValueId rows = merge_axes(node, merge_axes(node, x, axis, Shape::max_rank), 0, -1);
  const ValueId width = node.extent(rows, 1);
  const ValueId open = node.integers({-1});
  const ValueId bias = reshape_from(node, node.input(1), {open, width});
  const ValueId total =
      node.get_flag("is_inner_broadcast")
          ? sum(node, reshape_from(node, rows, {node.extent(bias, 0), open, width}), node.unsqueeze(bias, {1}))
          : sum(node, reshape_from(node, rows, {open, node.shape_of(bias)}), bias);
  return {node.reshape_to(node.add(Softmax{}, {total}), node.shape_of(x))};
}

ValueIds bias_dropout(Layer& node) {
  ValueIds results =
      node.lower_as("Dropout", {sum(node, node.input(0), node.input(1)), node.optional(3), node.optional(4)});
  results[0] = with_bias(node, results[0], node.optional(2));
  return results;
}

ValueIds skip_group_norm(Layer& node) {
  const bool channels_last = node.get_flag("channels_last", true);
  ValueId skip = node.input(3);
  if (node.rank(skip) == 2) skip = node.unsqueeze(skip, channels_last ? Integers{1, 2} : Integers{2, 3});
  ValueId total = sum(node, node.input(0), skip);
  if (node.has(4)) total = sum(node, total, node.along_axis(node.input(4), total, channels_last ? -1 : 1));
  return {node.lower_as("com.microsoft.GroupNorm", {total, node.input(1), node.input(2)})[0], total};
}

/// With one input, that holds the gate and then the linear half.
ValueIds clamped_swiglu(Layer& node) {
  node.ignore({"round_activation"});
  ValueIds halves = node.has(1) ? node.inputs() : node.add_all(Split{-1, 2}, {node.input(0)});
  if (const double limit = node.get_real("limit", 0); limit > 0) {
    halves = {node.unary(Function::clamp, halves[0], -infinity, limit),
              node.unary(Function::clamp, halves[1], -limit, limit)};
  }
  const ValueId gate = node.unary(Function::sigmoid, scaled(node, halves[0], node.get_real("activation_alpha", 1)));
  const ValueId linear = node.binary(Function::add, halves[1], node.get_real("activation_beta", 0));
  return {product(node, product(node, halves[0], gate), linear)};
}

ValueIds copy(Layer& node) { return {node.input(0)}; }

}  // namespace

OperatorRows fused_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"MemcpyFromHost", copy},
      {"MemcpyToHost", copy},
      {"com.microsoft.BiasDropout", bias_dropout},
      {"com.microsoft.BiasSoftmax", bias_softmax},
      {"com.microsoft.FusedConv", fused_convolution},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.NhwcConv", channels_last_convolution},
      {"com.microsoft.NhwcFusedConv", channels_last_fused_convolution},
      {"com.microsoft.NhwcMaxPool", channels_last_max_pool},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      {"com.microsoft.SwiGLU", clamped_swiglu},
  });
  return rows;
}

}  // namespace ferrule::onnx
