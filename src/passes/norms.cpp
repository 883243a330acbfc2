// Layer and RMS normalisation written out as arithmetic. Besides being slow, its squares overflow FP16.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

struct Mean {
  ValueId input = ValueId::none;
  std::vector<bool> axes;

  friend bool operator==(const Mean&, const Mean&) = default;
};

std::optional<Mean> mean_of(const Graph& graph, ValueId value) {
  const auto* reduce = graph.producer_as<Reduce>(value);
  if (reduce == nullptr || reduce->mode != Reduce::Mode::mean || !reduce->keep_axes || reduce->axes.empty() ||
      !graph.shape(value).has_rank()) {
    return std::nullopt;
  }
  return Mean{graph.producer(value)->input(0), reduce->reduced(graph.shape(value).rank())};
}

/// mean(values^2) + epsilon
struct Spread {
  ValueId values = ValueId::none;
  std::vector<bool> axes;
  double epsilon = 0;
};

/// What `root`, a square root or its inverse, is taken of.
std::optional<Spread> spread_under(const Graph& graph, ValueId root, Function function) {
  const Node* node = producer_of(graph, root, function);
  if (node == nullptr) return std::nullopt;
  const Affine sum = affine_of(graph, node->input(0));
  const std::optional<Mean> mean = mean_of(graph, sum.base);
  const Node* square = mean ? producer_of(graph, mean->input, Function::mul) : nullptr;
  if (!mean || square == nullptr || square->input(0) != square->input(1) || sum.scale != 1) return std::nullopt;
  return Spread{square->input(0), mean->axes, sum.shift};
}

/// The subtraction, if the spread's values are x - mean(x) over the same axes.
const Node* centring_of(const Graph& graph, const Spread& spread) {
  const Node* node = producer_of(graph, spread.values, Function::sub);
  return node != nullptr && mean_of(graph, node->input(1)) == Mean{node->input(0), spread.axes} ? node : nullptr;
}

/// Axes that are not the last are moved there and back, which costs nothing.
ValueId add_norm(Patch& patch, ValueId x, const Spread& spread, bool centre) {
  Integers order;
  for (const bool reduced : {false, true}) {
    for (std::int64_t axis = 0; axis < std::ssize(spread.axes); ++axis) {
      if (spread.axes[axis] == reduced) order.push_back(axis);
    }
  }
  const LayerNorm norm{.axis = -std::ranges::count(spread.axes, true), .epsilon = spread.epsilon, .centre = centre};
  if (std::ranges::is_sorted(order)) return patch.add(norm, {x});
  return patch.add(Transpose{inverse_order(order)}, {patch.add(norm, {patch.add(Transpose{order}, {x})})});
}

/// The other factor, if `value` is a product with `factor`.
ValueId cofactor(const Graph& graph, ValueId value, ValueId factor) {
  const Node* product = producer_of(graph, value, Function::mul);
  if (product == nullptr) return ValueId::none;
  if (product->input(0) == factor) return product->input(1);
  return product->input(1) == factor ? product->input(0) : ValueId::none;
}

/// Whether `offset` is bias - mean * gain, where the bias is a constant, or -mean * gain.
bool is_offset(const Graph& graph, ValueId offset, ValueId mean, ValueId gain) {
  if (const Node* difference = producer_of(graph, offset, Function::sub)) {
    return graph.constant(difference->input(0)) && cofactor(graph, difference->input(1), gain) == mean;
  }
  const Node* negated = producer_of(graph, cofactor(graph, offset, gain), Function::neg);
  return negated != nullptr && negated->input(0) == mean;
}

bool recognise_expanded(const Site& site, ValueId x, ValueId gain, ValueId offset) {
  const Graph& graph = site.graph;
  const std::optional<ConstantStep> scale = constant_step(graph, producer_of(graph, gain, Function::mul));
  const std::optional<Spread> spread = spread_under(graph, scale ? scale->operand : gain, Function::rsqrt);
  const Node* centring = spread ? centring_of(graph, *spread) : nullptr;
  if (!spread || centring == nullptr || centring->input(0) != x ||
      !is_offset(graph, offset, centring->input(1), gain)) {
    return false;
  }
  Patch patch(site.graph, site.id);
  absorb_between(patch, graph, x, site.node);
  ValueId result = add_norm(patch, x, *spread, true);
  if (scale) result = patch.add(Elementwise{Function::mul}, {result, scale->constant});
  if (const Node* difference = producer_of(graph, offset, Function::sub)) {
    result = patch.add(Elementwise{Function::add}, {result, difference->input(0)});
  }
  return patch.commit({result});
}

}  // namespace

bool recognise_norm(const Site& site) {
  const bool divides = applies(&site.node, Function::div);
  if ((!divides && !applies(&site.node, Function::mul)) || !is_float(site.dtype())) return false;
  for (std::size_t side = divides ? 1 : 0; side < 2; ++side) {
    const std::optional<Spread> spread =
        spread_under(site.graph, site.node.input(side), divides ? Function::sqrt : Function::rsqrt);
    if (!spread || spread->values != site.node.input(1 - side)) continue;
    const Node* centring = centring_of(site.graph, *spread);
    const ValueId x = centring != nullptr ? centring->input(0) : spread->values;
    Patch patch(site.graph, site.id);
    absorb_between(patch, site.graph, x, site.node);
    return patch.commit({add_norm(patch, x, *spread, centring != nullptr)});
  }
  return false;
}

/// TensorFlow's form: x * gain + (bias - mean * gain), where gain = rsqrt(variance + epsilon) * scale.
bool recognise_expanded_norm(const Site& site) {
  if (!applies(&site.node, Function::add) || !is_float(site.dtype())) return false;
  for (const std::size_t side : {0, 1}) {
    const Node* product = producer_of(site.graph, site.node.input(side), Function::mul);
    if (product == nullptr) continue;
    const ValueId offset = site.node.input(1 - side);
    if (recognise_expanded(site, product->input(0), product->input(1), offset) ||
        recognise_expanded(site, product->input(1), product->input(0), offset)) {
      return true;
    }
  }
  return false;
}

bool fold_into_norm(const Site& site) {
  const Graph& graph = site.graph;
  const std::optional<ConstantStep> step = constant_step(graph, &site.node);
  const Node* node = step ? private_producer(graph, step->operand) : nullptr;
  const auto* norm = node != nullptr ? node->op.as<LayerNorm>() : nullptr;
  if (!step || norm == nullptr || !site.shape().has_rank()) return false;
  const std::size_t slot = step->function == Function::mul ? 1 : 2;
  if ((slot == 2 && step->function != Function::add) || node->inputs.size() > slot) return false;
  // Only a constant with an element for each place along the normalised axes, as kernels expect. An extent that
  // is not known yet may turn out to be 1.
  const Shape& input = graph.shape(step->operand);
  const Shape& own = graph.shape(step->constant);
  const int axes = input.rank() - normalise_axis(norm->axis, input.rank());
  if (own.rank() > input.rank() || own.rank() < axes) return false;
  const Shape row(std::span(own.end() - axes, own.end()));
  if (row.count() != own.count() || row.count() == 1 || !std::equal(row.begin(), row.end(), input.end() - axes)) {
    return false;
  }
  Patch patch(site.graph, site.id);
  patch.absorb(*node);
  ValueIds inputs{node->input(0), node->input(1), ValueId::none};
  inputs[slot] = patch.constant(site.folder.reshape(graph.constant(step->constant), row));
  return patch.commit({patch.add(*norm, inputs)});
}

}  // namespace ferrule
