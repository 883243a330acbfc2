// Rewrites for GEMMs of codes.
#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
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

}  // namespace ferrule::cuda
