#include "graph/patch.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule {
namespace {

bool may_be_same(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype) return false;
  return !a.shape.has_rank() || !b.shape.has_rank() || std::ranges::equal(a.shape, b.shape, may_equal);
}

bool rewrite_once(Graph& graph, std::span<const Rule> rules) {
  bool changed = false;
  std::vector<NodeId> pending = graph.order();
  std::ranges::reverse(pending);
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    const std::size_t known = graph.node_capacity();
    if (!graph.is_alive(id) || std::ranges::none_of(rules, [&](const Rule& rule) { return rule(graph, id); })) continue;
    changed = true;
    for (std::size_t added = graph.node_capacity(); added > known; --added) {
      pending.push_back(static_cast<NodeId>(added - 1));
    }
  }
  return changed;
}

}  // namespace

Patch::Patch(Graph& graph, NodeId target) : graph_(graph), target_(target), keep_fp32_(graph[target].keep_fp32) {}

Patch::~Patch() {
  if (committed_) return;
  try {
    for (const NodeId node : added_) graph_.remove_if_unused(node);
  } catch (const std::bad_alloc&) {
    // What is left is dead code, which a later pass removes.
  }
}

void Patch::absorb(const Node& earlier) {
  absorbed_.merge(earlier.origin);
  keep_fp32_ = keep_fp32_ || earlier.keep_fp32;
}

NodeId Patch::add_node(Op op, ValueIds inputs) {
  Origin origin = absorbed_;
  origin.merge(graph_[target_].origin);
  const NodeId node = graph_.add_node(std::move(op), std::move(inputs), std::move(origin));
  graph_.set_position(node, graph_[target_].position);
  graph_.set_keep_fp32(node, keep_fp32_);
  added_.push_back(node);
  return node;
}

ValueId Patch::add(Op op, ValueIds inputs) { return graph_[add_node(std::move(op), std::move(inputs))].output(); }

bool Patch::commit(const ValueIds& replacements) {
  const ValueIds& outputs = graph_[target_].outputs;
  FERRULE_ASSERT(replacements.size() == outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    FERRULE_ASSERT(may_be_same(graph_.type(outputs[i]), graph_.type(replacements[i])));
    graph_.replace_uses(outputs[i], replacements[i], added_.empty() ? NodeId::none : added_.front());
  }
  committed_ = true;
  graph_.remove_if_unused(target_);
  for (const NodeId node : added_) graph_.remove_if_unused(node);
  return true;
}

bool apply_rules(Graph& graph, std::span<const Rule> rules) {
  // Each sweep follows the data forwards, so few are needed; the bound keeps the time linear.
  constexpr int most_sweeps = 8;
  int sweeps = 0;
  while (sweeps < most_sweeps && rewrite_once(graph, rules)) ++sweeps;
  if (sweeps > 0) graph.verify();
  return sweeps > 0;
}

}  // namespace ferrule
