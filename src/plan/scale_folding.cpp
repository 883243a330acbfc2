// Merges the scales round quantised layers. It is done here, and not by each back end, so that all of them round the
// same numbers and so give the same codes.
#include <algorithm>

#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "passes/codes.hpp"
#include "plan/quantised.hpp"
#include "plan/quantised_steps.hpp"

namespace ferrule {
namespace {

/// Merging such factors neither overflows nor loses digits.
bool is_moderate(double factor) { return factor > 1e-12 && factor < 1e12; }

/// Divides a value by a positive number at its sources, where that costs nothing.
class Division {
 public:
  Division(Patch& patch, double divisor) : graph_(patch.graph()), patch_(patch), divisor_(divisor) {}

  // NOLINTBEGIN(misc-no-recursion): `deepest` bounds it.
  bool is_free(ValueId value, int depth = 0) const {
    constexpr int deepest = 6;
    if (graph_.dtype(value) != DType::f32 || depth > deepest) return false;
    if (scalar_of(graph_, value)) return depth > 0;
    if (const std::optional<Encoding> encoding = encoding_of(graph_, dequantiser_of(graph_, value)))
      return is_moderate(encoding->scale / divisor_);
    const Node* node = private_producer(graph_, value);
    if (node == nullptr) return false;
    if (node->op.is<QuantisedProduct>()) return true;
    const std::vector<std::size_t> inputs = proportional_inputs(*node);
    return !inputs.empty() &&
           std::ranges::all_of(inputs, [&](std::size_t input) { return is_free(node->input(input), depth + 1); });
  }

  ValueId quotient(ValueId value) {
    if (const Constant& constant = graph_.constant(value)) {
      Reals numbers = read_reals(constant.tensor());
      for (double& number : numbers) number /= divisor_;
      return patch_.constant(real_tensor(constant.type(), numbers));
    }
    const Node node = *graph_.producer(value);
    Op op = node.op;
    ValueIds inputs = node.inputs;
    if (std::optional<Encoding> encoding = encoding_of(graph_, &node)) {
      encoding->scale = static_cast<float>(encoding->scale / divisor_);
      inputs = with_encoding(graph_, inputs[0], *encoding);
    }
    for (const std::size_t input : proportional_inputs(node)) inputs[input] = quotient(inputs[input]);
    if (applies(&node, Function::clamp)) {
      const auto bound = [&](double end) { return static_cast<float>(end / divisor_); };
      op = Elementwise{Function::clamp, bound(op.as<Elementwise>()->alpha), bound(op.as<Elementwise>()->beta)};
    }
    const NodeId id = graph_.add_node(std::move(op), std::move(inputs), node.origin);
    graph_.set_position(id, node.position);
    graph_.set_keep_fp32(id, node.keep_fp32);
    return graph_[id].output();
  }
  // NOLINTEND(misc-no-recursion)

 private:
  /// Dividing all of these, and a clamp's bounds, divides the node's result.
  std::vector<std::size_t> proportional_inputs(const Node& node) const {
    if (node.op.is<QuantisedProduct>()) {
      if (node.input(QuantisedProduct::bias) == ValueId::none) return {QuantisedProduct::scales};
      return {QuantisedProduct::bias, QuantisedProduct::scales};
    }
    if (applies(&node, Function::add) || applies(&node, Function::sub)) return {0, 1};
    if (applies(&node, Function::mul) && scalar_of(graph_, node.input(1))) return {1};
    if (applies(&node, Function::clamp) || applies(&node, Function::leaky_relu) || applies(&node, Function::prelu))
      return {0};
    return {};
  }

  Graph& graph_;
  Patch& patch_;
  double divisor_;
};

/// Sums of whole numbers are exact in any order, so an average takes its scale afterwards.
void average_codes(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* pool = node.op.as<Pool>();
  const auto* reduce = node.op.as<Reduce>();
  if (pool != nullptr ? pool->mode == Pool::Mode::max : reduce == nullptr || reduce->mode != Reduce::Mode::mean) return;
  const Node* source = dequantiser_of(graph, node.input(0));
  const std::optional<Encoding> encoding = encoding_of(graph, source);
  if (!encoding || !is_integer(encoding->dtype) || graph.dtype(node.output()) != DType::f32) return;
  Patch patch(graph, id);
  const ValueId whole =
      patch.add(source->op, with_encoding(graph, source->input(0), {encoding->dtype, 1, encoding->zero}));
  const ValueId average = patch.add(node.op, {whole});
  patch.commit(
      {patch.add(Elementwise{Function::mul}, {average, patch.constant(scalar_tensor(DType::f32, encoding->scale))})});
}

void divide_at_sources(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const std::optional<Encoding> encoding = quantises_to(graph, node);
  if (!encoding || encoding->scale == 1 || !is_moderate(encoding->scale)) return;
  Patch patch(graph, id);
  Division division(patch, encoding->scale);
  if (!division.is_free(node.input(0))) return;
  const ValueId divided = division.quotient(node.input(0));
  patch.commit({patch.add(node.op, with_encoding(graph, divided, {encoding->dtype, 1, encoding->zero}))});
}

}  // namespace

std::vector<bool> follow_products(const Graph& graph) {
  std::vector<bool> follows(graph.node_capacity());
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    follows[index_of(id)] =
        is_product(node.op) || node.op.is<QuantisedProduct>() || std::ranges::any_of(node.inputs, [&](ValueId input) {
          return graph.producer(input) != nullptr && follows[index_of(graph[input].producer)];
        });
  }
  return follows;
}

void fold_scales(Graph& graph) {
  const std::vector<bool> follows_product = follow_products(graph);
  for (const NodeId id : graph.order()) {
    if (!graph.is_alive(id) || !follows_product[index_of(id)]) continue;
    graph[id].op.is<Quantize>() ? divide_at_sources(graph, id) : average_codes(graph, id);
  }
}

}  // namespace ferrule
