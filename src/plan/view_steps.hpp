// The views that nodes stand for, with symbols where their extents and starts vary.
#pragma once

#include "plan/draft.hpp"

namespace ferrule {

/// Where each of `parts` lies in the tensor that they make up along `axis`.
std::vector<ViewStep> part_steps(const Graph& graph, const ValueIds& parts, int axis);
/// Nothing unless the node is a Slice whose bounds follow from the sizes.
std::optional<ViewStep> slice_step(const Graph& graph, const Node& node);
/// A reshape of `value` to `cut`, which is its own shape with at most one axis cut in two.
ViewStep cut_step(const Graph& graph, ValueId value, const Shape& cut);

}  // namespace ferrule
