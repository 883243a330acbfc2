#include "backends/cuda/families/quantising_norm.hpp"

#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "graph/define_op.hpp"

namespace ferrule {

void QuantisingNorm::fields(Fields& field) {
  norm.fields(field);
  std::string program = quantise.describe();
  field("quantise", program);
}

Types QuantisingNorm::infer(const Facts& in) const {
  return {in[0].type, {quantise.instructions.back().dtype, in.shape(0)}};
}

void QuantisingNorm::evaluate(const Arguments& in, Results out) const {
  out[0] = Op(norm).evaluate(std::array{in[0], in[1], in[2]}).front();
  std::vector operands = {out[0]};
  for (std::size_t i = first_constant; i < in.size(); ++i) operands.push_back(in[i]);
  out[1] = quantise.evaluate(operands);
}

FERRULE_DEFINE_PLAN_OP(QuantisingNorm)

bool cuda::quantise_beside_norm(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* pointwise = node.op.as<Pointwise>();
  if (pointwise == nullptr || pointwise->program.empty() || !is_code(graph.dtype(node.output()))) return false;
  const ValueId reals = node.input(0);
  const auto* norm = graph.producer_as<LayerNorm>(reals);
  const auto is_constant = [&](ValueId input) { return static_cast<bool>(graph.constant(input)); };
  if (norm == nullptr || graph.producer(reals)->input(1) == ValueId::none || !is_single(graph.dtype(reals)) ||
      graph.shape(reals) != graph.shape(node.output()) || graph.shape(reals).rank() >= Shape::max_rank ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
    return false;

  const Node before = *graph.producer(reals);
  const ValueId codes = node.output();
  ValueIds inputs = {before.input(0), before.input(1), before.input(2)};
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end());
  const NodeId both = graph.add_node(QuantisingNorm{*norm, pointwise->program}, inputs, before.origin);
  graph.set_position(both, before.position);
  graph.set_keep_fp32(both, before.keep_fp32);
  const NodeId replaced = graph[reals].producer;
  graph.replace_uses(codes, graph[both].outputs[1]);
  graph.replace_uses(reals, graph[both].outputs[0]);
  graph.remove_if_unused(id);
  graph.remove_if_unused(replaced);
  return true;
}

}  // namespace ferrule
