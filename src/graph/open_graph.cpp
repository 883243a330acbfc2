#include "graph/open_graph.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/hash.hpp"
#include "graph/define_op.hpp"

namespace ferrule {

void SizeValue::fields(Fields& field) const {
  std::string text = to_string(example.type());
  for (const Size element : elements) text += join(element.known ? " " : " s", element.value);
  field("elements", text);
}

Types SizeValue::infer(const Facts& /*in*/) const { return {example.type()}; }

void SizeValue::evaluate(const Arguments& /*in*/, Results out) const { copy_elements(example.tensor(), out[0]); }

FERRULE_DEFINE_PLAN_OP(SizeValue)

namespace {

using Numbers = std::span<const std::int64_t>;

void append(Partial& sizes, const Partial& more) { sizes.insert(sizes.end(), more.begin(), more.end()); }

Numbers take(Numbers& numbers, std::int64_t count) {
  const Numbers first = numbers.first(static_cast<std::size_t>(count));
  numbers = numbers.subspan(first.size());
  return first;
}

Partial known_elements(Numbers numbers) {
  Partial elements;
  elements.reserve(numbers.size());
  for (const std::int64_t number : numbers) elements.push_back({true, number});
  return elements;
}

/// A node's shape rule, as a formula over its inputs' extents and the elements of those that are SizeValues.
class ShapeRule {
 public:
  ShapeRule(const Graph& graph, const Node& node, const Types& types) : op_(node.op), outputs_(types) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId value = node.inputs[i];
      Input& input = inputs_.emplace_back(Input{.is_present = value != ValueId::none});
      if (!input.is_present) continue;
      input.fact = graph[value];
      const bool may_be_read = op_.is_shape_input(i) || input.fact.type.shape.count() <= longest_partial;
      if (!may_be_read) input.fact.constant = {};
      append(arguments, sizes_of(graph.extents(value)));
      // A rule reads a list from a Partial much sooner than from a tensor.
      input.is_list = op_.is_shape_input(i) && is_integer(graph.dtype(value)) && graph.shape(value).rank() == 1;
      if (const auto* size_value = graph.producer_as<SizeValue>(value)) {
        input.is_size_value = true;
        append(arguments, size_value->elements);
      } else if (input.is_list && input.fact.constant) {
        input.fact.partial = known_elements(read_integers(std::exchange(input.fact.constant, {}).tensor()));
      }
    }
  }

  std::uint64_t key() const {
    std::uint64_t key = hash_text(op_.describe());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [fact, is_present, is_size_value, is_list] = inputs_[i];
      const int rank = fact.type.shape.has_rank() ? fact.type.shape.rank() : -1;
      const bool may_decide = op_.is_shape_input(i) || !is_float(fact.type.dtype);
      key = hash_text(join(is_present, is_size_value, fact.type.dtype, rank),
                      key + (may_decide ? fact.constant.id() : 0));
      for (const Size element : fact.partial.value_or(Partial{}))
        key = hash_text(join(element.known, element.value), key);
    }
    return key;
  }

  void operator()(Numbers numbers, Integers& results) const {
    std::vector<Fact> facts;
    facts.reserve(inputs_.size());
    std::vector<const Fact*> present(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Input& input = inputs_[i];
      if (!input.is_present) continue;
      const Shape& example = input.fact.type.shape;
      const Numbers extents = take(numbers, example.rank());
      present[i] = &input.fact;
      if (!input.is_size_value && std::ranges::equal(extents, example)) continue;
      Fact& fact = facts.emplace_back(input.fact);
      present[i] = &fact;
      for (int axis = 0; axis < example.rank(); ++axis) fact.type.shape[axis] = extents[axis];
      if (!input.is_size_value) continue;
      const Numbers elements = take(numbers, fact.type.shape.count());
      if (input.is_list) {
        fact.constant = {};
        fact.partial = known_elements(elements);
      } else {
        fact.constant = Constant(tensor_of_sizes(fact.type, elements));
      }
    }
    const Types types = op_.infer(Facts(present));
    const auto rank_of = [](const TensorType& type) { return std::pair(type.shape.has_rank(), type.shape.rank()); };
    if (!std::ranges::equal(types, outputs_, {}, rank_of, rank_of))
      fail(ErrorCode::invalid_shape, "the number of axes has changed");
    for (const TensorType& type : types) results.insert(results.end(), type.shape.begin(), type.shape.end());
  }

  Partial arguments;

 private:
  struct Input {
    Fact fact;
    bool is_present = false;
    bool is_size_value = false;
    bool is_list = false;
  };

  Op op_;
  std::vector<Input> inputs_;
  Types outputs_;
};

