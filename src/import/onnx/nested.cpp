#include "import/onnx/nested.hpp"

#include "import/recipes.hpp"

namespace ferrule::onnx {

void Flat::admit(const Flat& other) {
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    std::optional<int>& own = ranks[i];
    const std::optional<int> theirs = i < other.ranks.size() ? other.ranks[i] : std::nullopt;
    require(own.has_value() == theirs.has_value(), "a value must be a sequence in every branch and trip, or in none");
    if (own && theirs) own = common_rank(*own, *theirs);
  }
}

Flat flatten(const Scope& scope, Builder& builder, const ValueIds& values) {
  Flat flat;
  for (const ValueId value : values) {
    const Sequence* sequence = scope.sequence(value);
    const Sequence parts = sequence != nullptr ? packed(builder, *sequence) : Sequence{.parts = {value}};
    flat.tensors.insert(flat.tensors.end(), parts.parts.begin(), parts.parts.end());
    flat.ranks.push_back(sequence != nullptr ? std::optional(parts.rank) : std::nullopt);
  }
  return flat;
}

ValueIds unflatten(Scope& scope, const Origin& origin, const Flat& flat) {
  ValueIds values;
  for (std::size_t next = 0; next < flat.tensors.size();) {
    const std::optional<int> rank = values.size() < flat.ranks.size() ? flat.ranks[values.size()] : std::nullopt;
    ValueId value = flat.tensors[next++];
    if (rank) {
      const ValueIds parts{value, flat.tensors.at(next++)};
      value = scope.add_sequence(origin, {.form = Sequence::Form::packed, .parts = parts, .rank = *rank});
    }
    values.push_back(value);
  }
  return values;
}

ValueIds parts_of(const Scope& scope, const ValueIds& values) {
  ValueIds parts;
  for (const ValueId value : values) {
    const Sequence* sequence = scope.sequence(value);
    if (sequence == nullptr) parts.push_back(value);
    if (sequence != nullptr) parts.insert(parts.end(), sequence->parts.begin(), sequence->parts.end());
  }
  return parts;
}

ValueIds counterparts(const Layer& outer, const ValueIds& values, Scope& inner, const ValueIds& parts) {
  ValueIds results;
  auto next = parts.begin();
  for (const ValueId value : values) {
    if (const Sequence* sequence = outer.scope().sequence(value)) {
      Sequence copy = *sequence;
      for (ValueId& part : copy.parts) part = *next++;
      results.push_back(inner.add_sequence(outer.origin(), std::move(copy)));
      continue;
    }
    results.push_back(*next++);
    if (value == ValueId::none || !outer.type_of(value).is_narrow()) continue;
    inner.narrow_types()[results.back()] = &outer.type_of(value);
  }
  return results;
}

Scope enter_subgraph(Layer& node, const Builder& target, const ValueIds& captures) {
  Scope scope = node.scope().nested(target.model());
  const ValueIds values = counterparts(node, node.captures(), scope, captures);
  for (std::size_t i = 0; i < values.size(); ++i) scope.define(node.proto().captures[i], values[i]);
  return scope;
}

ValueIds run_subgraph(Scope& scope, const GraphProto& graph, const ValueIds& inputs) {
  // Early versions of the format list the initialisers after the true inputs.
  require(graph.inputs.size() >= inputs.size() && graph.inputs.size() <= inputs.size() + graph.initialisers.size(),
          "its subgraph must take as many inputs as the node gives it");
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.define(graph.inputs[i].name, inputs[i]);
  return scope.run(graph);
}

}  // namespace ferrule::onnx
