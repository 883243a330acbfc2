#include "passes/last_digits.hpp"

#include <algorithm>
#include <array>

#include "ops/attention.hpp"
#include "ops/control.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/quantise.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "passes/match.hpp"

namespace ferrule {
namespace {

/// What a node does with a change in the last digit of an input.
enum class Effect : std::uint8_t { absorbs, sums, passes, magnifies };

bool magnifies(const Graph& graph, const Node& node, Function function, std::size_t input) {
  using enum Function;
  if (function == div) return input == 1;
  if (function == pow) {
    const double exponent = scalar_of(graph, node.input(1)).value_or(0);
    return exponent != 2 && exponent != 3;
  }
  constexpr std::array steep = {sign, reciprocal, sqrt,  rsqrt, log,  floor,      ceil,      round, tan, asin,
                                acos, acosh,      atanh, equal, less, less_equal, floor_div, mod,   fmod};
  return std::ranges::count(steep, function) > 0;
}

Effect effect_of(const Graph& graph, const Node& node, std::size_t input) {
  const Op& op = node.op;
  if (const auto* elementwise = op.as<Elementwise>()) {
    return magnifies(graph, node, elementwise->function, input) ? Effect::magnifies : Effect::passes;
  }
  if (op.is<Conv>() || op.is<ConvTranspose>() || op.is<MatMul>() || op.is<Attention>() || op.is<Softmax>() ||
      op.is<LayerNorm>() || op.is<LocalResponseNorm>() || op.is<Quantize>() || op.is<DynamicQuantize>() ||
      op.is<ShapeOf>()) {
    return Effect::absorbs;
  }
  const auto* reduce = op.as<Reduce>();
  const auto* pool = op.as<Pool>();
  if ((reduce != nullptr && reduce->mode != Reduce::Mode::max && reduce->mode != Reduce::Mode::min) ||
      (pool != nullptr && pool->mode != Pool::Mode::max) || op.is<ArgReduce>()) {
    return Effect::sums;
  }
  const bool is_opaque = op.is<If>() || op.is<Loop>() || op.is_shape_input(input);
  return is_opaque || !is_float(graph.dtype(node.output())) ? Effect::magnifies : Effect::passes;
}

/// If `is_exact`, the caller sees the last digits too, and so may a sum.
bool shows(const Graph& graph, ValueId value, bool is_exact) {
  // More than the longest run of residual or dense blocks. The bound keeps simplifying linear.
  constexpr std::size_t most_visits = 400;
  ValueIds reached{value};
  std::size_t visits = 0;
  for (std::size_t next = 0; next < reached.size(); ++next) {
    if (is_exact && graph.is_output(reached[next])) return true;
    const ValueInfo& info = graph[reached[next]];
    for (std::size_t i = 0; i < info.readers.size(); ++i) {
      const Node& reader = graph[info.readers[i]];
      const Effect effect = effect_of(graph, reader, info.input_indices[i]);
      if (effect == Effect::magnifies || ++visits > most_visits) return true;
      if (effect == Effect::absorbs || (effect == Effect::sums && !is_exact)) continue;
      for (const ValueId output : reader.outputs) {
        if (is_float(graph.dtype(output)) && std::ranges::find(reached, output) == reached.end())
          reached.push_back(output);
      }
    }
  }
  return false;
}

}  // namespace

bool feeds_decision(const Graph& graph, ValueId value) { return shows(graph, value, false); }
bool is_absorbed(const Graph& graph, ValueId value) { return !shows(graph, value, true); }

}  // namespace ferrule
