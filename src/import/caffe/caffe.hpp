// Caffe: a prototxt gives the layers, and a caffemodel their weights.
#pragma once

#include "import/format.hpp"

namespace ferrule::caffe {

/// Also accepts a caffemodel, a mean file and a solver, so that `import_model` can say what to name in their place.
bool recognise(std::string_view bytes);
Model import_model(const Source& source, const ImportOptions& options);

/// The content of a mean .binaryproto, as float32 [channels, height, width].
Tensor read_mean(std::string_view bytes);

/// The layer types that can be imported, sorted.
std::vector<std::string> layer_types();

}  // namespace ferrule::caffe
