// Moving work from each run into the constants: scales, shifts and padding, and products that share an input.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/arithmetic.hpp"
#include "base/half.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/views.hpp"
#include "passes/codes.hpp"
#include "passes/last_digits.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

constexpr double least_normal_f16 = 0x1p-14;

/// Whether arithmetic with the step's constant may be reordered: no mask, no rounding trick, no division by zero.
bool is_moderate(const Graph& graph, const ConstantStep& step) {
  constexpr std::int64_t longest = 1 << 18;
  const Constant& constant = graph.constant(step.constant);
  if (constant.type().shape.count() > longest) return false;
  const double least = step.function == Function::div ? 1 / largest_f16 : 0;
  return std::ranges::all_of(read_reals(constant.tensor()),
                             [&](double x) { return std::abs(x) >= least && std::abs(x) <= largest_f16; });
}

/// The largest magnitude, or NaN.
float peak_of(const Constant& constant) {
  const Tensor floats = constant.tensor().as(DType::f32);
  float peak = 0;
  for (const float x : floats.values<const float>()) peak = std::abs(x) > peak || std::isnan(x) ? std::abs(x) : peak;
  return peak;
}

bool holds_one_number(const Constant& constant) {
  const Reals numbers = read_reals(constant.tensor());
  return std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end();
}

/// Whether merging the two steps changes no result: both scale, and one only moves the exponent.
bool merge_exactly(const Graph& graph, const ConstantStep& first, const ConstantStep& second) {
  const auto is_exact = [&](const ConstantStep& step) {
    return std::ranges::all_of(read_reals(graph.constant(step.constant).tensor()), is_power_of_two);
  };
  return first.scales() && second.scales() &&
         (first.function == second.function ? is_exact(first) || is_exact(second) : is_exact(second));
}

/// Whether the constant that two steps make is as moderate as theirs. In FP16 it must not have lost digits either.
bool is_fit_to_merge(const Constant& merged, Function function) {
  const bool is_narrow = merged.type().dtype == DType::f16;
  const bool scales = function == Function::mul || function == Function::div;
  const double least = function == Function::div || (scales && is_narrow) ? least_normal_f16 : 0;
  const Reals numbers = read_reals(merged.tensor());
  return std::ranges::all_of(numbers, [&](double x) { return std::abs(x) >= least && std::abs(x) <= largest_f16; }) &&
         (!scales || peak_of(merged) >= least_normal_f16);
}

/// Whether the two broadcast to no more elements than the larger has.
bool nest(const Shape& a, const Shape& b) {
  const Shape& smaller = a.count() < b.count() ? a : b;
  const Shape& larger = a.count() < b.count() ? b : a;
  for (int back = 1; back <= smaller.rank(); ++back) {
    if (smaller[-back] != 1 && (back > larger.rank() || smaller[-back] != larger[-back])) return false;
  }
  return true;
}

Function opposite(Function function) {
  if (function == Function::add || function == Function::sub)
    return function == Function::add ? Function::sub : Function::add;
  return function == Function::mul ? Function::div : Function::mul;
}

/// The output channels of a node with constant weights.
struct Channels {
  /// Counted from the end of the node's output: 1 is the last axis.
  int from_end = 1;
  std::int64_t count = 0;
};

std::optional<Channels> channels_of(const Graph& graph, const Node* node) {
  if (node == nullptr || !is_product(node->op) || !graph.shape(node->output()).has_rank()) return std::nullopt;
  if (!graph.constant(node->input(1)) && !stored_weights(graph, graph.producer(node->input(1)))) return std::nullopt;
  if (node->input(2) != ValueId::none && !graph.constant(node->input(2))) return std::nullopt;
  const Shape& weights = graph.shape(node->input(1));
  if (weights.count() == 0) return std::nullopt;
  if (node->op.is<MatMul>()) return Channels{1, weights[-1]};
  if (node->op.is<Conv>()) return Channels{weights.rank() - 1, weights[0]};
  if (const auto* op = node->op.as<ConvTranspose>()) return Channels{weights.rank() - 1, weights[1] * op->groups};
  return std::nullopt;
}

