// From the Quantize and Dequantize nodes of a specialised graph to what a back end has kernels for.
#pragma once

#include "plan/backend.hpp"

namespace ferrule {

/// Folds them into the products between them, and leaves the rest as programs. None remains.
void fold_quantisation(Graph& graph, const Backend& backend);

// These are its parts, in order.

/// Gives codes the signedness that suits the back end, and has whatever only moves elements move codes.
void spread_codes(Graph& graph, const Backend& backend);
/// Makes the QuantisedProduct and WeightOnlyMatMul nodes that the back end takes.
void form_quantised_products(Graph& graph, const Backend& backend);
/// Moves each Quantize's scale into those of the products and Dequantize nodes that it reads, where only sums and ReLUs
/// lie between them. Before the first product the model's own arithmetic stays, since pixels often lie at ties.
void fold_scales(Graph& graph);

/// For each node, whether it is a product or comes after one.
std::vector<bool> follow_products(const Graph& graph);

}  // namespace ferrule