/// Whether an open extent of the node's tensors equals a fixed one in the example.
bool has_coincidence(const Graph& graph, const Node& node, std::span<const Shape> results) {
  Partial extents;
  for (const Shape& result : results) append(extents, sizes_of(result));
  for (const ValueId input : node.inputs) {
    if (input != ValueId::none) append(extents, sizes_of(graph.extents(input)));
  }
  const auto is_fixed_elsewhere = [&](Size open) {
    const std::int64_t example = value_of(open, graph.sizes()->examples());
    return !open.known &&
           std::ranges::any_of(extents, [&](Size other) { return other.known && other.value == example; });
  };
  return std::ranges::any_of(extents, is_fixed_elsewhere);
}

bool has_same_symbols(const Shape& a, const Shape& b) {
  const auto symbol = [](const Shape& shape, int axis) {
    return axis < shape.rank() ? std::min(shape[axis], unknown_extent) : unknown_extent;
  };
  for (int axis = 0; axis < Shape::max_rank; ++axis) {
    if (symbol(a, axis) != symbol(b, axis)) return false;
  }
  return true;
}

/// The extents of results that only take over their inputs' symbols, from a rule that asks no more of those than to be
/// equal. They hold for all sizes, so no request need work them out. Nothing for any other.
std::optional<std::vector<Shape>> inherited_extents(const Graph& graph, const Node& node, const Types& types) {
  constexpr auto heirs =
      std::to_array<std::string_view>({"Cast", "Concat", "CountNonZero", "Elementwise", "Gather", "MatMul", "NonZero",
                                       "Pointwise", "ShapeOf", "Softmax", "Squeeze", "Transpose", "Unsqueeze"});
  // These ask more of an axis that they change.
  constexpr auto heirs_in_place = std::to_array<std::string_view>({"Reshape", "Slice", "Split"});
  const bool is_in_place = std::ranges::count(heirs_in_place, node.op.name()) > 0;
  if (!is_in_place && std::ranges::count(heirs, node.op.name()) == 0) return std::nullopt;
  std::vector<Fact> facts(node.inputs.size());
  std::vector<const Fact*> present(facts.size());
  for (std::size_t i = 0; i < facts.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input == ValueId::none) continue;
    present[i] = &(facts[i] = {.type = {graph.dtype(input), graph.extents(input)}, .constant = graph.constant(input)});
    const auto* size_value = node.op.is_shape_input(i) ? graph.producer_as<SizeValue>(input) : nullptr;
    if (size_value == nullptr) continue;
    if (node.op.name() != "Reshape") return std::nullopt;
    facts[i].partial = size_value->elements;
  }
  std::vector<Shape> results;
  for (const TensorType& type : node.op.infer(Facts(present))) {
    if (results.size() == types.size() || !type.shape.has_rank()) return std::nullopt;
    if (value_of(type.shape, graph.sizes()->examples()) != types[results.size()].shape) return std::nullopt;
    if (is_in_place && !has_same_symbols(type.shape, facts[0].type.shape)) return std::nullopt;
    results.push_back(type.shape);
  }
  return has_coincidence(graph, node, results) ? std::nullopt : std::optional(results);
}

/// A rule that finds an open extent equal to a fixed one must not take that for a law.
void fix_coincidences(const Graph& graph, const Node& node, Partial extents) {
  for (const ValueId input : node.inputs) {
    if (input != ValueId::none && !graph.constant(input)) append(extents, sizes_of(graph.extents(input)));
  }
  Sizes& sizes = *graph.sizes();
  Integers fixed;
  for (const Size extent : extents) {
    if (extent.known) fixed.push_back(extent.value);
  }
  std::ranges::sort(fixed);
  for (const Size extent : extents) {
    if (std::ranges::binary_search(fixed, value_of(extent, sizes.examples()))) sizes.fix(extent);
  }
}

