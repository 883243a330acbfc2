// The one place that knows of earlier engine formats.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

/// Brings a blueprint that was read from a file of format `version` up to the present one.
void migrate(Blueprint& blueprint, std::uint32_t version);

}  // namespace ferrule
