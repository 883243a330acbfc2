// From a graph to a blueprint, and from a blueprint to a device.
#pragma once

#include "engine/runtime.hpp"

namespace ferrule {

/// Prunes, checks and simplifies `graph`. The caller fills in what only the model knows.
Blueprint make_blueprint(Graph graph, const BuildOptions& options);
/// Applies the options, and tunes for their device.
std::shared_ptr<const Runtime> build_runtime(Blueprint blueprint, const BuildOptions& options);
std::shared_ptr<const Runtime> load_runtime(const Blueprint& blueprint, const LoadOptions& options);

}  // namespace ferrule
