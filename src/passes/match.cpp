#include "passes/match.hpp"

#include <algorithm>
#include <cmath>

#include "graph/open_graph.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule {

bool Site::replace(Op op, ValueIds inputs, const Node* absorbed) const {
  Patch patch(graph, id);
  if (absorbed != nullptr) patch.absorb(*absorbed);
  return patch.commit({patch.add(std::move(op), std::move(inputs))});
}

bool applies(const Node* node, Function function) {
  const auto* op = node != nullptr ? node->op.as<Elementwise>() : nullptr;
  return op != nullptr && op->function == function;
}

const Node* producer_of(const Graph& graph, ValueId value, Function function) {
  const Node* node = graph.producer(value);
  return applies(node, function) ? node : nullptr;
}

const Node* private_producer(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  return node != nullptr && graph.use_count(value) == 1 ? node : nullptr;
}

std::optional<double> scalar_of(const Graph& graph, ValueId value) {
  const Constant& constant = graph.constant(value);
  if (!constant || constant.type().shape.count() != 1) return std::nullopt;
  double number = 0;
  convert_elements(constant.tensor().data(), constant.type().dtype, &number, DType::f64, 1);
  return number;
}

std::optional<double> uniform_value(const Constant& constant) {
  if (!constant || constant.type().shape.count() == 0 || constant.type().shape.count() > Folder::trifle)
    return std::nullopt;
  const Reals elements = read_reals(constant.tensor());
  return std::ranges::count(elements, elements[0]) == std::ssize(elements) ? std::optional(elements[0]) : std::nullopt;
}

std::optional<Integers> integers_of(const Graph& graph, ValueId value) {
  const Constant& constant = graph.constant(value);
  if (!constant || constant.type().shape.count() > 64 * Folder::trifle) return std::nullopt;
  return read_integers(constant.tensor());
}

std::optional<std::vector<Slice::Range>> ranges_of(const Graph& graph, const Node& slice) {
  std::array<Integers, 4> lists;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    if (slice.input(i + 1) == ValueId::none) continue;
    if (!graph.constant(slice.input(i + 1))) return std::nullopt;
    lists[i] = read_integers(graph.constant(slice.input(i + 1)).tensor());
  }
  return Slice::ranges(graph.shape(slice.input(0)), lists[0], lists[1], lists[2], lists[3]);
}

bool never_enlarges(const Graph& graph, ValueId other, ValueId value) {
  return graph.constant(other) && graph.shape(other).count() == 1 &&
         graph.shape(other).rank() <= graph.shape(value).rank();
}

std::optional<ConstantStep> constant_step(const Graph& graph, const Node* node) {
  const auto* op = node != nullptr ? node->op.as<Elementwise>() : nullptr;
  if (op == nullptr || op->function < Function::add || op->function > Function::div) return std::nullopt;
  if (!is_float(graph.dtype(node->output()))) return std::nullopt;
  if (graph.constant(node->input(1))) return ConstantStep{op->function, node->input(0), node->input(1)};
  const bool commutes = op->function == Function::add || op->function == Function::mul;
  if (commutes && graph.constant(node->input(0))) return ConstantStep{op->function, node->input(1), node->input(0)};
  return std::nullopt;
}

bool is_moderate_scale(double scale) { return std::abs(scale) >= 0x1p-14 && std::abs(scale) <= 0x1p14; }

bool is_power_of_two(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5;
}

Affine affine_of(const Graph& graph, ValueId value) {
  constexpr int longest = 4;
  Affine affine{value};
  for (int depth = 0; depth < longest; ++depth) {
    const std::optional<ConstantStep> step = constant_step(graph, private_producer(graph, affine.base));
    if (!step || !never_enlarges(graph, step->constant, step->operand)) break;
    const double number = scalar_of(graph, step->constant).value_or(0);
    if (step->scales()) {
      const double scale = step->function == Function::mul ? affine.scale * number : affine.scale / number;
      if (!is_moderate_scale(scale)) break;
      affine.scale = scale;
    } else {
      if (affine.shift != 0 || !std::isfinite(number)) break;
      affine.shift = affine.scale * (step->function == Function::add ? number : -number);
    }
    affine.base = step->operand;
  }
  return affine;
}

void absorb_between(Patch& patch, const Graph& graph, ValueId source, const Node& last) {
  constexpr std::size_t most_nodes = 24;
  std::vector<const Node*> nodes{&last};
  for (std::size_t i = 0; i < nodes.size() && nodes.size() < most_nodes; ++i) {
    for (const ValueId input : nodes[i]->inputs) {
      const Node* node = input == source ? nullptr : graph.producer(input);
      if (node != nullptr && std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
    }
  }
  std::ranges::sort(nodes, {}, &Node::position);
  for (const Node* node : nodes) patch.absorb(*node);
}

ValueId add_reshape(Patch& patch, ValueId value, const Shape& extents) {
  Graph& graph = patch.graph();
  if (extents.is_concrete()) fix_extents(graph, value);
  return patch.add(Reshape{.allow_zero = true}, {value, add_sizes(graph, sizes_of(extents))});
}

Shape with_rank(const Shape& shape, int rank) {
  Shape result = Shape::filled(rank - shape.rank(), 1);
  for (const std::int64_t extent : shape) result.push_back(extent);
  return result;
}

Transpose matrix_transpose(int rank) {
  Integers order(rank);
  for (int axis = 0; axis < rank; ++axis) order[axis] = axis;
  std::swap(order[rank - 1], order[rank - 2]);
  return Transpose{order};
}

Integers inverse_order(const Integers& order) {
  Integers inverse(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace ferrule