/// The nodes that compute `value`, each after those it reads. Nothing if data or a large constant is among its sources.
std::optional<std::vector<NodeId>> nodes_behind(const Graph& graph, ValueId value) {
  constexpr std::size_t most_nodes = 64;
  constexpr std::int64_t largest_constant = 4096;
  std::vector<NodeId> nodes;
  for (ValueIds pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (next == ValueId::none) continue;
    if (example_of(graph, next)) {
      if (graph.shape(next).count() > largest_constant) return std::nullopt;
      continue;
    }
    const NodeId producer = graph[next].producer;
    if (producer == NodeId::none || nodes.size() == most_nodes) return std::nullopt;
    if (std::ranges::count(nodes, producer) > 0) continue;
    nodes.push_back(producer);
    pending.insert(pending.end(), graph[producer].inputs.begin(), graph[producer].inputs.end());
  }
  // Nodes are numbered as they are added, after their inputs.
  std::ranges::sort(nodes);
  return nodes;
}

/// Some nodes' references, as a formula over the elements of the SizeValues that they read.
class References {
 public:
  References(const Graph& graph, const std::vector<NodeId>& nodes, ValueId result) : type_(graph.type(result)) {
    std::map<ValueId, std::size_t> slots;
    const auto slot_of = [&](ValueId value) {
      const auto [found, is_new] = slots.try_emplace(value, tensors_.size());
      if (!is_new) return found->second;
      const Constant& constant = graph.constant(value);
      tensors_.push_back(constant ? constant.tensor() : Tensor());
      key = hash_combine(key, constant.id());
      if (const auto* size_value = graph.producer_as<SizeValue>(value)) {
        sources_.emplace_back(found->second, graph.type(value));
        append(arguments, size_value->elements);
        key = hash_text(to_string(graph.type(value)), key);
      }
      return found->second;
    };
    for (const NodeId id : nodes) {
      Call call{graph[id].op};
      for (const ValueId input : graph[id].inputs) call.inputs.push_back(slot_of(input));
      for (const ValueId output : graph[id].outputs) call.outputs.push_back(slot_of(output));
      key =
          hash_bytes(call.inputs.data(), call.inputs.size() * sizeof(std::size_t), hash_text(call.op.describe(), key));
      calls_.push_back(std::move(call));
    }
    result_ = slot_of(result);
    key = hash_combine(key, result_);
  }

  void operator()(Numbers numbers, Integers& results) const {
    std::vector<Tensor> tensors = tensors_;
    for (const auto& [slot, type] : sources_) tensors[slot] = tensor_of_sizes(type, take(numbers, type.shape.count()));
    for (const Call& call : calls_) {
      std::vector<Tensor> inputs;
      for (const std::size_t slot : call.inputs) inputs.push_back(tensors[slot]);
      const std::vector<Tensor> outputs = call.op.evaluate(inputs);
      for (std::size_t i = 0; i < call.outputs.size(); ++i) tensors[call.outputs[i]] = outputs.at(i);
    }
    if (tensors[result_].type() != type_) fail(ErrorCode::invalid_shape, "a list of sizes has changed its length");
    append_sizes(tensors[result_], results);
  }

  Partial arguments;
  std::uint64_t key = 1;

 private:
  struct Call {
    Op op;
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> outputs;
  };

  TensorType type_;
  /// By slot; empty but for the constants.
  std::vector<Tensor> tensors_;
  std::vector<std::pair<std::size_t, TensorType>> sources_;
  std::vector<Call> calls_;
  std::size_t result_ = 0;
};

}  // namespace

ValueId add_sizes(Graph& graph, const TensorType& type, Partial elements) {
  const Sizes* sizes = graph.sizes().get();
  for (Size& element : elements) element = sizes != nullptr ? sizes->current(element) : element;
  const Constant example(value_of(type, elements, sizes != nullptr ? Numbers(sizes->examples()) : Numbers()));
  if (std::ranges::all_of(elements, &Size::known)) return graph.add_constant(example);
  return graph.add(SizeValue{std::move(elements), example}, {});
}