Constant scaled_weights(const Site& site, const Node& product, Function function, const Constant& factors) {
  Folder& folder = site.folder;
  const Constant& weights = site.graph.constant(product.input(1));
  const Shape& shape = weights.type().shape;
  const Elementwise op{function};
  if (product.op.is<MatMul>()) return folder.apply(op, {weights, factors});
  if (product.op.is<Conv>()) {
    Shape column = Shape::filled(shape.rank(), 1);
    column[0] = shape[0];
    return folder.apply(op, {weights, folder.reshape(factors, column)});
  }
  const std::int64_t groups = product.op.as<ConvTranspose>()->groups;
  const Constant grouped =
      folder.reshape(weights, {groups, shape[0] / groups, shape[1], extent_product(shape, 2, shape.rank())});
  return folder.reshape(folder.apply(op, {grouped, folder.reshape(factors, {groups, 1, shape[1], 1})}), shape);
}

Reals factors_of(const Graph& graph, const ConstantStep& step) {
  Reals factors = read_reals(graph.constant(step.constant).tensor());
  for (double& factor : factors) factor = step.function == Function::div ? 1 / factor : factor;
  return factors;
}

/// Whether the scaled weights keep their digits and their range in FP16, in which any engine may come to store them.
/// A model in FP32 may have dead channels, whose factors are next to nothing.
bool weights_stay_in_range(const Site& site, const Node& product, const ConstantStep& step) {
  Reals factors = factors_of(site.graph, step);
  for (double& factor : factors) factor = std::abs(factor);
  const auto [least, most] = std::ranges::minmax(factors);
  const double smallest = site.dtype() == DType::f16 ? least : most;
  if (!site.folder.reads_weights() || !site.graph.constant(product.input(1)))
    return smallest >= 0x1p-8 && most <= (site.dtype() == DType::f16 ? 1 : 0x1p4);
  const double peak = peak_of(site.graph.constant(product.input(1)));
  return (smallest >= 0.5 || peak * smallest >= 2 * least_normal_f16) && (most <= 1 || peak * most <= largest_f16);
}

/// Kernels start a sum from its bias, where an epsilon would be rounded away, and a rounding trick undone.
bool may_join_bias(const Site& site, const Node& product, const ConstantStep& step) {
  const Constant& shifts = site.graph.constant(step.constant);
  if (holds_one_number(shifts)) {
    const float shift = peak_of(shifts);
    if (shift != 0 && (shift < 0x1p-10 || shift >= 0x1p10)) return false;
  } else if (product.input(2) == ValueId::none) {
    return true;
  }
  return !feeds_decision(site.graph, site.node.output());
}

/// The amounts by which `node` pads the spatial axes with zeros, if it does nothing else: before, then after.
std::optional<Integers> spatial_zero_pads(const Graph& graph, const Node* node) {
  const auto* pad = node != nullptr ? node->op.as<Pad>() : nullptr;
  if (pad == nullptr || pad->mode != Pad::Mode::constant || !graph.shape(node->output()).has_rank())
    return std::nullopt;
  if (node->input(2) != ValueId::none && scalar_of(graph, node->input(2)) != 0) return std::nullopt;
  const std::optional<Integers> pads = integers_of(graph, node->input(1));
  if (!pads) return std::nullopt;
  Integers spatial;
  for (std::size_t i = 0; i < pads->size(); ++i) {
    const bool is_spatial = i % (pads->size() / 2) >= 2;
    if ((*pads)[i] < 0 || (*pads)[i] > (is_spatial ? Folder::trifle : 0)) return std::nullopt;
    if (is_spatial) spatial.push_back((*pads)[i]);
  }
  return spatial;
}

bool widen_padding(Window& window, const Integers& pads) {
  if (window.padding != Window::Padding::given || window.rounding != Window::Rounding::down) return false;
  const std::size_t axes = pads.size() / 2;
  window.pads_begin.resize(axes);
  window.pads_end.resize(axes);
  for (std::size_t i = 0; i < axes; ++i) {
    window.pads_begin[i] += pads[i];
    window.pads_end[i] += pads[axes + i];
  }
  return true;
}

/// Zeros change no maximum of values that are not negative, as long as every window also holds one of those.
bool zeros_never_win(const Graph& graph, const Pool& pool, ValueId input) {
  const Node* source = producer_of(graph, input, Function::clamp);
  if (source == nullptr) return false;
  const Elementwise& clamp = *source->op.as<Elementwise>();
  const Window& window = pool.window;
  for (std::size_t i = 0; i < pool.kernel.size(); ++i) {
    if (std::max(window.pads_begin[i], window.pads_end[i]) >= pool.kernel[i]) return false;
    if (!window.dilations.empty() && window.dilations[i] != 1) return false;
  }
  return clamp.alpha >= 0 && clamp.beta >= 0;
}

