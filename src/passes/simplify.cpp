// The order in which the rules are tried.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "ops/placeholder.hpp"
#include "passes/passes.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

using SiteRule = bool (*)(const Site&);

// A pattern is tried before the rules that would rearrange its last node.
constexpr std::array general_rules = {drop_identity,
                                      merge_casts,
                                      simplify_codes,
                                      move_into_codes,
                                      fold_into_scales,
                                      recognise_norm,
                                      recognise_expanded_norm,
                                      recognise_softmax,
                                      fold_into_attention,
                                      recognise_gated_activation,
                                      recognise_plain_activation,
                                      choose_plainer_function,
                                      merge_clamps,
                                      merge_transposes,
                                      sink_transpose,
                                      fold_into_weights,
                                      fold_into_norm,
                                      merge_constant_steps,
                                      fold_padding};

constexpr std::array extent_rules = {drop_idle_movement,  drop_idle_step, merge_reshapes,      flatten_gather,
                                     gather_to_slice,     pool_to_reduce, add_spatial_axis,    keep_axes_of_groups,
                                     recognise_attention, turn_attention, share_grouped_heads, multiply_by_reciprocal};

bool fold_constants(const Site& site) {
  const auto is_computed = [&](ValueId input) { return input != ValueId::none && !site.graph.constant(input); };
  if (std::ranges::any_of(site.node.inputs, is_computed) || site.node.op.is<Placeholder>()) return false;
  if (holds_weights(site.graph, site.node)) return false;
  std::vector<Constant> inputs;
  double lasting_bytes = 0;
  for (const ValueId input : site.node.inputs) {
    inputs.push_back(site.graph.constant(input));
    if (input == ValueId::none || site.graph.use_count(input) == 1) continue;
    lasting_bytes += static_cast<double>(site.graph.shape(input).count() * size_of(site.graph.dtype(input)));
  }
  const std::vector<Constant> results = at_place([&] { return site.node.place(); },
                                                 [&] { return site.folder.fold(site.node.op, inputs, lasting_bytes); });
  if (results.empty()) return false;
  Patch patch(site.graph, site.id);
  ValueIds values;
  for (const Constant& result : results) values.push_back(patch.constant(result));
  return patch.commit(values);
}

bool try_general_rules(const Site& site) {
  return std::ranges::any_of(general_rules, [&](SiteRule rule) { return rule(site); });
}

bool fold_or_rewrite(const Site& site) { return fold_constants(site) || try_general_rules(site); }

bool try_all_rules(const Site& site) {
  if (try_general_rules(site)) return true;
  const auto is_concrete = [&](ValueId value) {
    return value == ValueId::none || site.graph.shape(value).is_concrete();
  };
  if (!std::ranges::all_of(site.node.inputs, is_concrete)) return false;
  if (!std::ranges::all_of(site.node.outputs, is_concrete)) return count_before_listing(site) || pad_suppression(site);
  return std::ranges::any_of(extent_rules, [&](SiteRule rule) { return rule(site); });
}

bool sweep(Graph& graph, Folder& folder, SiteRule rule) {
  const Rule adapted = [&](Graph& current, NodeId id) { return rule({current, folder, id, current[id]}); };
  return apply_rules(graph, {&adapted, 1});
}

}  // namespace

void simplify(Graph& graph) {
  Folder folder(Folder::Purpose::engine);
  graph.remove_dead_code();
  // Patterns count a value's readers, so folding, which removes some, goes first.
  sweep(graph, folder, [](const Site& site) { return fold_constants(site) || drop_identity(site); });
  merge_repeated_nodes(graph);
  sweep(graph, folder, fold_or_rewrite);
  if (merge_repeated_nodes(graph)) sweep(graph, folder, fold_or_rewrite);
  merge_sibling_products(graph, folder);
  graph.remove_dead_code();
  graph.verify();
}

void rewrite_specialised(Graph& graph, Folder& folder) {
  graph.remove_dead_code();
  merge_repeated_nodes(graph);
  if (!sweep(graph, folder, try_all_rules)) return;
  merge_repeated_nodes(graph);
  graph.remove_dead_code();
}

}  // namespace ferrule
