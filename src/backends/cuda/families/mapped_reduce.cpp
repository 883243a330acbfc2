#include "backends/cuda/families/mapped_reduce.hpp"

#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "graph/define_op.hpp"
#include "ops/matmul.hpp"
#include "passes/match.hpp"
#include "plan/fusion.hpp"

namespace ferrule {

void MappedReduce::fields(Fields& field) const {
  std::string text = join(Op(reduce).describe(), " ", terms.describe());
  field("terms", text);
}

Types MappedReduce::infer(const Facts& in) const {
  const std::vector<const Fact*> whole{&in[0]};
  Types types = reduce.infer(Facts(whole));
  types[0].dtype = terms.instructions.back().dtype;
  return types;
}

void MappedReduce::evaluate(const Arguments& in, Results out) const {
  out[0] = Op(reduce).evaluate(std::array{terms.evaluate(in.all())}).front();
}

FERRULE_DEFINE_PLAN_OP(MappedReduce)

namespace cuda {
namespace {

bool absorb_at(Graph& graph, NodeId id) {
  Parts parts = parts_of(graph[id]);
  const auto* plain = parts.head.as<Reduce>();
  const Node* before = plain != nullptr ? private_producer(graph, parts.input(0)) : nullptr;
  if (before == nullptr || before->inputs.size() > 2) return false;
  if (!is_single_program(graph, *before) && !centred_codes(graph, parts.input(0))) return false;
  const Program& program = before->op.as<Pointwise>()->program;
  const auto is_whole = [&](ValueId input) { return graph.shape(input) == graph.shape(before->output()); };
  const auto first = std::ranges::find_if(before->inputs, is_whole) - before->inputs.begin();
  if (program.empty() || first == std::ssize(before->inputs) || (!plain->keep_axes && !parts.extras.empty()))
    return false;

  // With its axes kept, the result is laid out as the input is.
  Reduce reduce = *plain;
  reduce.keep_axes = true;
  parts.head = MappedReduce{reduce, led_by(program, static_cast<int>(first))};
  parts.inputs = before->inputs;
  std::swap(parts.inputs[0], parts.inputs[first]);
  const Shape shape = graph.extents(graph[id].output());
  Patch patch(graph, id);
  patch.absorb(*before);
  return patch.commit({add_reshape(patch, patch.add(parts.op(), parts.operands()), shape)});
}

/// A computed matrix times a vector would fill one line of each tile of a matrix product.
bool sum_products(Graph& graph, NodeId id) {
  Parts parts = parts_of(graph[id]);
  if (!parts.head.is<MatMul>() || parts.input(2) != ValueId::none || graph.constant(parts.input(0)) ||
      graph.constant(parts.input(1)) || parts.head_keeps_fp32 != graph[id].keep_fp32)
    return false;
  const Shape& result = graph.shape(graph[id].output());
  const int rank = result.rank();
  const std::size_t side = result[-1] == 1 ? 0 : 1;
  const ValueId matrix = parts.input(side);
  const ValueId vector = parts.input(1 - side);
  const auto& [dtype, shape] = graph.type(matrix);
  if ((side == 1 && result[-2] != 1) || dtype != DType::f32 || shape.count() == 0 || shape.rank() != rank ||
      rank >= Shape::max_rank || !std::equal(shape.begin(), shape.end() - 2, result.begin()))
    return false;
  const Program product{2, {{.operation = {Function::mul}, .operands = {0, 1}}}};
  Patch patch(graph, id);
  parts.head = MappedReduce{Reduce{.axes = {rank - 1 - static_cast<int>(side)}}, product};
  parts.inputs = {matrix, patch.add(matrix_transpose(graph.shape(vector).rank()), {vector})};
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

}  // namespace

void absorb_terms(Graph& graph) { apply_rules(graph, std::array{Rule(absorb_at), Rule(sum_products)}); }

}  // namespace cuda
}  // namespace ferrule
