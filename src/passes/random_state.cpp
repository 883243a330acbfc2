#include "passes/random_state.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "graph/patch.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"
#include "ops/random.hpp"
#include "ops/reshape.hpp"

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.

namespace ferrule {
namespace {

/// `operands` are the state and, inside a loop, the trips. `path` tells this graph from every other of the model.
void lead_to_draws(Graph& graph, const ValueIds& operands, std::uint64_t path);

Subgraph bound(const Graph& subgraph, const Types& captures, std::uint64_t path, bool is_loop_body) {
  Graph graph = subgraph;
  ValueIds operands;
  for (const TensorType& type : captures) operands.push_back(graph.add_input("random state or trips", type));
  if (is_loop_body) {
    ValueIds trips(operands.begin() + 1, operands.end());
    trips.push_back(graph.add(Unsqueeze{}, {graph.inputs()[0].value, graph.add_constant(integer_tensor({0}))}));
    operands = {operands[0], graph.add(Concat{0}, trips)};
  }
  lead_to_draws(graph, operands, path);
  graph.remove_dead_code();
  return std::make_shared<const Graph>(std::move(graph));
}

Op bound(const Op& op, const Types& captures, std::uint64_t path) {
  if (const auto* choice = op.as<If>()) {
    return If{bound(*choice->then_branch, captures, path, false), bound(*choice->else_branch, captures, path, false)};
  }
  if (const auto* loop = op.as<Loop>()) {
    Loop copy = *loop;
    copy.body = bound(*loop->body, captures, path, true);
    return copy;
  }
  Random random = *op.as<Random>();
  if (!random.has_own_seed) random.stream = static_cast<std::int64_t>(path);
  return random;
}

void lead_to_draws(Graph& graph, const ValueIds& operands, std::uint64_t path) {
  Types types;
  for (const ValueId operand : operands) types.push_back(graph.type(operand));
  for (const NodeId id : graph.order()) {
    if (!graph.is_alive(id) || !draws_random_numbers(graph[id].op)) continue;
    ValueIds inputs = graph[id].inputs;
    if (graph[id].op.is<Loop>() && inputs.size() < 2) inputs.resize(2, ValueId::none);
    inputs.insert(inputs.end(), operands.begin(), operands.end());
    Patch patch(graph, id);
    const NodeId node = patch.add_node(bound(graph[id].op, types, hash_combine(path, index_of(id))), inputs);
    patch.commit(graph[node].outputs);
  }
}

}  // namespace

void bind_random_state(Graph& graph) {
  if (!graph.inputs().empty() && graph.inputs().back().name == random_state_name) return;
  if (std::ranges::none_of(graph.order(), [&](NodeId id) { return draws_random_numbers(graph[id].op); })) return;
  lead_to_draws(graph, {graph.add_input(std::string(random_state_name), random_state_type())}, 0);
}

}  // namespace ferrule

// NOLINTEND(misc-no-recursion)
