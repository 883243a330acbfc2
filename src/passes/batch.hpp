#pragma once

#include "passes/copier.hpp"

namespace ferrule {

/// Copies every node of `graph`, keeping the rows of a batch apart. False, with nothing done, if no input has
/// another batch than it declares.
bool copy_for_new_batch(const Graph& graph, std::span<const Fact> inputs, Folder& folder, Copier& copier);

}  // namespace ferrule