ValueId add_sizes(Graph& graph, const Partial& elements) {
  return add_sizes(graph, {DType::i64, {std::ssize(elements)}}, elements);
}

const Constant& example_of(const Graph& graph, ValueId value) {
  const auto* size_value = graph.producer_as<SizeValue>(value);
  return size_value != nullptr ? size_value->example : graph.constant(value);
}

ValueId fix_value(Graph& graph, ValueId value) {
  const auto* size_value = graph.producer_as<SizeValue>(value);
  if (size_value == nullptr) return value;
  for (const Size element : size_value->elements) graph.sizes()->fix(element);
  return graph.add_constant(size_value->example, graph[value].name);
}

void fix_extents(const Graph& graph, ValueId value) {
  if (!graph.sizes()) return;
  for (const Size extent : sizes_of(graph.extents(value))) graph.sizes()->fix(extent);
}

Partial derive(const Graph& graph, const ValueIds& values, std::function<Integers(std::span<const Shape>)> formula,
               Sizes::Kind kind) {
  Partial arguments;
  Integers ranks;
  for (const ValueId value : values) {
    append(arguments, sizes_of(graph.extents(value)));
    ranks.push_back(graph.shape(value).rank());
  }
  auto over_numbers = [ranks, over_shapes = std::move(formula)](Numbers numbers, Integers& results) {
    std::vector<Shape> shapes;
    for (const std::int64_t rank : ranks) shapes.emplace_back(take(numbers, rank));
    results = over_shapes(shapes);
  };
  Sizes none;
  return (graph.sizes() ? *graph.sizes() : none).derive(arguments, std::move(over_numbers), kind);
}

bool guard(const Graph& graph, ValueId value, std::function<bool(const Shape&)> test) {
  if (!test(graph.shape(value))) return false;
  const auto formula = [passes = std::move(test)](std::span<const Shape> shapes) {
    return Integers{passes(shapes[0]) ? 1 : 0};
  };
  if (is_open(graph, value)) derive(graph, {value}, formula, Sizes::Kind::fixed);
  return true;
}

ValueId compute_from_sizes(Graph& graph, ValueId value) {
  const std::optional<std::vector<NodeId>> nodes = nodes_behind(graph, value);
  if (!nodes || nodes->empty()) return value;
  const References references(graph, *nodes, value);
  const Sizes::Kind kind = is_float(graph.dtype(value)) ? Sizes::Kind::real : Sizes::Kind::integer;
  return add_sizes(graph, graph.type(value),
                   graph.sizes()->derive(references.arguments, references, kind, references.key));
}

std::vector<Shape> follow_extents(const Graph& graph, const Node& node, const Types& types) {
  const auto varies = [&](ValueId input) {
    return input != ValueId::none && (is_open(graph, input) || graph.producer_as<SizeValue>(input) != nullptr);
  };
  if (std::ranges::none_of(node.inputs, varies)) return {};
  if (std::optional<std::vector<Shape>> extents = inherited_extents(graph, node, types)) return std::move(*extents);
  const ShapeRule rule(graph, node, types);
  const Partial sizes = graph.sizes()->derive(rule.arguments, rule, Sizes::Kind::extent, rule.key());
  fix_coincidences(graph, node, sizes);
  std::vector<Shape> extents;
  auto next = sizes.begin();
  for (const TensorType& type : types) {
    extents.push_back(type.shape.has_rank() ? extents_of({next, next + type.shape.rank()}) : type.shape);
    next += type.shape.rank();
  }
  return extents;
}

void keep_alike(const Graph& graph, ValueId a, ValueId b) {
  const Partial first = sizes_of(graph.extents(a));
  const Partial second = sizes_of(graph.extents(b));
  for (std::size_t axis = 0; axis < std::min(first.size(), second.size()); ++axis) {
    if (first[axis].value == second[axis].value || std::max(first[axis].value, second[axis].value) == unknown_extent)
      continue;
    graph.sizes()->fix(first[axis]);
    graph.sizes()->fix(second[axis]);
  }
}

}  // namespace ferrule
