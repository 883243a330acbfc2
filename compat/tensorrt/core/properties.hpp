// The properties of each kind of layer and their defaults, for the lowering and for the getters of both languages.
#pragma once

#include "core/definition.hpp"

namespace ferrule::tensorrt {

/// As TensorRT's Python interface names them.
std::vector<std::string> properties_of(std::string_view kind);

/// What was set, or else TensorRT's default; empty if there is none. `input_rank` gives the rank of the layer's first
/// input, less its `batch_axes`, and is called only where the default depends on that.
std::vector<double> numbers_of(const DefinedLayer& layer, std::string_view key, int batch_axes,
                               const std::function<int()>& input_rank);

}  // namespace ferrule::tensorrt
