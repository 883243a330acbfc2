// If, Loop, Scan and SequenceMap.
#include <algorithm>

#include "ferrule/error.hpp"
#include "import/onnx/nested.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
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

ValueIds captured_parts(const Layer& node) { return parts_of(node.scope(), node.captures()); }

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
    Scope scope = enter_subgraph(node, node, captured_parts(node));
    return run_subgraph(scope, *protos.at(*taken ? 1 : 0), {});
  }
  ValueIds inputs;
  Flat results;
  const auto build = [&](const GraphProto& proto, bool keeps_lists) {
    SubgraphBuilder branch(node, keeps_lists);
    Scope scope = enter_subgraph(node, branch.builder(), branch.capture(captured_parts(node)));
    inputs = joined({node.input(0)}, branch.passed());
    const Flat own = flatten(scope, branch.builder(), run_subgraph(scope, proto, {}));
    Subgraph graph = branch.finish(own.tensors);
    if (results.ranks.empty()) results = own;
    results.admit(own);
    return graph;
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
  results.tensors = node.add_all(op, inputs);
  presume_ranks(node, op, inputs, results.tensors);
  return unflatten(node.scope(), node.origin(), results);
}

/// What a loop carries from trip to trip.
struct Carried {
  Flat initial;
  /// For each tensor, whether its rank changes.
  std::vector<bool> varies;

  friend bool operator==(const Carried&, const Carried&) = default;
};

/// The body for `carried` as it stands, and the values that it captures. Widens `carried` to admit what it gives.
std::pair<Subgraph, ValueIds> loop_body(Layer& node, const GraphProto& proto, Carried& carried) {
  SubgraphBuilder body(node);
  ValueIds inputs{body.add_input({DType::i64, {}}), body.add_input({DType::boolean, {}})};
  for (std::size_t i = 0; i < 2; ++i) {
    if (proto.inputs[i].shape && proto.inputs[i].shape->size() == 1)
      inputs[i] = body.builder().unsqueeze(inputs[i], {0});
  }
  Flat state = carried.initial;
  for (std::size_t i = 0; i < state.tensors.size(); ++i) {
    ValueId& tensor = state.tensors[i];
    tensor = carried.varies[i] ? body.add_input({node.dtype(tensor), Shape::unranked()}) : body.add_input_like(tensor);
  }
  Scope scope = enter_subgraph(node, body.builder(), body.capture(captured_parts(node)));
  const ValueIds results = run_subgraph(scope, proto, joined(inputs, unflatten(scope, node.origin(), state)));
  const std::size_t stacks = 1 + state.ranks.size();
  const Flat next = flatten(scope, body.builder(), part(results, 1, stacks));
  const Subgraph graph = body.finish(joined(joined({results[0]}, next.tensors), part(results, stacks, results.size())));
  carried.initial.admit(next);
  for (std::size_t i = 0; i < next.tensors.size(); ++i) {
    const TensorType& type = graph->type(next.tensors[i]);
    if (type.shape.has_rank() && type.shape.rank() != graph->shape(state.tensors[i]).rank()) carried.varies[i] = true;
    // An empty sequence takes the type of what is put into it.
    ValueId& initial = carried.initial.tensors[i];
    if (node.graph().shape(initial) == Shape{0}) initial = node.cast(initial, type.dtype);
  }
  return {graph, body.passed()};
}

