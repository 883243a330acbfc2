#include "base/fail.hpp"
#include "graph/graph.hpp"

namespace ferrule {

std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs) {
  return evaluate_graph(graph, inputs, graph.order());
}

std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs, std::span<const NodeId> order) {
  FERRULE_ASSERT(inputs.size() == graph.inputs().size());
  std::vector<Tensor> tensors(graph.value_capacity());
  std::vector<std::size_t> reads(graph.value_capacity());
  // The last reader takes the tensor, so that memory holds only what is live.
  const auto take = [&](ValueId value) {
    if (value == ValueId::none) return Tensor();
    if (graph.constant(value)) return graph.constant(value).tensor();
    Tensor& tensor = tensors[index_of(value)];
    return ++reads[index_of(value)] == graph.use_count(value) ? std::move(tensor) : tensor;
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) tensors[index_of(graph.inputs()[i].value)] = inputs[i];
  std::vector<Tensor> arguments;
  for (const NodeId id : order) {
    const Node& node = graph[id];
    for (const ValueId input : node.inputs) arguments.push_back(take(input));
    std::vector<Tensor> results = at_place([&] { return node.place(); }, [&] { return node.op.evaluate(arguments); });
    arguments.clear();
    FERRULE_ASSERT(results.size() == node.outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) tensors[index_of(node.outputs[i])] = std::move(results[i]);
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs().size());
  for (const Port& output : graph.outputs()) outputs.push_back(take(output.value));
  return outputs;
}

}  // namespace ferrule
