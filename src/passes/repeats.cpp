// Common subexpressions.
#include <algorithm>
#include <unordered_map>

#include "base/hash.hpp"
#include "ops/placeholder.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

std::uint64_t identity_of(const Graph& graph, ValueId value) {
  return graph.constant(value) ? graph.constant(value).id() : static_cast<std::uint64_t>(value);
}

bool is_repeat(const Graph& graph, const Node& a, const Node& b) {
  const auto identity = [&](ValueId value) { return identity_of(graph, value); };
  return std::ranges::equal(a.inputs, b.inputs, {}, identity, identity) && a.op.describe() == b.op.describe();
}

}  // namespace

bool merge_repeated_nodes(Graph& graph) {
  // Describing an operator is slow, so it is done only for nodes that agree in all else.
  std::unordered_map<std::uint64_t, NodeId> by_inputs;
  std::unordered_map<std::uint64_t, NodeId> by_attributes;
  bool changed = false;
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    if (!graph.is_alive(id) || node.op.is<Placeholder>()) continue;
    std::uint64_t key = hash_text(node.op.name());
    for (const ValueId input : node.inputs) key = hash_combine(key, identity_of(graph, input));
    NodeId first = by_inputs.try_emplace(key, id).first->second;
    if (first == id || !graph.is_alive(first)) continue;
    if (!is_repeat(graph, graph[first], node)) {
      first = by_attributes.try_emplace(hash_text(node.op.describe(), key), id).first->second;
      if (first == id || !graph.is_alive(first) || !is_repeat(graph, graph[first], node)) continue;
    }
    graph.set_keep_fp32(first, graph[first].keep_fp32 || node.keep_fp32);
    changed = Patch(graph, id).commit(graph[first].outputs);
  }
  return changed;
}

}  // namespace ferrule
