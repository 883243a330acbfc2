// Activations that exporters write out as arithmetic. They are matched by what they compute, so the order of the
// factors and the way a polynomial is bracketed do not matter.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/last_digits.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

/// Whether `number` is `exact` as a file of that type would spell it.
bool is_near(double number, double exact, DType dtype) {
  const double tolerance = size_of(dtype) == 2 ? 4e-3 : dtype == DType::f32 ? 2e-5 : 1e-12;
  return std::abs(number - exact) <= tolerance * std::abs(exact);
}

std::optional<Cubic> product_of(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (i + j < product.size()) {
        product[i + j] += a[i] * b[j];
      } else if (a[i] * b[j] != 0) {
        return std::nullopt;
      }
    }
  }
  return product;
}

std::optional<Cubic> combine(Function function, Cubic a, const Cubic& b) {
  const bool by_number = b == Cubic{b[0]};
  if (function == Function::mul) return product_of(a, b);
  if (function == Function::div && by_number) return product_of(a, {1 / b[0]});
  if (function == Function::pow && b == Cubic{3} && a == Cubic{0, a[1]}) return Cubic{0, 0, 0, a[1] * a[1] * a[1]};
  if (function != Function::add && function != Function::sub) return std::nullopt;
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += function == Function::add ? b[i] : -b[i];
  return a;
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
std::optional<Cubic> cubic_of(const Graph& graph, ValueId value, ValueId x, int depth = 6) {
  if (value == x) return Cubic{0, 1};
  if (never_enlarges(graph, value, x)) return Cubic{scalar_of(graph, value).value_or(0)};
  const auto* op = graph.producer_as<Elementwise>(value);
  if (op == nullptr || arity(op->function) != 2 || depth == 0) return std::nullopt;
  const std::optional<Cubic> a = cubic_of(graph, graph.producer(value)->input(0), x, depth - 1);
  const std::optional<Cubic> b = a ? cubic_of(graph, graph.producer(value)->input(1), x, depth - 1) : std::nullopt;
  return a && b ? combine(op->function, *a, *b) : std::nullopt;
}

bool is_cubic(const Graph& graph, ValueId value, ValueId x, const Cubic& wanted) {
  const std::optional<Cubic> found = cubic_of(graph, value, x);
  for (std::size_t i = 0; found && i < wanted.size(); ++i) {
    if (!is_near((*found)[i], wanted[i], graph.dtype(x))) return false;
  }
  return found.has_value();
}

/// `factor` times a function of one operand.
struct Scaled {
  Elementwise op;
  double factor = 1;
};

/// x times `core`, which is a clamp or a hard sigmoid of a line in x.
std::optional<Scaled> hard_gate(const Graph& graph, const Node& core, ValueId x) {
  const Elementwise& op = *core.op.as<Elementwise>();
  const std::optional<Cubic> line = cubic_of(graph, core.input(0), x);
  if (!line || *line != Cubic{(*line)[0], (*line)[1]}) return std::nullopt;
  const double shift = (*line)[0];
  const double slope = (*line)[1];
  if (op.function == Function::hard_sigmoid)
    return Scaled{{Function::hard_swish, op.alpha * slope, op.alpha * shift + op.beta}};
  if (op.alpha != 0 || op.beta <= 0 || !std::isfinite(op.beta)) return std::nullopt;
  return Scaled{{Function::hard_swish, slope / op.beta, shift / op.beta}, op.beta};
}

/// x times (1 + `core`).
std::optional<Scaled> gaussian_gate(const Graph& graph, const Node& core, ValueId x) {
  if (applies(&core, Function::erf) && is_cubic(graph, core.input(0), x, {0, 1 / std::numbers::sqrt2})) {
    return Scaled{{Function::gelu}, 2};
  }
  const double slope = std::sqrt(2 / std::numbers::pi);
  if (applies(&core, Function::tanh) && is_cubic(graph, core.input(0), x, {0, slope, 0, slope * 0.044715})) {
    return Scaled{{Function::gelu_tanh}, 2};
  }
  return std::nullopt;
}

/// x times `gate`, up to the gate's own scale.
std::optional<Scaled> gated(const Graph& graph, ValueId x, const Affine& gate) {
  const Node* core = private_producer(graph, gate.base);
  if (core == nullptr) return std::nullopt;
  if (gate.shift == gate.scale) return gaussian_gate(graph, *core, x);
  if (gate.shift != 0) return std::nullopt;
  if (applies(core, Function::sigmoid) && core->input(0) == x) return Scaled{{Function::silu}};
  if (applies(core, Function::clamp) || applies(core, Function::hard_sigmoid)) return hard_gate(graph, *core, x);
  const Node* inner = applies(core, Function::tanh) ? producer_of(graph, core->input(0), Function::softplus) : nullptr;
  if (inner != nullptr && inner->input(0) == x) return Scaled{{Function::mish}};
  return std::nullopt;
}

/// A hard gate's line is bracketed anew, so it must not be the small difference of large numbers, nor be relied on
/// to meet its bounds exactly.
bool keeps_values(const Site& site, const Scaled& scaled) {
  constexpr double largest_shift = 4;
  const Elementwise& op = scaled.op;
  if (!is_moderate_scale(scaled.factor)) return false;
  if (op.function != Function::hard_sigmoid && op.function != Function::hard_swish) return true;
  return is_moderate_scale(op.alpha) && std::abs(op.beta) <= largest_shift &&
         !feeds_decision(site.graph, site.node.output());
}

bool replace_by(const Site& site, ValueId x, const Scaled& scaled) {
  if (!keeps_values(site, scaled)) return false;
  Patch patch(site.graph, site.id);
  absorb_between(patch, site.graph, x, site.node);
  const ValueId result = patch.add(scaled.op, {x});
  if (std::abs(scaled.factor - 1) < (size_of(site.dtype()) == 2 ? 1e-3 : 1e-7)) return patch.commit({result});
  const ValueId factor = patch.constant(scalar_tensor(site.dtype(), scaled.factor));
  return patch.commit({patch.add(Elementwise{Function::mul}, {result, factor})});
}

/// clamp(a * x + b, 0, top) / top, where `clamp` is the site's node or what that scales by `factor`.
bool recognise_hard_sigmoid(const Site& site, const Node& clamp, double factor) {
  const Elementwise& op = *clamp.op.as<Elementwise>();
  if (op.alpha != 0 || op.beta <= 0 || !is_near(op.beta * factor, 1, site.dtype())) return false;
  const Affine line = affine_of(site.graph, clamp.input(0));
  // The standard ones reach 0 and 1 exactly, and a caller may test for that.
  const bool is_standard = line.shift / op.beta == 0.5 && line.scale == 1 && op.beta == 6;
  if (line.shift == 0 || (!is_standard && !is_absorbed(site.graph, site.node.output()))) return false;
  return replace_by(site, line.base,
                    {{Function::hard_sigmoid, line.scale / op.beta, line.shift / op.beta}, op.beta * factor});
}

bool recognise_leaky_relu(const Site& site) {
  for (const std::size_t side : {0, 1}) {
    const Affine line = affine_of(site.graph, site.node.input(side));
    const bool is_one_product = applies(site.graph.producer(site.node.input(side)), Function::mul) &&
                                std::ranges::count(site.graph.producer(site.node.input(side))->inputs, line.base) > 0;
    if (is_one_product && line.base == site.node.input(1 - side) && line.scale > 0 && line.scale < 1) {
      return replace_by(site, line.base, {{Function::leaky_relu, line.scale}});
    }
  }
  return false;
}

bool recognise_softplus(const Site& site) {
  const Affine sum = affine_of(site.graph, site.node.input(0));
  const Node* power = private_producer(site.graph, sum.base);
  if (!applies(power, Function::exp) || sum.scale != 1 || sum.shift != 1) return false;
  return replace_by(site, power->input(0), {{Function::softplus}});
}

}  // namespace

