#include "plan/rolls.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/hash.hpp"
#include "graph/open_graph.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/match.hpp"

namespace ferrule {
namespace {

/// The inputs whose elements the node moves.
std::span<const ValueId> data_of(const Node& node) {
  return std::span(node.inputs.begin(), node.op.is<Concat>() ? node.inputs.size() : 1);
}

/// Whether the node only moves rows, each of which is the whole of the last axis.
bool moves_rows(const Graph& graph, const Node& node) {
  const auto* transpose = node.op.as<Transpose>();
  if (transpose == nullptr && !only_reshapes(node.op) && !node.op.is<Concat>() && !node.op.is<Slice>()) return false;
  const Shape& shape = graph.shape(node.output());
  const auto has_same_rows = [&](ValueId input) {
    return graph.shape(input).rank() > 0 && graph.shape(input)[-1] == shape[-1];
  };
  // The rows' numbers are a constant.
  if (is_open(graph, node.output()) || is_open(graph, node.input(0))) return false;
  if (shape.rank() == 0 || shape.count() == 0 || !std::ranges::all_of(data_of(node), has_same_rows)) return false;
  if (transpose != nullptr) return normalise_axis(transpose->order.back(), shape.rank()) == shape.rank() - 1;
  if (!node.op.is<Slice>()) return true;
  const std::optional<std::vector<Slice::Range>> ranges = ranges_of(graph, node);
  return ranges && ranges->back().step == 1;
}

/// Layouts are chosen later, but these operators keep the elements of a row together.
bool lies_in_rows(const Graph& graph, ValueId value) {
  if (graph.producer_as<Pad>(value) != nullptr) value = graph.producer(value)->input(0);
  const auto* norm = graph.producer_as<LayerNorm>(value);
  const int rank = graph.shape(value).rank();
  return norm != nullptr ? normalise_axis(norm->axis, rank) == rank - 1 : graph.producer_as<MatMul>(value) != nullptr;
}

/// Nodes that move the rows of one tensor, in the order they run. Only the last one's result is read elsewhere.
struct Moves {
  std::vector<const Node*> nodes;
  ValueId source = ValueId::none;
};

std::optional<Moves> moves_ending_at(const Graph& graph, const Node& last) {
  constexpr std::size_t most_nodes = 16;
  Moves moves{{&last}};
  // For each value, how many of its uses are not among the nodes so far.
  std::map<ValueId, std::int64_t> open;
  for (std::size_t i = 0; i < moves.nodes.size(); ++i) {
    for (const ValueId input : data_of(*moves.nodes[i])) {
      const Node* producer = graph.producer(input);
      std::int64_t& left = open.try_emplace(input, graph.use_count(input)).first->second;
      if (--left > 0 || producer == nullptr || moves.nodes.size() == most_nodes || !moves_rows(graph, *producer))
        continue;
      open.erase(input);
      moves.nodes.push_back(producer);
    }
  }
  if (open.size() != 1) return std::nullopt;
  moves.source = open.begin()->first;
  std::ranges::reverse(moves.nodes);
  return moves;
}

Shape without_rows(Shape shape) {
  shape[-1] = 1;
  return shape;
}

/// Which row of the source each row of the result is: the same nodes, run on the rows' numbers.
Constant row_numbers(const Graph& graph, const Moves& moves) {
  const TensorType type{DType::i64, without_rows(graph.shape(moves.source))};
  std::map<ValueId, Constant> numbers;
  numbers[moves.source] = Constant::deferred(type, hash_text(to_string(type), hash_text("row numbers")), [type] {
    const Tensor tensor(type);
    const std::span values = tensor.values<std::int64_t>();
    std::iota(values.begin(), values.end(), 0);
    return tensor;
  });
  Folder folder(Folder::Purpose::plan);
  for (const Node* node : moves.nodes) {
    std::vector<Constant> inputs;
    for (const ValueId input : node->inputs)
      inputs.push_back(numbers.contains(input) ? numbers[input] : graph.constant(input));
    numbers[node->output()] = only_reshapes(node->op)
                                  ? folder.reshape(inputs[0], without_rows(graph.shape(node->output())))
                                  : folder.apply(node->op, inputs);
  }
  const Constant& result = numbers[moves.nodes.back()->output()];
  return folder.reshape(result, {result.type().shape.count()});
}

void gather_at(Graph& graph, NodeId id) {
  // Below this the indices would be much of the traffic.
  constexpr std::int64_t shortest_row = 32;
  const Node& last = graph[id];
  if (!moves_rows(graph, last)) return;
  const Shape shape = graph.shape(last.output());
  const std::optional<Moves> moves = shape[-1] >= shortest_row ? moves_ending_at(graph, last) : std::nullopt;
  if (!moves || !lies_in_rows(graph, moves->source)) return;
  if (std::ranges::none_of(moves->nodes, [](const Node* node) { return node->op.is<Concat>(); })) return;

  Patch patch(graph, id);
  for (const Node* node : std::span(moves->nodes).first(moves->nodes.size() - 1)) patch.absorb(*node);
  const ValueId rows = add_reshape(patch, moves->source, {graph.shape(moves->source).count() / shape[-1], shape[-1]});
  patch.commit({add_reshape(patch, patch.add(Gather{}, {rows, patch.constant(row_numbers(graph, *moves))}), shape)});
}

}  // namespace

void gather_rolls(Graph& graph) {
  // The last node of a run comes first, and takes the others with it.
  const std::vector<NodeId> order = graph.order();
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (graph.is_alive(*id)) gather_at(graph, *id);
  }
}

}  // namespace ferrule
