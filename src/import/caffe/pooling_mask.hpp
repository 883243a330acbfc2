#pragma once

#include "import/builder.hpp"
#include "ops/pool.hpp"

namespace ferrule::caffe {

/// For each of `maxima`, which `pool` made from `x`: the position y * W + x of its first occurrence, as a float.
ValueId pooling_mask(Builder& builder, const Pool& pool, ValueId x, ValueId maxima);

}  // namespace ferrule::caffe