bool fold_padding_into_pool(const Site& site, Pool pool, const Node& pad, const Integers& pads) {
  const auto is_zero = [](std::int64_t amount) { return amount == 0; };
  const bool was_padded =
      !std::ranges::all_of(pool.window.pads_begin, is_zero) || !std::ranges::all_of(pool.window.pads_end, is_zero);
  if ((pool.mode == Pool::Mode::average && was_padded) || !widen_padding(pool.window, pads)) return false;
  if (pool.mode != Pool::Mode::max) {
    pool.mode = Pool::Mode::average_padded;
  } else if (!zeros_never_win(site.graph, pool, pad.input(0))) {
    return false;
  }
  return site.replace(pool, {pad.input(0)}, &pad);
}

/// A product whose result an Elementwise or a Quantize reads is left alone, since that can run in its epilogue.
bool may_join_siblings(const Graph& graph, const Node& node) {
  if (!node.op.is<MatMul>() || !channels_of(graph, &node) || graph.shape(node.input(1)).rank() != 2) return false;
  if (graph.use_count(node.input(1)) > 1 || graph.is_output(node.output()) || node.keep_fp32) return false;
  return std::ranges::none_of(graph[node.output()].readers,
                              [&](NodeId id) { return graph[id].op.is<Elementwise>() || graph[id].op.is<Quantize>(); });
}

void join_siblings(Graph& graph, Folder& folder, std::span<const NodeId> siblings) {
  std::vector<Constant> weights;
  std::vector<StoredWeights> codes;
  std::vector<Constant> biases;
  Integers widths;
  bool has_bias = false;
  Patch patch(graph, siblings[0]);
  for (const NodeId id : siblings) {
    const Node& node = graph[id];
    const Shape& shape = graph.shape(node.input(1));
    if (shape[0] != graph.shape(graph[siblings[0]].input(1))[0]) return;
    weights.push_back(graph.constant(node.input(1)));
    if (const auto stored = stored_weights(graph, graph.producer(node.input(1)))) codes.push_back(*stored);
    widths.push_back(shape[1]);
    const Constant& bias = graph.constant(node.input(2));
    biases.push_back(bias ? bias : Constant(Tensor(graph.dtype(node.output()), {widths.back()})));
    has_bias = has_bias || bias;
    patch.absorb(node);
  }
  const std::optional<StoredWeights> joined =
      codes.size() == siblings.size() ? side_by_side(codes, folder) : std::nullopt;
  if (!codes.empty() && !joined) return;
  const ValueId product =
      patch.add(MatMul{}, {graph[siblings[0]].input(0),
                           joined ? joined->add_to(patch) : patch.constant(folder.apply(Concat{1}, weights)),
                           has_bias ? patch.constant(folder.apply(Concat{0}, biases)) : ValueId::none});
  const NodeId split =
      patch.add_node(Split{.axis = -1, .parts = std::ssize(widths)}, {product, patch.constant(integer_tensor(widths))});
  patch.commit({graph[split].output()});
  for (std::size_t i = 1; i < siblings.size(); ++i) Patch(graph, siblings[i]).commit({graph[split].outputs[i]});
}

}  // namespace

bool merge_constant_steps(const Site& site) {
  const Graph& graph = site.graph;
  const std::optional<ConstantStep> second = constant_step(graph, &site.node);
  const Node* earlier = second ? private_producer(graph, second->operand) : nullptr;
  const std::optional<ConstantStep> first = constant_step(graph, earlier);
  if (!first || !second || !nest(graph.shape(first->constant), graph.shape(second->constant))) return false;
  const bool same_kind = first->scales() == second->scales();
  if (!same_kind) {
    // A scale moves ahead of a shift only to meet another scale.
    const std::optional<ConstantStep> before = constant_step(graph, private_producer(graph, first->operand));
    if (first->scales() || !before || !before->scales()) return false;
  }
  if (!is_moderate(graph, *first) || !is_moderate(graph, *second)) return false;
  // One number added after another is an epsilon or a rounding trick. A batch norm's shifts differ by channel.
  if (!second->scales() && holds_one_number(graph.constant(second->constant))) return false;
  const bool first_undoes = first->function == Function::sub || first->function == Function::div;
  const Elementwise combine{same_kind && first_undoes ? opposite(second->function) : second->function};
  const Constant merged =
      site.folder.apply(combine, {graph.constant(first->constant), graph.constant(second->constant)});
  if (!is_fit_to_merge(merged, first->function)) return false;
  const ValueId result = site.node.output();
  const bool cancels = same_kind && first->scales() && uniform_value(merged) == 1 && !feeds_decision(graph, result);
  if (!cancels && !merge_exactly(graph, *first, *second) && !is_absorbed(graph, result)) return false;
  Patch patch(site.graph, site.id);
  patch.absorb(*earlier);
  const ValueId operand =
      same_kind ? first->operand : patch.add(Elementwise{second->function}, {first->operand, second->constant});
  return patch.commit({patch.add(Elementwise{first->function}, {operand, patch.constant(merged)})});
}

