// Turning a floating-point blueprint into an INT8 or FP8 one. docs/quantisation.md describes the method.
#pragma once

#include "engine/runtime.hpp"

namespace ferrule {

inline constexpr double usual_max_error = 0.1;

/// Opens a blueprint on the device that the engine is built for.
using OpenOnDevice = std::function<std::shared_ptr<const Runtime>(const Blueprint&)>;

/// Throws for quantisation options that cannot apply to `blueprint`, which still has its earlier precision.
void check_quantisation_options(const Blueprint& blueprint, const BuildOptions& options);

/// For the precisions int8 and fp8: inserts Quantize and Dequantize nodes, within the bound on the error, and fills in
/// the report. A graph that has such nodes already stays as it is.
void quantise(Blueprint& blueprint, const BuildOptions& options, const OpenOnDevice& open);

/// Whether the graph, or one inside it, makes codes as it runs or may round a product's input.
bool rounds_activations(const Graph& graph);

/// For each layer that `engine` has quantised, the error that it causes alone on `inputs`, the largest first.
/// `network` is the floating-point blueprint that it was made from.
std::vector<LayerHarm> rank_layers(Blueprint network, const Blueprint& engine, const Tensors& inputs);

}  // namespace ferrule
