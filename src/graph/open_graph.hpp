// What rules use so that their rewrites hold at every size that a graph serves. In a graph without Sizes these give
// plain constants and record nothing.
#pragma once

#include "graph/graph.hpp"
#include "graph/sizes.hpp"

namespace ferrule {

/// A short tensor that follows from the input sizes, such as a Reshape's target. Shape rules see its example as a
/// constant. Rewrites do not, so none can bake it in.
struct SizeValue {
  static constexpr std::string_view name = "SizeValue";
  Partial elements;
  Constant example;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A SizeValue, or a constant if no element is a symbol.
ValueId add_sizes(Graph& graph, const TensorType& type, Partial elements);
/// An int64 vector.
ValueId add_sizes(Graph& graph, const Partial& elements);
/// What a SizeValue or a constant holds in the example. It tests false for any other value.
const Constant& example_of(const Graph& graph, ValueId value);
/// `value` as a constant if it is a SizeValue, which is then guarded to stay as it is.
ValueId fix_value(Graph& graph, ValueId value);
void fix_extents(const Graph& graph, ValueId value);
inline bool is_open(const Graph& graph, ValueId value) { return has_symbols(graph.extents(value)); }

/// What `formula` gives for the shapes of `values`.
Partial derive(const Graph& graph, const ValueIds& values, std::function<Integers(std::span<const Shape>)> formula,
               Sizes::Kind kind = Sizes::Kind::extent);
/// Whether the shape of `value` passes `test`. If so, that becomes a guard.
bool guard(const Graph& graph, ValueId value, std::function<bool(const Shape&)> test);

/// `value` as a SizeValue, which the host computes for each size, if few nodes compute it from SizeValues and short
/// constants. Else it is `value` itself. Its shape must be closed.
ValueId compute_from_sizes(Graph& graph, ValueId value);

/// For Graph: the extents of a new node's outputs, which the example gives `types`.
std::vector<Shape> follow_extents(const Graph& graph, const Node& node, const Types& types);
/// For Graph: guards that a value and its replacement have one shape.
void keep_alike(const Graph& graph, ValueId a, ValueId b);

}  // namespace ferrule
