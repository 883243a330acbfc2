// For programs that join their callers' inputs into one batch.
#pragma once

#include "ferrule/engine.hpp"

namespace ferrule {

/// Throws, naming the node, if one row of the inputs may affect the results of another, as it does through a mean over
/// the batch or dynamic quantisation. Branches, loops and custom operators count as doing so. `shapes` has a concrete
/// one for each input, whose first axis is the batch.
FERRULE_API void check_rows_independent(const Engine& engine, const Shapes& shapes);

}  // namespace ferrule
