#include "plan/concatenations.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "graph/patch.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"
#include "passes/match.hpp"

namespace ferrule {
namespace {

/// Whether `node` takes from `whole` a run along `axis` that begins at `start`, and all of the other axes.
bool slices_at(const Graph& graph, const Node* node, ValueId whole, int axis, std::int64_t start) {
  if (node == nullptr || !node->op.is<Slice>() || node->input(0) != whole) return false;
  const std::optional<std::vector<Slice::Range>> ranges = ranges_of(graph, *node);
  if (!ranges) return false;
  const Shape& shape = graph.shape(whole);
  for (int i = 0; i < shape.rank(); ++i) {
    const Slice::Range& range = (*ranges)[i];
    if (range.step != 1 || (i == axis ? range.start != start : range.count != shape[i])) return false;
  }
  return true;
}

/// How many of the first `parts` make up, in order, the tensor that they were cut from; 0 if they do not.
std::size_t count_pieces(const Graph& graph, std::span<const ValueId> parts, int axis) {
  const Node* first = graph.producer(parts[0]);
  if (first == nullptr || first->keep_fp32) return 0;
  if (const auto* split = first->op.as<Split>()) {
    const ValueIds& pieces = first->outputs;
    const bool has_all = pieces.size() <= parts.size() && std::equal(pieces.begin(), pieces.end(), parts.begin());
    return has_all && normalise_axis(split->axis, graph.shape(parts[0]).rank()) == axis ? pieces.size() : 0;
  }
  std::int64_t end = 0;
  for (std::size_t i = 0; i < parts.size() && slices_at(graph, graph.producer(parts[i]), first->input(0), axis, end);) {
    end += graph.shape(parts[i++])[axis];
    if (end == 0) break;
    if (end == graph.shape(first->input(0))[axis]) return i;
  }
  return 0;
}

/// Concat(left half of x, right half of x, y), as in YOLO's C2f block, reads x itself.
void rejoin_pieces(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* concat = node.op.as<Concat>();
  if (concat == nullptr) return;
  const int axis = normalise_axis(concat->axis, graph.shape(node.output()).rank());
  ValueIds joined;
  for (std::span<const ValueId> rest = node.inputs; !rest.empty();) {
    const std::size_t pieces = count_pieces(graph, rest, axis);
    joined.push_back(pieces > 1 ? graph.producer(rest[0])->input(0) : rest[0]);
    rest = rest.subspan(std::max<std::size_t>(pieces, 1));
  }
  if (joined.size() == node.inputs.size()) return;
  Patch patch(graph, id);
  patch.commit({patch.add(*concat, joined)});
}

/// Concat(a, b, c) reads an earlier Concat(a, b), so that a growing stack of features is written once, in place.
void extend_concat(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* concat = node.op.as<Concat>();
  if (concat == nullptr || node.inputs.size() < 3) return;
  for (const NodeId reader : graph[node.inputs[node.inputs.size() - 2]].readers) {
    const Node& other = graph[reader];
    const auto* shorter = other.op.as<Concat>();
    if (shorter == nullptr || shorter->axis != concat->axis || other.inputs.size() + 1 != node.inputs.size()) continue;
    if (!std::equal(other.inputs.begin(), other.inputs.end(), node.inputs.begin())) continue;
    Patch patch(graph, id);
    patch.commit({patch.add(*concat, {other.output(), node.inputs.back()})});
    return;
  }
}

}  // namespace

void spare_copies(Graph& graph) {
  for (const NodeId id : graph.order()) rejoin_pieces(graph, id);
  // The longest concatenation goes first, while the shorter ones still list their inputs.
  const std::vector<NodeId> order = graph.order();
  for (auto id = order.rbegin(); id != order.rend(); ++id) extend_concat(graph, *id);
}

}  // namespace ferrule
