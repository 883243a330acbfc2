#include "ferrule/batching.hpp"

#include <algorithm>

#include "api/access.hpp"
#include "ops/control.hpp"
#include "ops/custom.hpp"
#include "passes/batch.hpp"

namespace ferrule {
namespace {

/// `graph` as if it declared these inputs. Nothing is folded, so its shape arithmetic follows another batch.
Graph redeclared(const Graph& graph, const Types& inputs) {
  Graph copy;
  std::map<ValueId, ValueId> copies = {{ValueId::none, ValueId::none}};
  const auto copy_of = [&](ValueId value) {
    if (!copies.contains(value)) copies[value] = copy.add_constant(graph.constant(value));
    return copies[value];
  };
  for (std::size_t i = 0; i < inputs.size(); ++i)
    copies[graph.inputs()[i].value] = copy.add_input(graph.inputs()[i].name, inputs[i]);
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    if (node.op.is<If>() || node.op.is<Loop>() || node.op.is<Custom>())
      throw Exception({ErrorCode::unsupported, "a node's work on the batch cannot be followed", {node.place()}});
    ValueIds operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), copy_of);
    const ValueIds results = copy[copy.add_node(node.op, operands, node.origin)].outputs;
    for (std::size_t i = 0; i < results.size(); ++i) copies[node.outputs[i]] = results[i];
  }
  for (const Port& output : graph.outputs()) copy.add_output(output.name, copy_of(output.value));
  return copy;
}

}  // namespace

// It asks the question that is asked of a model with a fixed batch when it is given another.
void check_rows_independent(const Engine& engine, const Shapes& shapes) {
  guarded([&] {
    const Blueprint& blueprint = Access::runtime(engine)->blueprint();
    Types few = blueprint.rules.resolve(shapes, blueprint.built_for);
    Types many = few;
    for (std::size_t i = 0; i < few.size(); ++i) {
      const Port& input = blueprint.graph.inputs()[i];
      const Shape& declared = blueprint.graph.shape(input.value);
      if (few[i].shape.rank() == 0 || few[i].shape[0] != few[0].shape[0] || few[i].shape.count() <= 0)
        fail(ErrorCode::unsupported, join("input ", quote(input.name), " is ", few[i], ", so it has no batch axis"));
      many[i].shape[0] = declared.rank() > 0 && declared[0] > 0 ? declared[0] : 2;
    }
    few = many;
    for (TensorType& type : many) {
      if (type.shape[0] != few[0].shape[0]) fail(ErrorCode::unsupported, "the inputs do not share a batch axis");
      type.shape[0] *= 7;
    }
    try {
      check_rows_apart(redeclared(blueprint.graph, few), many);
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::invalid_shape) throw;
      throw Exception({ErrorCode::unsupported, "a node may mix the rows of a batch", exception.error().places});
    }
  });
}

}  // namespace ferrule
