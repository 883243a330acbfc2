#pragma once

#include "passes/copier.hpp"

namespace ferrule {

/// Copies every node of `graph`, keeping the rows of a batch apart. False if no input has another batch than it
/// declares; what it has copied by then is dead code.
bool copy_for_new_batch(const Graph& graph, std::span<const Fact> inputs, Folder& folder, Copier& copier);

/// Throws unless each row of these inputs, whose batch is not the declared one, gives what it would alone.
void check_rows_apart(const Graph& graph, const Types& inputs);

}  // namespace ferrule
