#include "net.hpp"

#include "base/text.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule::testing {
namespace {

std::vector<Tensor> random_inputs(const Graph& graph) {
  std::vector<Tensor> inputs;
  for (const Port& input : graph.inputs()) {
    const TensorType& type = graph.type(input.value);
    inputs.push_back(random_tensor(type, 1000 + inputs.size(), is_float(type.dtype) ? -4 : 0, 4));
  }
  return inputs;
}

}  // namespace

ValueId Net::input(const Shape& shape, DType dtype) {
  return graph.add_input(join("x", graph.inputs().size()), {dtype, shape});
}

ValueId Net::weights(const Shape& shape, double low, double high) {
  return graph.add_constant(random_tensor({DType::f32, shape}, ++seed_, low, high));
}

ValueId Net::number(double value) { return graph.add_constant(scalar_tensor(DType::f32, value)); }
ValueId Net::ints(const Integers& values) { return graph.add_constant(integer_tensor(values)); }

ValueId Net::operator()(const Op& op, const ValueIds& inputs) {
  return graph.add(op, inputs, {.names = {join("n", graph.node_capacity())}});
}

ValueId Net::operator()(Function function, const ValueIds& inputs) { return (*this)(Elementwise{function}, inputs); }
ValueId Net::operator()(Function function, ValueId x, double scalar) { return (*this)(function, {x, number(scalar)}); }
ValueId Net::reshape(ValueId x, const Integers& extents) { return (*this)(Reshape{}, {x, ints(extents)}); }
ValueId Net::transpose(ValueId x, const Integers& order) { return (*this)(Transpose{order}, {x}); }
ValueId Net::mean(ValueId x, const Integers& axes) { return (*this)(Reduce{Reduce::Mode::mean, axes}, {x}); }
void Net::output(ValueId value) { graph.add_output(join("y", graph.outputs().size()), value); }

std::string Net::simplified(ValueId result) {
  output(result);
  rewritten = graph;
  simplify(rewritten);
  return checked();
}

std::string Net::specialised(ValueId result) {
  simplified(result);
  rewritten = specialise(rewritten, facts_of(random_inputs(graph)));
  return checked();
}

std::string Net::checked() {
  rewritten.verify();
  const std::vector<Tensor> expected = evaluate_graph(graph, random_inputs(graph));
  const std::vector<Tensor> actual = evaluate_graph(rewritten, random_inputs(graph));
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_close(actual[i], expected[i])) << rewritten.describe();
  return operators_of(rewritten);
}

std::string operators_of(const Graph& graph) {
  std::string text;
  for (const NodeId id : graph.order()) {
    const auto* elementwise = graph[id].op.as<Elementwise>();
    text +=
        join(text.empty() ? "" : " ", elementwise != nullptr ? to_string(elementwise->function) : graph[id].op.name());
  }
  return text;
}

std::vector<Fact> facts_of(const std::vector<Tensor>& inputs) {
  std::vector<Fact> facts;
  facts.reserve(inputs.size());
  for (const Tensor& input : inputs) facts.push_back({.type = input.type()});
  return facts;
}

}  // namespace ferrule::testing