bool fold_into_weights(const Site& site) {
  const Graph& graph = site.graph;
  const std::optional<ConstantStep> step = constant_step(graph, &site.node);
  const Node* product = step ? private_producer(graph, step->operand) : nullptr;
  const std::optional<Channels> channels = channels_of(graph, product);
  if (!step || !channels) return false;
  const Shape& shape = graph.shape(step->constant);
  const bool is_per_channel = shape.count() == channels->count && shape.rank() >= channels->from_end &&
                              shape[-channels->from_end] == channels->count;
  if (shape.rank() > graph.shape(step->operand).rank() || (shape.count() != 1 && !is_per_channel)) return false;
  // Scaling weights that other nodes share would make a copy of them for each.
  if ((step->scales() && graph.use_count(product->input(1)) > 1) || !is_moderate(graph, *step)) return false;
  if (step->scales() ? feeds_decision(graph, site.node.output()) || !weights_stay_in_range(site, *product, *step)
                     : !may_join_bias(site, *product, *step)) {
    return false;
  }
  const bool scales_codes = step->scales() && !graph.constant(product->input(1));
  const std::optional<StoredWeights> codes =
      scales_codes ? rescaled(graph, *product, factors_of(graph, *step)) : std::nullopt;
  if (scales_codes && !codes) return false;

  Folder& folder = site.folder;
  Constant factors = folder.reshape(graph.constant(step->constant), {shape.count()});
  if (!is_per_channel) factors = folder.apply(Expand{}, {factors, Constant(shape_tensor({channels->count}))});
  Constant bias = graph.constant(product->input(2));
  if (!bias && !step->scales()) bias = Constant(Tensor(factors.type()));
  if (bias) bias = folder.apply(Elementwise{step->function}, {bias, factors});
  if (bias && site.dtype() == DType::f16 && !(peak_of(bias) <= largest_f16)) return false;
  Patch patch(site.graph, site.id);
  patch.absorb(*product);
  ValueIds inputs{product->input(0), product->input(1), ValueId::none, product->input(3)};
  if (step->scales())
    inputs[1] = codes ? codes->add_to(patch) : patch.constant(scaled_weights(site, *product, step->function, factors));
  if (bias) inputs[2] = patch.constant(bias);
  return patch.commit({patch.add(product->op, inputs)});
}

bool fold_padding(const Site& site) {
  const auto* conv = site.node.op.as<Conv>();
  const auto* pool = site.node.op.as<Pool>();
  if ((conv == nullptr && pool == nullptr) || !site.shape().has_rank()) return false;
  const Node* pad = site.graph.producer(site.node.input(0));
  const std::optional<Integers> pads = spatial_zero_pads(site.graph, pad);
  if (!pads) return false;
  if (pool != nullptr) return fold_padding_into_pool(site, *pool, *pad, *pads);
  Conv padded = *conv;
  ValueIds inputs = site.node.inputs;
  inputs[0] = pad->input(0);
  return widen_padding(padded.window, *pads) && site.replace(padded, inputs, pad);
}

void merge_sibling_products(Graph& graph, Folder& folder) {
  constexpr std::size_t most_siblings = 16;
  std::map<ValueId, std::vector<NodeId>> families;
  for (const NodeId id : graph.order()) {
    if (may_join_siblings(graph, graph[id])) families[graph[id].input(0)].push_back(id);
  }
  for (const auto& [input, family] : families) {
    for (std::size_t first = 0; first + 1 < family.size(); first += most_siblings) {
      join_siblings(graph, folder, std::span(family).subspan(first, std::min(most_siblings, family.size() - first)));
    }
  }
}

}  // namespace ferrule
