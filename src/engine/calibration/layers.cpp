#include "engine/calibration/layers.hpp"

#include <algorithm>
#include <set>

#include "engine/pinning.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"

namespace ferrule {
namespace {

bool can_quantise(const Graph& graph, const Node& node, DType codes) {
  if (!is_product(node.op) || node.keep_fp32 || !graph.constant(node.input(1)) || graph.constant(node.input(0)))
    return false;
  if (node.inputs.size() > (graph.constant(node.input(2)) ? 3 : 2)) return false;
  const TensorType& weights = graph.type(node.input(1));
  if (!is_float(weights.dtype) || weights.dtype == DType::f64 || weights.shape.count() == 0) return false;
  if (node.op.is<MatMul>()) return weights.shape.rank() == 2;
  // Only whole tiles of FP8 are any quicker than FP16, so a stem or a depthwise filter would lose digits for nothing.
  constexpr std::int64_t least_fp8_channels = 16;
  if (is_float8(codes) && node.op.is<Conv>() && weights.shape[1] < least_fp8_channels) return false;
  return weights.shape.rank() >= 3 && output_channel_axis(node.op, weights.shape.rank()) >= 0;
}

/// What computes `value`, looking back through reshapes and activations.
const Node* source_of(const Graph& graph, ValueId value) {
  constexpr int most_nodes = 8;
  const Node* node = graph.producer(value);
  for (int i = 0; i < most_nodes && node != nullptr && (node->op.is<Elementwise>() || only_reshapes(node->op)); ++i) {
    const auto is_data = [&](ValueId input) { return input == node->input(0) || graph.constant(input); };
    if (node->op.is<Elementwise>() && !std::ranges::all_of(node->inputs, is_data)) break;
    node = graph.producer(node->input(0));
  }
  return node;
}

/// The two layers of a squeeze-and-excite block whose gates `node` applies. They have one row for each image, so
/// quantising them gains no time, and their error scales whole channels.
Layers gating_layers(const Graph& graph, const Node& node) {
  for (std::size_t side = 0; side < 2 && applies(&node, Function::mul); ++side) {
    const Node* gate = source_of(graph, node.input(side));
    const Node* hidden = gate != nullptr && is_product(gate->op) ? source_of(graph, gate->input(0)) : nullptr;
    const Node* mean = hidden != nullptr && is_product(hidden->op) ? source_of(graph, hidden->input(0)) : nullptr;
    if (mean != nullptr && mean->op.is<Reduce>() && mean->input(0) == node.input(1 - side))
      return {graph[gate->output()].producer, graph[hidden->output()].producer};
  }
  return {};
}

/// Neighbouring pixels are alike, so what matters most of a filter's rounding errors is their sum. As in SQuant, the
/// taps that were nearest to a tie round the other way until that is within half a step.
void balance_filters(const Tensor& weights, std::span<const float> scales, const Tensor& rounded) {
  const std::span exact = weights.values<const float>();
  const std::span codes = rounded.values<std::int8_t>();
  const std::size_t per_output = exact.size() / scales.size();
  std::vector<float> errors(per_output / weights.shape()[1]);
  for (std::size_t first = 0; errors.size() > 1 && first < exact.size(); first += errors.size()) {
    float total = 0;
    for (std::size_t tap = 0; tap < errors.size(); ++tap) {
      const float code = codes[first + tap];
      const float error = exact[first + tap] / scales[first / per_output] - code;
      total += error;
      errors[tap] = std::abs(code) < 127 ? error : 0;
    }
    const int step = total > 0 ? 1 : -1;
    for (long flips = std::lround(std::abs(total)); flips > 0; --flips) {
      const auto nearest = step > 0 ? std::ranges::max_element(errors) : std::ranges::min_element(errors);
      if (*nearest == 0) break;
      std::int8_t& code = codes[first + (nearest - errors.begin())];
      code = static_cast<std::int8_t>(code + step);
      *nearest = 0;
    }
  }
}

}  // namespace

Layers find_layers(const Graph& graph, DType codes, std::span<const std::string> keep_float) {
  Layers layers = graph.order();
  std::erase_if(layers, [&](NodeId id) { return !can_quantise(graph, graph[id], codes); });
  for (const NodeId id : graph.order()) {
    for (const NodeId layer : gating_layers(graph, graph[id])) std::erase(layers, layer);
  }
  if (is_float8(codes)) layers = whole_blocks(graph, layers);
  for (const std::string& pattern : keep_float) {
    for (const NodeId id : nodes_named(graph, pattern, "--keep-float")) std::erase(layers, id);
  }
  return layers;
}

Layers whole_blocks(const Graph& graph, Layers layers) {
  const auto is_conv = [&](const Node* node, auto test) {
    return node != nullptr && node->op.is<Conv>() && graph.constant(node->input(1)) &&
           test(graph.shape(node->input(1)));
  };
  const auto is_depthwise = [](const Shape& weights) { return weights[1] == 1 && weights.count() > weights[0]; };
  const auto is_pointwise = [](const Shape& weights) { return weights.count() == weights[0] * weights[1]; };
  // By their depthwise layers.
  std::map<NodeId, Layers> blocks;
  for (const NodeId id : graph.order()) {
    const Node* before = graph[id].op.is<Conv>() ? source_of(graph, graph[id].input(0)) : nullptr;
    const NodeId earlier = before != nullptr ? graph[before->output()].producer : NodeId::none;
    if (is_conv(&graph[id], is_depthwise) && is_conv(before, is_pointwise)) blocks[id].push_back(earlier);
    if (is_conv(&graph[id], is_pointwise) && is_conv(before, is_depthwise)) blocks[earlier].push_back(id);
  }
  const std::set<NodeId> given(layers.begin(), layers.end());
  for (auto& [depthwise, block] : blocks) {
    block.push_back(depthwise);
    if (std::ranges::all_of(block, [&](NodeId layer) { return given.contains(layer); })) continue;
    for (const NodeId layer : block) std::erase(layers, layer);
  }
  return layers;
}

int input_channel_axis(const Op& layer) { return layer.is<MatMul>() ? -1 : 1; }

Weights::Weights(const Graph& graph, const Node& layer)
    : floats_(graph.constant(layer.input(1)).tensor().as(DType::f32)), rows_are_outputs_(layer.op.is<Conv>()) {
  if (rows_are_outputs_) groups_ = layer.op.as<Conv>()->groups;
  inputs_ = floats_.shape()[rows_are_outputs_ ? 1 : 0] * groups_;
  outputs_ = floats_.shape()[rows_are_outputs_ ? 0 : 1];
}

Reals bias_of(const Graph& graph, const Node& layer, std::int64_t channels) {
  const Constant& bias = graph.constant(layer.input(2));
  return bias ? read_reals(bias.tensor()) : Reals(channels);
}

std::optional<QuantisedWeights> quantise_weights(const Graph& graph, const Node& layer, DType codes,
                                                 const Statistics* input) {
  const Weights weights(graph, layer);
  std::vector<float> scales(weights.outputs());
  bool is_finite = true;
  weights.for_each([&](std::int64_t /*c*/, std::int64_t k, float weight) {
    scales[k] = std::max(scales[k], std::abs(weight));
    is_finite = is_finite && std::isfinite(weight);
  });
  if (!is_finite) return std::nullopt;
  // A channel of zeros has codes of 0 under any scale.
  for (float& scale : scales) scale = scale > 1e-30F ? scale / static_cast<float>(traits_of(codes).highest) : 1;

  const Shape& shape = weights.floats().shape();
  const DType dtype = graph.dtype(layer.output());
  const Granularity granularity{output_channel_axis(layer.op, shape.rank())};
  const Tensor steps = real_tensor({DType::f32, {weights.outputs()}}, Reals(scales.begin(), scales.end()));
  const Tensor rounded = quantised(weights.floats(), granularity.spread(steps, shape), {}, codes);
  if (codes == DType::i8 && layer.op.is<Conv>()) balance_filters(weights.floats(), scales, rounded);
  QuantisedWeights result{StoredWeights{{granularity, dtype}, Constant(rounded), Constant(steps)},
                          graph.constant(layer.input(2))};
  // Each output of a transposed convolution meets only some of the weights.
  if (input == nullptr || layer.op.is<ConvTranspose>() || input->axis() != input_channel_axis(layer.op) ||
      std::ssize(input->channels()) != weights.inputs()) {
    return result;
  }
  Reals means;
  for (const Statistics::Channel& channel : input->channels()) means.push_back(channel.sum / input->count());
  Reals bias = bias_of(graph, layer, weights.outputs());
  const Tensor levels = rounded.as(DType::f32);
  const float* level = levels.values<const float>().data();
  weights.for_each(
      [&](std::int64_t c, std::int64_t k, float weight) { bias[k] += (weight - *level++ * scales[k]) * means[c]; });
  result.bias = Constant(real_tensor({dtype, {weights.outputs()}}, bias));
  return result;
}

}  // namespace ferrule
