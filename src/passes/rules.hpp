// Every rewrite, by the file that holds it. A rule says whether it changed the graph.
#pragma once

#include "passes/match.hpp"

namespace ferrule {

// These rely on ranks, types and constants alone.

// identities.cpp
bool drop_identity(const Site& site);
bool merge_casts(const Site& site);
bool choose_plainer_function(const Site& site);
bool merge_clamps(const Site& site);
// weights.cpp
bool merge_constant_steps(const Site& site);
bool fold_into_weights(const Site& site);
bool fold_padding(const Site& site);
void merge_sibling_products(Graph& graph, Folder& folder);
// transposes.cpp
bool merge_transposes(const Site& site);
bool sink_transpose(const Site& site);
// activations.cpp
bool recognise_gated_activation(const Site& site);
bool recognise_plain_activation(const Site& site);
// norms.cpp
bool recognise_norm(const Site& site);
bool recognise_expanded_norm(const Site& site);
bool fold_into_norm(const Site& site);
// softmax.cpp
bool recognise_softmax(const Site& site);
bool fold_into_attention(const Site& site);
// quantised.cpp
/// Whether `node` is a Dequantize of weights, which must stay narrow and so is not folded.
bool holds_weights(const Graph& graph, const Node& node);
bool move_into_codes(const Site& site);
bool fold_into_scales(const Site& site);
bool simplify_codes(const Site& site);
// repeats.cpp
bool merge_repeated_nodes(Graph& graph);

// These rely on extents, so they are for a specialised graph only.

// extents.cpp
bool drop_idle_movement(const Site& site);
bool drop_idle_step(const Site& site);
bool merge_reshapes(const Site& site);
bool flatten_gather(const Site& site);
bool gather_to_slice(const Site& site);
bool pool_to_reduce(const Site& site);
bool add_spatial_axis(const Site& site);
bool keep_axes_of_groups(const Site& site);
bool multiply_by_reciprocal(const Site& site);
// attention.cpp
bool recognise_attention(const Site& site);
bool turn_attention(const Site& site);
// grouped_heads.cpp
bool share_grouped_heads(const Site& site);
// selections.cpp, which need the extents of the inputs alone
bool count_before_listing(const Site& site);
bool pad_suppression(const Site& site);

/// Applies the rules that need concrete extents along with all the others.
void rewrite_specialised(Graph& graph, Folder& folder);
/// `pin_for_fp16` without reading any weight, for what only specialising brings to light.
void pin_specialised(Graph& graph);

}  // namespace ferrule
