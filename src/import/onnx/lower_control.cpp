// If, Loop and Scan.
#include <algorithm>

#include "ferrule/error.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/scope.hpp"
#include "import/onnx/subgraph.hpp"
#include "ops/control.hpp"

namespace ferrule::onnx {
namespace {

ValueIds part(const ValueIds& values, std::size_t first, std::size_t last) {
  return {values.begin() + static_cast<std::ptrdiff_t>(first), values.begin() + static_cast<std::ptrdiff_t>(last)};
}

ValueIds joined(ValueIds first, const ValueIds& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Lowers one of the node's subgraphs into `target`'s graph, where `captures` stand for the node's.
ValueIds run_subgraph(Layer& node, const GraphProto& graph, const Builder& target, const ValueIds& inputs,
                      const ValueIds& captures) {
  Scope scope = node.scope().nested(target.model());
  for (std::size_t i = 0; i < captures.size(); ++i) {
    scope.define(node.proto().captures[i], captures[i]);
    if (captures[i] == ValueId::none || !node.type_of(node.captures()[i]).is_narrow()) continue;
    scope.narrow_types()[captures[i]] = &node.type_of(node.captures()[i]);
  }
  // Early versions of the format list the initialisers after the true inputs.
  require(graph.inputs.size() >= inputs.size() && graph.inputs.size() <= inputs.size() + graph.initialisers.size(),
          "its subgraph must take as many inputs as the node gives it");
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.define(graph.inputs[i].name, inputs[i]);
  return scope.run(graph);
}

std::optional<bool> truth_of(const Tensor& tensor) {
  if (tensor.count() != 1) return std::nullopt;
  return read_reals(tensor)[0] != 0;
}

/// Where the branches' ranks differ, as when PyTorch squeezes an axis only if it is 1, the declared shapes decide.
void presume_ranks(Layer& node, const If& op, const ValueIds& inputs, ValueIds& results) {
  const Graph& graph = node.graph();
  if (std::ranges::all_of(results, [&](ValueId result) { return graph.shape(result).has_rank(); })) return;
  const Tensor condition = node.presumed(inputs[0]);
  if (!condition) return;
  const Fact known{.type = condition.type(), .constant = Constant(condition)};
  std::vector<const Fact*> facts{&known};
  for (std::size_t i = 1; i < inputs.size(); ++i) facts.push_back(&graph[inputs[i]]);
  const Types types = op.infer(Facts(facts));
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (graph.shape(results[i]).has_rank() || !types[i].shape.has_rank()) continue;
    results[i] = node.add(ExpectRank{types[i].shape.rank()}, {results[i]});
  }
}

ValueIds choose(Layer& node) {
  const std::array protos{&node.get_graph("else_branch"), &node.get_graph("then_branch")};
  if (const std::optional<bool> taken = truth_of(node.known(node.input(0)))) {
    return run_subgraph(node, *protos.at(*taken ? 1 : 0), node, {}, node.captures());
  }
  ValueIds inputs;
  const auto build = [&](const GraphProto& proto, bool keeps_lists) {
    SubgraphBuilder branch(node, keeps_lists);
    const ValueIds captures = branch.capture(node.captures());
    inputs = joined({node.input(0)}, branch.passed());
    return branch.finish(run_subgraph(node, proto, branch.builder(), {}, captures));
  };
  const auto branch = [&](const GraphProto& proto) {
    try {
      return build(proto, true);
    } catch (const Exception& exception) {
      // The condition may be there to keep a list of this length from this branch.
      if (exception.error().code != ErrorCode::invalid_shape) throw;
      return build(proto, false);
    }
  };
  const If op{branch(*protos[1]), branch(*protos[0])};
  ValueIds results = node.add_all(op, inputs);
  presume_ranks(node, op, inputs, results);
  return results;
}

/// The body, for carried values that keep their ranks except where `varies` is set. Sets it for those that do not.
std::pair<Subgraph, ValueIds> loop_body(Layer& node, const GraphProto& proto, std::vector<bool>& varies) {
  SubgraphBuilder body(node);
  ValueIds inputs{body.add_input({DType::i64, {}}), body.add_input({DType::boolean, {}})};
  for (std::size_t i = 0; i < 2; ++i) {
    if (proto.inputs[i].shape && proto.inputs[i].shape->size() == 1)
      inputs[i] = body.builder().unsqueeze(inputs[i], {0});
  }
  for (std::size_t i = 0; i < varies.size(); ++i) {
    const ValueId initial = node.input(2 + i);
    inputs.push_back(varies[i] ? body.add_input({node.dtype(initial), Shape::unranked()})
                               : body.add_input_like(initial));
  }
  const Subgraph graph = body.finish(run_subgraph(node, proto, body.builder(), inputs, body.capture(node.captures())));
  for (std::size_t i = 0; i < varies.size(); ++i) {
    const Shape& next = graph->shape(graph->outputs()[1 + i].value);
    if (next.has_rank() && next.rank() != graph->shape(inputs[2 + i]).rank()) varies[i] = true;
  }
  return {graph, body.passed()};
}

ValueIds loop(Layer& node) {
  const GraphProto& proto = node.get_graph("body");
  const ValueIds carried = part(node.inputs(), std::min<std::size_t>(2, node.inputs().size()), node.inputs().size());
  require(proto.inputs.size() >= 2 && proto.outputs.size() > carried.size(),
          "its body must take the trip's number and the condition, and give the condition and each carried value");
  std::vector<bool> varies(carried.size());
  auto [body, passed] = loop_body(node, proto, varies);
  if (std::ranges::find(varies, true) != varies.end()) body = loop_body(node, proto, varies).first;

  ValueId condition = node.has(0) || node.has(1) ? node.optional(1) : node.scalar(DType::boolean, 1);
  const ValueId next = body->outputs()[0].value;
  const bool stays_true =
      next == body->inputs()[1].value || (body->constant(next) && truth_of(body->constant(next).tensor()) == true);
  // Without a condition, the length of the stacks is known as soon as the trip count is.
  if (node.has(0) && node.has(1) && stays_true && truth_of(node.known(condition)) == true) condition = ValueId::none;
  const ValueId trips = node.has(0) ? node.cast(node.input(0), DType::i64) : ValueId::none;
  return node.add_all(Loop{body, std::ssize(carried)}, joined(joined({trips, condition}, carried), passed));
}

std::int64_t setting(const Integers& list, std::size_t index) { return index < list.size() ? list[index] : 0; }

ValueId reversed_if(Builder& node, ValueId x, std::int64_t direction) {
  return direction != 0 ? node.slice(x, 0, -1, -to_the_end, -1) : x;
}

/// One scan, built by `outer`. `inputs` are the states and then the sequences.
ValueIds scan_once(Layer& node, Builder& outer, const ValueIds& inputs, const ValueIds& captures) {
  const auto count = static_cast<std::size_t>(get_positive(node, "num_scan_inputs"));
  require(count <= inputs.size(), "num_scan_inputs may not exceed the number of its inputs");
  const std::size_t states = inputs.size() - count;
  const Integers directions = node.get_integers(node.opset() < 9 ? "directions" : "scan_input_directions");
  const Integers axes = node.get_integers("scan_input_axes");
  ValueIds sequences;
  for (std::size_t i = 0; i < count; ++i) {
    sequences.push_back(
        reversed_if(outer, move_axis(outer, inputs[states + i], setting(axes, i), 0), setting(directions, i)));
  }
  const auto build = [&](Builder& body, ValueId trip, ValueIds arguments, const ValueIds& seen) {
    for (std::size_t i = 0; i < count; ++i) arguments.push_back(body.gather(seen[i], trip));
    return run_subgraph(node, node.get_graph("body"), body, arguments, part(seen, count, seen.size()));
  };
  ValueIds results =
      repeat(outer, outer.extent(sequences[0], 0), part(inputs, 0, states), joined(sequences, captures), build);
  const Integers output_directions = node.get_integers("scan_output_directions");
  const Integers output_axes = node.get_integers("scan_output_axes");
  for (std::size_t i = 0; states + i < results.size(); ++i) {
    ValueId& stack = results[states + i];
    stack = move_axis(outer, reversed_if(outer, stack, setting(output_directions, i)), 0, setting(output_axes, i));
  }
  return results;
}

/// In opset 8 every value has a batch axis in front, and input 0 is each sequence's length.
ValueIds scan(Layer& node) {
  ValueIds inputs;
  for (std::size_t i = node.opset() < 9 ? 1 : 0; i < node.inputs().size(); ++i) inputs.push_back(node.input(i));
  if (node.opset() >= 9) return scan_once(node, node, inputs, node.captures());
  refuse_input(node, 0, "sequence_lens");
  const auto build = [&](Builder& body, ValueId trip, const ValueIds& /*carried*/, const ValueIds& seen) {
    ValueIds rows;
    for (std::size_t i = 0; i < inputs.size(); ++i) rows.push_back(body.gather(seen[i], trip));
    return scan_once(node, body, rows, part(seen, inputs.size(), seen.size()));
  };
  return repeat(node, node.extent(node.input(1), 0), {}, joined(inputs, node.captures()), build);
}

}  // namespace

OperatorRows control_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({{"If", choose}, {"Loop", loop}, {"Scan", scan}});
  return rows;
}

}  // namespace ferrule::onnx