ValueIds loop(Layer& node) {
  const GraphProto& proto = node.get_graph("body");
  ValueIds values;
  for (std::size_t i = 2; i < node.inputs().size(); ++i) values.push_back(node.input(i));
  require(proto.inputs.size() >= 2 && proto.outputs.size() > values.size(),
          "its body must take the trip's number and the condition, and give the condition and each carried value");
  Carried carried{flatten(node.scope(), node, values)};
  carried.varies.resize(carried.initial.tensors.size());
  const Carried assumed = carried;
  auto [body, passed] = loop_body(node, proto, carried);
  if (carried != assumed) body = loop_body(node, proto, carried).first;

  ValueId condition = node.has(0) || node.has(1) ? node.optional(1) : node.scalar(DType::boolean, 1);
  const ValueId next = body->outputs()[0].value;
  const bool stays_true =
      next == body->inputs()[1].value || (body->constant(next) && truth_of(body->constant(next).tensor()) == true);
  // Without a condition, the length of the stacks is known as soon as the trip count is.
  if (node.has(0) && node.has(1) && stays_true && truth_of(node.known(condition)) == true) condition = ValueId::none;
  const ValueId trips = node.has(0) ? node.cast(node.input(0), DType::i64) : ValueId::none;
  Flat results = carried.initial;
  results.tensors = node.add_all(Loop{body, std::ssize(results.tensors)},
                                 joined(joined({trips, condition}, results.tensors), passed));
  return unflatten(node.scope(), node.origin(), results);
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
    Scope scope = enter_subgraph(node, body, part(seen, count, seen.size()));
    return run_subgraph(scope, node.get_graph("body"), arguments);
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
  if (node.opset() >= 9) return scan_once(node, node, inputs, captured_parts(node));
  refuse_input(node, 0, "sequence_lens");
  const auto build = [&](Builder& body, ValueId trip, const ValueIds& /*carried*/, const ValueIds& seen) {
    ValueIds rows;
    for (std::size_t i = 0; i < inputs.size(); ++i) rows.push_back(body.gather(seen[i], trip));
    return scan_once(node, body, rows, part(seen, inputs.size(), seen.size()));
  };
  return repeat(node, node.extent(node.input(1), 0), {}, joined(inputs, captured_parts(node)), build);
}

/// A loop over the elements that stacks nothing, since the results' shapes may differ. It is built again if
/// they turn out not to be float32.
ValueIds map_sequences(Layer& node) {
  const GraphProto& proto = node.get_graph("body");
  const Sequence* first = node.scope().sequence(node.input(0));
  require(first != nullptr, "its first input must be a sequence");
  const ValueIds operands = parts_of(node.scope(), node.inputs());
  std::vector<DType> dtypes(proto.outputs.size(), DType::f32);
  Flat results{.ranks = {dtypes.size(), Sequence::no_elements}};
  const auto build = [&](Builder& body, ValueId trip, const ValueIds& carried, const ValueIds& seen) {
    Scope scope = enter_subgraph(node, body, part(seen, operands.size(), seen.size()));
    ValueIds arguments = counterparts(node, node.inputs(), scope, seen);
    for (ValueId& argument : arguments) {
      if (const Sequence* sequence = scope.sequence(argument)) argument = element_at(body, *sequence, trip);
    }
    const ValueIds elements = run_subgraph(scope, proto, arguments);
    ValueIds next;
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const Sequence longer =
          with_element(body, {Sequence::Form::packed, part(carried, 2 * i, 2 * i + 2)}, elements[i]);
      next = joined(next, {body.cast(longer.parts[0], body.dtype(carried[2 * i])), longer.parts[1]});
      dtypes[i] = body.dtype(elements[i]);
      results.ranks[i] = longer.rank;
    }
    return next;
  };
  for (std::vector<DType> assumed; assumed != dtypes;) {
    assumed = dtypes;
    ValueIds initial;
    for (const DType dtype : assumed) initial = joined(initial, packed(node, {.dtype = dtype}).parts);
    results.tensors = repeat(node, length_of(node, *first), initial, joined(operands, captured_parts(node)), build);
  }
  return unflatten(node.scope(), node.origin(), results);
}

}  // namespace

OperatorRows control_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {.name = "If", .lower = choose, .reads_sequences = true},
      {.name = "Loop", .lower = loop, .reads_sequences = true},
      {.name = "Scan", .lower = scan, .reads_sequences = true},
      {.name = "SequenceMap", .lower = map_sequences, .reads_sequences = true},
  });
  return rows;
}

}  // namespace ferrule::onnx
