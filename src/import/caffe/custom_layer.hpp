#pragma once

#include "import/caffe/layer.hpp"
#include "import/custom.hpp"

namespace ferrule::caffe {

/// The fields of the layer's `..._param` blocks become attributes, and its blobs follow the bottoms as inputs.
ValueIds lower_custom(Custom custom, Builder& b, WeightSource& source, const TextField& layer, ValueIds bottoms);

/// The operator that the caller chooses for this layer, which then takes no weights as inputs.
std::optional<Custom> replacement_for(const ImportOptions& options, WeightSource& source, const std::string& name,
                                      const TextField& layer);

}  // namespace ferrule::caffe
