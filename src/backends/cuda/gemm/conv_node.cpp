#include "backends/cuda/gemm/conv_node.hpp"

#include <algorithm>

#include "backends/cuda/gemm/operators.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {

bool ConvNode::is_pointwise() const {
  return std::ranges::all_of(
      axes, [](const WindowAxis& axis) { return axis.kernel == 1 && axis.pad_begin == 0 && axis.pad_end == 0; });
}

ValueIds ConvNode::operands() const {
  ValueIds all;
  for (std::size_t i = 0; i <= parameter_count(parts.head); ++i) all.push_back(parts.input(i));
  return all;
}

void ConvNode::set_conv(const Conv& other) {
  const auto* quantised = parts.head.as<QuantisedProduct>();
  parts.head = quantised != nullptr ? Op(QuantisedProduct{other, quantised->input_zero}) : Op(other);
  conv = other;
}

std::optional<ConvNode> conv_at(const Graph& graph, const Node* node, bool may_have_groups) {
  if (node == nullptr || node->keep_fp32) return std::nullopt;
  const auto* fused = node->op.as<Fused>();
  const Op& head = fused != nullptr ? fused->head : node->op;
  const auto* quantised = head.as<QuantisedProduct>();
  const auto* conv = (quantised != nullptr ? quantised->product : head).as<Conv>();
  if (conv == nullptr || (conv->groups != 1 && !may_have_groups)) return std::nullopt;
  Parts parts = parts_of(*node);
  const TensorType& data = graph.type(parts.inputs[0]);
  const DType result = graph.dtype(node->output());
  const DType real = quantised != nullptr ? DType::f32 : data.dtype;
  if (data.shape.rank() != 4 || (real != DType::f32 && real != DType::f16) || (result != real && !is_code(result)))
    return std::nullopt;
  if (parts.head_keeps_fp32 || parts.input(QuantisedProduct::dynamic_scale) != ValueId::none) return std::nullopt;
  if (!graph.constant(parts.input(1)) || (parts.input(2) != ValueId::none && !graph.constant(parts.input(2))))
    return std::nullopt;
  // The kernels count pixels in 31 bits, and the operators made here have no other kernel.
  const auto is_modest = [](const Shape& shape) {
    return shape.count() > 0 && shape.count() / shape[1] < 1 << 30 && shape.count() / shape[0] < 1 << 28;
  };
  const Shape& weights = graph.shape(parts.inputs[1]);
  if (!is_modest(data.shape) || !is_modest(graph.shape(node->output())) || weights.count() / weights[0] > 1 << 24)
    return std::nullopt;
  return ConvNode{node, std::move(parts), *conv, weights, conv->axes(data.shape, weights)};
}

bool is_scalar_constant(const Graph& graph, ValueId value) {
  return graph.constant(value) && graph.shape(value).count() == 1;
}

bool is_channel_constant(const Graph& graph, ValueId value, std::int64_t channels) {
  const Shape& shape = graph.shape(value);
  return graph.constant(value) && shape.rank() >= 3 && shape[-3] == channels && shape.count() == channels;
}

std::optional<Program> activation_of(const Graph& graph, const Parts& parts) {
  // Literals in the extras' order keep the number of every register.
  Program program;
  for (const ValueId extra : parts.extras) {
    if (!is_scalar_constant(graph, extra)) return std::nullopt;
    const double number = read_reals(graph.constant(extra).tensor())[0];
    program.instructions.push_back({.is_literal = true, .operation = {.alpha = number}, .dtype = graph.dtype(extra)});
  }
  const std::vector<Instruction>& own = parts.epilogue.instructions;
  program.instructions.insert(program.instructions.end(), own.begin(), own.end());
  return program;
}

std::optional<Program> without_leading_sum(Program program) {
  if (program.inputs < 2 || program.empty()) return std::nullopt;
  const Instruction sum = program.instructions.front();
  if (sum.is_literal || sum.operation.function != Function::add || sum.operands[0] + sum.operands[1] != 1)
    return std::nullopt;
  program.instructions.erase(program.instructions.begin());
  const int total = program.inputs--;
  for (Instruction& instruction : program.instructions) {
    for (int i = 0; !instruction.is_literal && i < arity(instruction.operation.function); ++i) {
      int& operand = instruction.operands[i];
      if (operand < 2) return std::nullopt;
      operand = operand == total ? 0 : operand < total ? operand - 1 : operand - 2;
    }
  }
  return program;
}

Reals weighted_rows(const Tensor& matrix, const Reals& factors) {
  const Tensor floats = matrix.as(DType::f32);
  const auto* element = static_cast<const float*>(floats.data());
  Reals sums(static_cast<std::size_t>(matrix.shape()[-1]));
  for (const double factor : factors) {
    for (double& sum : sums) sum += factor * *element++;
  }
  return sums;
}

bool replace_together(Graph& graph, const std::vector<const Node*>& nodes, Op op, ValueIds inputs) {
  Origin origin;
  for (const Node* node : nodes) origin.merge(node->origin);
  const NodeId merged = graph.add_node(std::move(op), std::move(inputs), std::move(origin));
  graph.set_position(merged, nodes.front()->position);
  const ValueIds& outputs = graph[merged].outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    graph.replace_uses(nodes[nodes.size() - outputs.size() + i]->output(), outputs[i]);
  for (const Node* node : nodes) graph.remove_if_unused(graph[node->output()].producer);
  return true;
}

}  // namespace ferrule::cuda
