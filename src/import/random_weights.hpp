// Stand-ins for weights that a file lacks, for timing.
#pragma once

#include <cstdint>

#include "graph/constant.hpp"

namespace ferrule {

/// Uniform within `spread` of `centre`. The same arguments always give the same values.
Constant random_constant(const TensorType& type, double centre, double spread, std::uint64_t seed);

/// Random weights of this spread keep the size of what passes through a sum of `fan_in` products.
double spread_for(std::int64_t fan_in);

}  // namespace ferrule
