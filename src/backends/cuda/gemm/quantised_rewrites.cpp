// Rewrites for GEMMs of codes.
#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "graph/patch.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {

void keep_addends_exact(Graph& graph) {
  const auto sums_integers = [&](const Node& node) {
    return parts_of(node).head.is<QuantisedProduct>() && is_integer(graph.dtype(node.input(0)));
  };
  const auto quantises = [&](NodeId id) {
    return sums_integers(graph[id]) && is_code(graph.dtype(graph[id].output()));
  };
  for (const NodeId id : graph.order()) {
    if (!sums_integers(graph[id]) || graph.dtype(graph[id].output()) != DType::f32) continue;
    const std::vector<NodeId>& readers = graph[graph[id].output()].readers;
    if (!readers.empty() && std::ranges::all_of(readers, quantises)) graph.set_keep_fp32(id, true);
  }
}

bool quantise_in_stem(Graph& graph, NodeId id, const Properties& device) {
  Parts parts = parts_of(graph[id]);
  const auto* pooled = parts.head.as<PooledConv>();
  const auto* quantised = (pooled != nullptr ? pooled->conv : parts.head).as<QuantisedProduct>();
  if (quantised == nullptr || graph[id].outputs.size() != 1 || (pooled == nullptr && !conv_at(graph, &graph[id])))
    return false;
  const auto& [codes, shape] = graph.type(parts.inputs[0]);
  const Shape& weights = graph.shape(parts.inputs[1]);
  const Node* before = graph.producer(parts.inputs[0]);
  const auto* pointwise = before != nullptr ? before->op.as<Pointwise>() : nullptr;
  if (pointwise == nullptr || pointwise->program.empty() || graph.use_count(parts.inputs[0]) != 1 ||
      pointwise->program.instructions.back().operation.function != Function::quantize ||
      !suits_stem(weights, quantised->product.as<Conv>()->axes(shape, weights), codes, device))
    return false;
  const auto data = std::ranges::find_if(before->inputs, [&](ValueId input) { return !graph.constant(input); });
  if (data == before->inputs.end() || graph.shape(*data) != shape || size_of(graph.dtype(*data)) > 4) return false;

  parts.inputs.resize(1 + parameter_count(parts.head), ValueId::none);
  parts.inputs[0] = *data;
  for (const ValueId input : before->inputs) {
    if (input == *data) continue;
    const bool fits = is_scalar_constant(graph, input) || is_channel_constant(graph, input, shape[1]);
    if (!fits || !is_single(graph.dtype(input))) return false;
    parts.inputs.push_back(input);
  }
  parts.head =
      PreactivatedConv{led_by(pointwise->program, static_cast<int>(data - before->inputs.begin())), parts.head};
  Patch patch(graph, id);
  patch.absorb(*before);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

}  // namespace ferrule::cuda
