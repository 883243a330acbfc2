#include "passes/copier.hpp"
#include "passes/passes.hpp"
#include "passes/rules.hpp"

namespace ferrule {

Graph specialise(const Graph& graph, std::span<const Fact> inputs) {
  Folder folder(Folder::Purpose::plan);
  Copier copier(graph, inputs, folder);
  for (const NodeId id : graph.order()) copier.copy(graph[id]);
  Graph result = copier.finish();
  rewrite_specialised(result, folder);
  return result;
}

}  // namespace ferrule
