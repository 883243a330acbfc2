#include "passes/batch.hpp"
#include "passes/passes.hpp"
#include "passes/rules.hpp"

namespace ferrule {

Graph specialise(const Graph& graph, std::span<const Fact> inputs, NewBatch batch) {
  Folder folder(Folder::Purpose::plan);
  Copier copier(graph, inputs, folder);
  if (batch == NewBatch::as_written || !copy_for_new_batch(graph, inputs, folder, copier)) {
    for (const NodeId id : graph.order()) copier.copy(graph[id]);
  }
  Graph result = copier.finish();
  rewrite_specialised(result, folder);
  pin_specialised(result);
  return result;
}

}  // namespace ferrule
