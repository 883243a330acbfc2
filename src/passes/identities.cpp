// Nodes that do nothing, and the one spelling that patterns and kernels expect of those that have several.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The number that leaves the other operand as it is, on the right-hand side or on either.
std::optional<double> neutral_operand(Function function, bool on_right) {
  if (function == Function::add || function == Function::logical_or) return 0;
  if (function == Function::mul || function == Function::logical_and) return 1;
  if (on_right && function == Function::sub) return 0;
  if (on_right && (function == Function::div || function == Function::pow)) return 1;
  return std::nullopt;
}

bool drop_idle_function(const Site& site, const Elementwise& op) {
  const Node& node = site.node;
  const bool is_unbounded = op.function == Function::clamp && op.alpha == -infinity && op.beta == infinity;
  if (op.function == Function::identity || is_unbounded) return site.bypass(node.input(0));
  if (op.function == Function::logical_not) {
    const Node* earlier = producer_of(site.graph, node.input(0), Function::logical_not);
    return earlier != nullptr && site.bypass(earlier->input(0));
  }
  for (const std::size_t side : {0, 1}) {
    const std::optional<double> neutral = neutral_operand(op.function, side == 1);
    if (neutral && never_enlarges(site.graph, node.input(side), node.input(1 - side)) &&
        scalar_of(site.graph, node.input(side)) == neutral) {
      return site.bypass(node.input(1 - side));
    }
  }
  return false;
}

bool does_nothing(const Site& site) {
  const Op& op = site.node.op;
  if (const auto* cast = op.as<Cast>()) return cast->to == site.graph.dtype(site.node.input(0));
  if (const auto* transpose = op.as<Transpose>())
    return site.shape().has_rank() && std::ranges::is_sorted(transpose->order);
  if (const auto* reduce = op.as<Reduce>()) return reduce->axes.empty();
  if (op.is<Concat>()) return site.node.inputs.size() == 1;
  if (!op.is<Pad>()) return false;
  const std::optional<Integers> pads = integers_of(site.graph, site.node.input(1));
  return pads && std::ranges::count(*pads, 0) == std::ssize(*pads);
}

bool holds_every_value(DType wide, DType narrow) {
  if (narrow == DType::boolean) return true;
  if (wide == DType::boolean || is_float(wide) != is_float(narrow)) return false;
  return traits_of(wide).bits > traits_of(narrow).bits && (is_unsigned(narrow) || !is_unsigned(wide));
}

bool rewrite_power(const Site& site) {
  const ValueId x = site.node.input(0);
  if (!never_enlarges(site.graph, site.node.input(1), x)) return false;
  const std::optional<double> exponent = scalar_of(site.graph, site.node.input(1));
  if (exponent == 2) return site.replace(Elementwise{Function::mul}, {x, x});
  if (exponent == 0.5) return site.replace(Elementwise{Function::sqrt}, {x});
  if (exponent == -0.5) return site.replace(Elementwise{Function::rsqrt}, {x});
  return exponent == -1 && site.replace(Elementwise{Function::reciprocal}, {x});
}

bool rewrite_bound(const Site& site, bool is_lower) {
  for (const std::size_t side : {0, 1}) {
    const ValueId x = site.node.input(1 - side);
    if (!never_enlarges(site.graph, site.node.input(side), x)) continue;
    const double bound = scalar_of(site.graph, site.node.input(side)).value_or(0);
    if (std::isnan(bound)) continue;
    return site.replace(Elementwise{Function::clamp, is_lower ? bound : -infinity, is_lower ? infinity : bound}, {x});
  }
  return false;
}

bool rewrite_inverse_root(const Site& site, ValueId divisor) {
  const Node* root = private_producer(site.graph, divisor);
  return applies(root, Function::sqrt) && site.replace(Elementwise{Function::rsqrt}, root->inputs, root);
}

}  // namespace

bool drop_identity(const Site& site) {
  if (const auto* op = site.node.op.as<Elementwise>()) return drop_idle_function(site, *op);
  return does_nothing(site) && site.bypass(site.node.input(0));
}

bool merge_casts(const Site& site) {
  if (!site.node.op.is<Cast>()) return false;
  const Node* earlier = site.graph.producer(site.node.input(0));
  if (earlier == nullptr || !earlier->op.is<Cast>()) return false;
  if (!holds_every_value(site.graph.dtype(earlier->output()), site.graph.dtype(earlier->input(0)))) return false;
  return site.replace(site.node.op, earlier->inputs);
}

bool choose_plainer_function(const Site& site) {
  const auto* op = site.node.op.as<Elementwise>();
  if (op == nullptr || !is_float(site.dtype())) return false;
  const Node& node = site.node;
  switch (op->function) {
    case Function::pow:
      return rewrite_power(site);
    case Function::max:
    case Function::min:
      return rewrite_bound(site, op->function == Function::max);
    case Function::reciprocal:
      return rewrite_inverse_root(site, node.input(0));
    case Function::div:
      return never_enlarges(site.graph, node.input(0), node.input(1)) && scalar_of(site.graph, node.input(0)) == 1 &&
             rewrite_inverse_root(site, node.input(1));
    default:
      return false;
  }
}

bool merge_clamps(const Site& site) {
  if (!applies(&site.node, Function::clamp) || !is_float(site.dtype())) return false;
  const Node* earlier = private_producer(site.graph, site.node.input(0));
  if (!applies(earlier, Function::clamp)) return false;
  const Elementwise& first = *earlier->op.as<Elementwise>();
  const Elementwise& second = *site.node.op.as<Elementwise>();
  if (!(first.alpha <= first.beta) || !(second.alpha <= second.beta)) return false;
  const auto bound = [&](double x) { return std::clamp(x, second.alpha, second.beta); };
  return site.replace(Elementwise{Function::clamp, bound(first.alpha), bound(first.beta)}, earlier->inputs, earlier);
}

}  // namespace ferrule
