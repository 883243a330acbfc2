// Nodes that known values turn into others: branches, loops, and reductions over computed axes.
#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "graph/open_graph.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/sequence.hpp"
#include "passes/copier.hpp"
#include "passes/match.hpp"

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.

namespace ferrule {
namespace {

/// A longer loop runs as the reference, since its plan would take long to make and much room to keep.
constexpr std::size_t most_inlined_values = 100'000;

}  // namespace

ValueIds Copier::resolve(const Node& node, const Op& op, const ValueIds& inputs) {
  if (const auto* choice = op.as<If>()) {
    const std::optional<double> condition = scalar_of(result_, inputs[0]);
    if (condition) return inline_graph(node, choice->branch(*condition != 0), {inputs.begin() + 1, inputs.end()});
  } else if (const auto* loop = op.as<Loop>()) {
    return unroll(node, *loop, inputs);
  } else if (const auto* reduce = op.as<ReduceOver>()) {
    const std::optional<Integers> axes = integers_of(result_, inputs.size() > 1 ? inputs[1] : ValueId::none);
    const Shape& shape = result_.shape(inputs[0]);
    if (axes && shape.has_rank()) return add(node, reduce->fixed(*axes, shape.rank()), {inputs[0]});
  } else if (const auto* expect = op.as<ExpectRank>()) {
    const Shape& shape = result_.shape(inputs[0]);
    if (shape.has_rank() && shape.rank() == expect->rank) return {inputs[0]};
  }
  return {};
}

ValueIds Copier::inline_graph(const Node& owner, const Graph& graph, const ValueIds& inputs) {
  FERRULE_ASSERT(inputs.size() == graph.inputs().size());
  inlined_ += graph.value_capacity();
  Scope scope(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.counterparts[index_of(graph.inputs()[i].value)] = inputs[i];
  const bool was_within_pinned = std::exchange(within_pinned_, within_pinned_ || owner.keep_fp32);
  at_place([&] { return owner.place(); },
           [&] {
             for (const NodeId id : graph.order()) {
               const Node& node = graph[id];
               define(scope, node, add(node, node.op, inputs_of(scope, node)));
             }
           });
  within_pinned_ = was_within_pinned;
  ValueIds outputs;
  for (const Port& output : graph.outputs()) outputs.push_back(counterpart(scope, output.value));
  return outputs;
}

ValueIds Copier::stack(const Node& node, ValueIds rows) {
  const ValueId front = constant(integer_tensor({0}));
  for (ValueId& row : rows) row = add(node, Unsqueeze{}, {row, front})[0];
  return add(node, Concat{0}, rows);
}

/// If the condition turns out to depend on data, the trips copied so far are left as dead code.
ValueIds Copier::unroll(const Node& node, const Loop& loop, const ValueIds& inputs) {
  if (inputs.size() < 2) return {};
  // Its trips are likely to follow the sizes, and each count would need a plan of its own.
  const auto is_size = [&](ValueId input) { return result_.producer_as<SizeValue>(input) != nullptr; };
  if (inputs[1] != ValueId::none && std::ranges::any_of(inputs, is_size)) return {};
  const std::optional<double> trips =
      inputs[0] == ValueId::none ? std::numeric_limits<double>::infinity() : scalar_of(result_, inputs[0]);
  const bool has_condition = inputs[1] != ValueId::none;
  std::optional<double> goes_on = has_condition ? scalar_of(result_, inputs[1]) : 1;
  if (!trips || (!has_condition && *trips * static_cast<double>(loop.body->value_capacity()) > most_inlined_values))
    return {};

  ValueIds state = inputs;
  state[1] = constant(scalar_tensor(DType::boolean, 1));
  std::vector<ValueIds> stacks(node.outputs.size() - loop.carried);
  for (std::int64_t trip = 0; static_cast<double>(trip) < *trips && goes_on != 0; ++trip) {
    if (!goes_on || inlined_ > most_inlined_values) return {};
    state[0] = constant(scalar_tensor(DType::i64, static_cast<double>(trip)));
    const ValueIds results = inline_graph(node, *loop.body, state);
    if (has_condition) goes_on = scalar_of(result_, fix_value(result_, results[0]));
    std::copy_n(results.begin() + 1, loop.carried, state.begin() + 2);
    for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[1 + loop.carried + i]);
  }
  ValueIds outputs(state.begin() + 2, state.begin() + 2 + loop.carried);
  for (const ValueIds& rows : stacks) {
    if (rows.empty()) return {};
    outputs.push_back(stack(node, rows)[0]);
  }
  return outputs;
}

}  // namespace ferrule

// NOLINTEND(misc-no-recursion)
