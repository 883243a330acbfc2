// What the rewrites for GEMMs look for in a graph.
#pragma once

#include "ops/convolution.hpp"
#include "plan/fusion.hpp"

namespace ferrule::cuda {

/// A two-dimensional convolution with constant weights, of FP32, FP16 or codes, and its epilogue.
struct ConvNode {
  const Node* node;
  Parts parts;
  Conv conv;
  Shape weights;
  std::vector<WindowAxis> axes;

  ValueId data() const { return parts.inputs[0]; }
  bool is_quantised() const { return !parts.head.is<Conv>(); }
  bool is_pointwise() const;
  bool has_stride(std::int64_t stride) const { return axes[0].stride == stride && axes[1].stride == stride; }
  /// Its data and then its parameters, as gemm/operators.hpp counts them.
  ValueIds operands() const;
  /// Puts another convolution in the head.
  void set_conv(const Conv& other);
};

std::optional<ConvNode> conv_at(const Graph& graph, const Node* node, bool may_have_groups = false);

bool is_scalar_constant(const Graph& graph, ValueId value);
/// Whether it has a value for each channel of an image that it broadcasts to.
bool is_channel_constant(const Graph& graph, ValueId value, std::int64_t channels);
/// The epilogue with its extras as literals, if they are all scalar constants.
std::optional<Program> activation_of(const Graph& graph, const Parts& parts);
/// `program` without its first instruction, which added its first extra to the result, and which alone read either.
std::optional<Program> without_leading_sum(Program program);

/// The sum of a dense matrix's rows, each times its factor.
Reals weighted_rows(const Tensor& matrix, const Reals& factors);

/// Replaces several nodes by the outputs of one. None of them may depend on another but through the first.
bool replace_together(Graph& graph, const std::vector<const Node*>& nodes, Op op, ValueIds inputs);

}  // namespace ferrule::cuda
