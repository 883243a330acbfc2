#include "backends/cuda/families/mapped_reduce.hpp"

#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "graph/define_op.hpp"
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
  if (before == nullptr || before->inputs.size() > 2 || !is_single_program(graph, *before)) return false;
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

}  // namespace

void absorb_terms(Graph& graph) { apply_rules(graph, std::array{Rule(absorb_at)}); }

}  // namespace cuda
}  // namespace ferrule
