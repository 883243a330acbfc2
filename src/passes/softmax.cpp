// Softmax written out as arithmetic, and scales that belong inside an Attention.
#include "ops/attention.hpp"
#include "ops/normalise.hpp"
#include "ops/reduce.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// The producer of `value`, if it reduces one axis in this way and keeps it.
const Node* reduction_of(const Graph& graph, ValueId value, Reduce::Mode mode) {
  const auto* reduce = graph.producer_as<Reduce>(value);
  const bool fits = reduce != nullptr && reduce->mode == mode && reduce->keep_axes && reduce->axes.size() == 1;
  return fits ? graph.producer(value) : nullptr;
}

std::int64_t axis_of(const Node& reduction) { return reduction.op.as<Reduce>()->axes[0]; }

}  // namespace

/// exp(d) / sum(exp(d)) and d - log(sum(exp(d))), where d is x - max(x).
bool recognise_softmax(const Site& site) {
  const Graph& graph = site.graph;
  const Node* logarithm =
      applies(&site.node, Function::sub) ? producer_of(graph, site.node.input(1), Function::log) : nullptr;
  if ((logarithm == nullptr && !applies(&site.node, Function::div)) || !is_float(site.dtype())) return false;
  const Node* total =
      reduction_of(graph, logarithm != nullptr ? logarithm->input(0) : site.node.input(1), Reduce::Mode::sum);
  const Node* power = total != nullptr ? producer_of(graph, total->input(0), Function::exp) : nullptr;
  if (power == nullptr || site.node.input(0) != (logarithm != nullptr ? power->input(0) : power->output()))
    return false;
  const Node* shift = producer_of(graph, power->input(0), Function::sub);
  const Node* largest = shift != nullptr ? reduction_of(graph, shift->input(1), Reduce::Mode::max) : nullptr;
  if (largest == nullptr || largest->input(0) != shift->input(0) || axis_of(*largest) != axis_of(*total)) return false;
  Patch patch(site.graph, site.id);
  absorb_between(patch, graph, shift->input(0), site.node);
  return patch.commit({patch.add(Softmax{axis_of(*total), logarithm != nullptr}, {shift->input(0)})});
}

bool fold_into_attention(const Site& site) {
  const auto* attention = site.node.op.as<Attention>();
  if (attention == nullptr) return false;
  const Affine queries = affine_of(site.graph, site.node.input(0));
  if (queries.base == site.node.input(0) || queries.shift != 0 || site.graph.shape(queries.base).rank() != 4)
    return false;
  ValueIds inputs = site.node.inputs;
  inputs[0] = queries.base;
  Attention scaled = *attention;
  scaled.scale *= queries.scale;
  return site.replace(scaled, inputs);
}

}  // namespace ferrule
