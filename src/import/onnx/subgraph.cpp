#include "import/onnx/subgraph.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/control.hpp"
#include "ops/placeholder.hpp"

namespace ferrule::onnx {

SubgraphBuilder::SubgraphBuilder(const Builder& outer, bool keeps_lists)
    : outer_(outer.graph()), keeps_lists_(keeps_lists) {
  builder_.set_origin(outer.origin());
}

ValueId SubgraphBuilder::add_input(const TensorType& type) {
  return model_.graph.add_input(join("input ", model_.graph.inputs().size()), type);
}

ValueId SubgraphBuilder::add_input_like(ValueId outer) {
  TensorType type = outer_.type(outer);
  const bool is_list = keeps_lists_ && is_integer(type.dtype) && type.shape.rank() == 1 && type.shape[0] > 0 &&
                       type.shape[0] <= std::int64_t{2} * Shape::max_rank;
  if (type.shape.has_rank() && !is_list) type.shape = Shape::filled(type.shape.rank(), unknown_extent);
  return add_input(type);
}

ValueIds SubgraphBuilder::capture(const ValueIds& outer) {
  ValueIds inner;
  for (const ValueId value : outer) {
    if (value == ValueId::none) {
      inner.push_back(value);
    } else if (outer_.constant(value)) {
      inner.push_back(model_.graph.add_constant(outer_.constant(value), outer_[value].name));
    } else {
      inner.push_back(add_input_like(value));
      passed_.push_back(value);
    }
  }
  return inner;
}

Subgraph SubgraphBuilder::finish(const ValueIds& outputs) {
  Graph& graph = model_.graph;
  for (const ValueId output : outputs) {
    if (output == ValueId::none)
      fail(ErrorCode::invalid_model, "an output of a subgraph is absent", "export the model again");
    graph.add_output(join("output ", graph.outputs().size()), output);
  }
  graph.remove_dead_code();
  for (const NodeId id : graph.order()) {
    const auto* placeholder = graph[id].op.as<Placeholder>();
    if (placeholder == nullptr) continue;
    Error error = placeholder->error;
    if (placeholder->reason == Placeholder::Reason::unknown_operator) {
      error.message = join("the operator ", quote(graph[id].origin.kind), " is not supported");
      error.places = {graph[id].place()};
      if (error.hint.empty()) error.hint = "export the model without it";
    }
    throw Exception(error);
  }
  return std::make_shared<Graph>(std::move(graph));
}

ValueIds repeat(Builder& node, ValueId trips, const ValueIds& carried, const ValueIds& captures,
                const TripBuilder& build) {
  SubgraphBuilder body(node);
  const ValueId trip = body.add_input({DType::i64, {}});
  ValueIds outputs{body.add_input({DType::boolean, {}})};
  ValueIds state;
  for (const ValueId value : carried) state.push_back(body.add_input_like(value));
  for (const ValueId value : build(body.builder(), trip, state, body.capture(captures))) outputs.push_back(value);
  ValueIds inputs{trips, ValueId::none};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  inputs.insert(inputs.end(), body.passed().begin(), body.passed().end());
  return node.add_all(Loop{body.finish(outputs), std::ssize(carried)}, inputs);
}

}  // namespace ferrule::onnx
