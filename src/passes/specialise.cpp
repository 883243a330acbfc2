#include <algorithm>

#include "base/arithmetic.hpp"
#include "graph/sizes.hpp"
#include "passes/batch.hpp"
#include "passes/passes.hpp"
#include "passes/rules.hpp"

namespace ferrule {

namespace {

Graph finish(Copier& copier, Folder& folder) {
  Graph result = copier.finish();
  rewrite_specialised(result, folder);
  pin_specialised(result);
  return result;
}

bool are_as_declared(const Graph& graph, std::span<const Fact> inputs) {
  return std::ranges::equal(graph.inputs(), inputs, [&](const Port& port, const Fact& input) {
    const Shape& declared = graph.shape(port.value);
    return !declared.has_rank() || std::ranges::equal(declared, input.type.shape, may_equal);
  });
}

}  // namespace

Graph specialise(const Graph& graph, std::span<const Fact> inputs, NewBatch batch) {
  Folder folder(Folder::Purpose::plan);
  Copier copier(graph, inputs, folder);
  if (batch == NewBatch::as_written || !copy_for_new_batch(graph, inputs, folder, copier)) {
    for (const NodeId id : graph.order()) copier.copy(graph[id]);
  }
  return finish(copier, folder);
}

Graph specialise_open(const Graph& graph, std::span<const Fact> inputs, NewBatch batch) {
  if (!are_as_declared(graph, inputs)) return specialise(graph, inputs, batch);
  Folder folder(Folder::Purpose::plan);
  Copier copier(graph, inputs, folder, std::make_shared<Sizes>());
  for (const NodeId id : graph.order()) copier.copy(graph[id]);
  return finish(copier, folder);
}

}  // namespace ferrule
