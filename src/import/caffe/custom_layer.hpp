#pragma once

#include "import/caffe/layer.hpp"
#include "import/custom.hpp"

namespace ferrule::caffe {

/// The fields of the layer's `..._param` blocks become attributes, and its blobs follow the bottoms as inputs.
ValueIds lower_custom(Custom custom, Builder& b, WeightSource& source, const TextField& layer, ValueIds bottoms);

}  // namespace ferrule::caffe
