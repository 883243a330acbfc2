#pragma once

#include "backends/cpu/simd/routines.hpp"

namespace ferrule::cpu {

/// Throws unless every index is within its axis. They come in tuples, with one for each of `extents`.
void check_indices(std::span<const Index> indices, std::span<const Index> extents);

}  // namespace ferrule::cpu
