// What rules use to look at a graph.
#pragma once

#include "graph/patch.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"
#include "passes/folder.hpp"

namespace ferrule {

/// The node that a rule is offered.
struct Site {
  Graph& graph;
  Folder& folder;
  NodeId id;
  const Node& node;

  const Shape& input_shape(std::size_t input = 0) const { return graph.shape(node.input(input)); }
  const Shape& shape() const { return graph.shape(node.output()); }
  Shape extents() const { return graph.extents(node.output()); }
  DType dtype() const { return graph.dtype(node.output()); }
  /// Puts an existing value in the place of the node's one output. Always true.
  bool bypass(ValueId value) const { return Patch(graph, id).commit({value}); }
  /// Puts one new node in its place, which also stands for `absorbed` if that is given. Always true.
  bool replace(Op op, ValueIds inputs, const Node* absorbed = nullptr) const;
};

/// Whether `node`, which may be null, is an Elementwise of `function`.
bool applies(const Node* node, Function function);
/// The producer of `value` if that is an Elementwise of `function`.
const Node* producer_of(const Graph& graph, ValueId value, Function function);
/// The producer of `value` if nothing else uses that.
const Node* private_producer(const Graph& graph, ValueId value);

/// The value of a constant with one element.
std::optional<double> scalar_of(const Graph& graph, ValueId value);
/// The value that every element of a short constant has.
std::optional<double> uniform_value(const Constant& constant);
/// The elements of a short constant.
std::optional<Integers> integers_of(const Graph& graph, ValueId value);
/// What a Slice takes along each axis, if its bounds are constants.
std::optional<std::vector<Slice::Range>> ranges_of(const Graph& graph, const Node& slice);
/// Whether broadcasting with `other` leaves the shape of `value` as it is, whatever its extents.
bool never_enlarges(const Graph& graph, ValueId other, ValueId value);

/// `operand` plus, minus, times or divided by `constant`, in floating point.
struct ConstantStep {
  Function function = Function::add;
  ValueId operand = ValueId::none;
  ValueId constant = ValueId::none;

  bool scales() const { return function == Function::mul || function == Function::div; }
};
std::optional<ConstantStep> constant_step(const Graph& graph, const Node* node);

/// A value as `scale * base + shift`.
struct Affine {
  ValueId base = ValueId::none;
  double scale = 1;
  double shift = 0;
};
/// Looks back through steps with scalars whose results nothing else uses: a moderate scale, and one shift, since a
/// second could cancel or swallow it.
Affine affine_of(const Graph& graph, ValueId value);

/// Whether it and its reciprocal are normal numbers even in FP16.
bool is_moderate_scale(double scale);
bool is_power_of_two(double number);

/// Makes the patch absorb the nodes between `source` and the patch's target, which is `last`.
void absorb_between(Patch& patch, const Graph& graph, ValueId source, const Node& last);
/// `value` under other extents: symbols as `Graph::extents` gives them, and perhaps one -1. With neither, the value's
/// own extents are guarded to stay as they are.
ValueId add_reshape(Patch& patch, ValueId value, const Shape& extents);
/// `shape` with axes of extent 1 put in front, up to `rank`.
Shape with_rank(const Shape& shape, int rank);
Integers inverse_order(const Integers& order);
/// Swaps the last two axes.
Transpose matrix_transpose(int rank);

}  // namespace ferrule
