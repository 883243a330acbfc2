// Grouped-query attention. Exporters repeat each head of the keys and values for the queries that share it, which
// would copy the whole cache on every token.
#include <array>

#include "base/arithmetic.hpp"
#include "graph/open_graph.hpp"
#include "ops/attention.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// The [B, G, 1, T, D] tensor whose heads `value` repeats, if it does.
ValueId unrepeated(const Graph& graph, ValueId value) {
  const Node* merge = graph.producer(value);
  const Node* expand = merge != nullptr && only_reshapes(merge->op) ? graph.producer(merge->input(0)) : nullptr;
  if (expand == nullptr || !expand->op.is<Expand>() || graph.shape(expand->output()).rank() != 5) return ValueId::none;
  const Shape heads = graph.extents(value);
  const Shape repeated = graph.extents(expand->output());
  const bool has_fixed_heads = is_known(repeated[1]) && is_known(repeated[2]) && repeated[2] > 1;
  const bool only_repeats = graph.extents(expand->input(0)) == Shape{heads[0], repeated[1], 1, heads[2], heads[3]} &&
                            repeated == Shape{heads[0], repeated[1], repeated[2], heads[2], heads[3]};
  return has_fixed_heads && only_repeats ? expand->input(0) : ValueId::none;
}

}  // namespace

/// One new token's queries that share a head become rows against it. Longer queries make each group a batch, whose
/// heads all view the same keys.
bool share_grouped_heads(const Site& site) {
  if (!site.node.op.is<Attention>() || site.shape().count() == 0) return false;
  Graph& graph = site.graph;
  const std::array shared = {unrepeated(graph, site.node.input(1)), unrepeated(graph, site.node.input(2))};
  if (shared[0] == ValueId::none || shared[1] == ValueId::none) return false;
  const Shape queries = graph.extents(site.node.input(0));
  const std::int64_t groups = graph.shape(shared[0])[1];
  if (graph.shape(shared[1])[1] != groups || graph.shape(shared[0]).count() == 0) return false;
  const bool as_rows = queries[2] == 1;
  ValueIds inputs = site.node.inputs;
  for (std::size_t mask = 3; mask < inputs.size(); ++mask) {
    const Shape extents = with_rank(graph.extents(inputs[mask]), 4);
    if (extents[1] != 1 || (!as_rows && extents[0] != 1)) return false;
  }

  Patch patch(graph, site.id);
  const std::int64_t sharing = site.shape()[1] / groups;
  inputs[0] = add_reshape(
      patch, inputs[0],
      as_rows ? Shape{queries[0], groups, sharing, queries[3]} : Shape{-1, sharing, queries[2], queries[3]});
  for (std::size_t i = 0; i < shared.size(); ++i) {
    const Shape own = graph.extents(shared[i]);
    ValueId& input = inputs[1 + i];
    input =
        add_reshape(patch, shared[i], as_rows ? Shape{own[0], groups, own[3], own[4]} : Shape{-1, 1, own[3], own[4]});
    if (!as_rows) input = patch.add(Expand{}, {input, patch.constant(integer_tensor({sharing, 1, 1}))});
  }
  return patch.commit({add_reshape(patch, patch.add(site.node.op, inputs), site.extents())});
}

}  // namespace ferrule
