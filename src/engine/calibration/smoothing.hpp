// A few channels with large values leave the others few codes. As in SmoothQuant, dividing those channels and
// multiplying the weights that read them moves the difficulty into the weights, which have a scale for each output.
#pragma once

#include "engine/calibration/layers.hpp"

namespace ferrule {

/// Smooths the inputs of those `layers` whose predicted error that lowers enough, and simplifies the graph again. It
/// computes the same as before. False if nothing changed; otherwise the graph's ids are new.
bool smooth_outliers(Graph& graph, const Layers& layers, const Observations& observed);

}  // namespace ferrule