bool recognise_gated_activation(const Site& site) {
  if (!applies(&site.node, Function::mul) || !is_float(site.dtype())) return false;
  for (const std::size_t side : {0, 1}) {
    const Affine x = affine_of(site.graph, site.node.input(side));
    if (x.shift != 0 || site.graph[x.base].readers.size() < 2) continue;
    const Affine gate = affine_of(site.graph, site.node.input(1 - side));
    if (std::optional<Scaled> found = gated(site.graph, x.base, gate)) {
      found->factor *= x.scale * gate.scale;
      return replace_by(site, x.base, *found);
    }
  }
  return false;
}

bool recognise_plain_activation(const Site& site) {
  const Node& node = site.node;
  if (!node.op.is<Elementwise>() || !is_float(site.dtype())) return false;
  if (applies(&node, Function::max)) return recognise_leaky_relu(site);
  if (applies(&node, Function::log)) return recognise_softplus(site);
  if (applies(&node, Function::clamp)) return recognise_hard_sigmoid(site, node, 1);
  const std::optional<ConstantStep> step = constant_step(site.graph, &node);
  if (!step || !step->scales() || !never_enlarges(site.graph, step->constant, step->operand)) return false;
  const Node* clamp = private_producer(site.graph, step->operand);
  if (!applies(clamp, Function::clamp)) return false;
  const double number = scalar_of(site.graph, step->constant).value_or(0);
  return recognise_hard_sigmoid(site, *clamp, step->function == Function::mul ? number : 1 / number);
}

}  // namespace ferrule
