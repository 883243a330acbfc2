// Joining requests along their first axis, and whether a model allows it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ferrule/engine.hpp"

namespace ferrule::serve {

/// The first extent, if all the tensors have the same one and it is not 0.
std::optional<std::int64_t> row_count(const Tensors& tensors);
/// Whether they have the same names and types, but for their first extents.
bool have_like_rows(const Tensors& a, const Tensors& b);

/// The requests are dense, and have like rows.
Tensors join_rows(const std::vector<Tensors>& requests);
/// Views of each request's rows. Empty unless every output has as many rows as the requests together.
std::vector<Tensors> split_rows(const Tensors& outputs, const std::vector<Tensors>& requests);

/// Throws, with the reason, unless the graph keeps the rows of a batch apart and a trial at `shapes` agrees.
void check_batching(const Engine& engine, const Shapes& shapes);

}  // namespace ferrule::serve
