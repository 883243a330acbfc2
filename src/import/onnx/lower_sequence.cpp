// The operators that make and read sequences.
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/scope.hpp"

namespace ferrule::onnx {
namespace {

ValueIds make(Layer& node, Sequence sequence) {
  return {node.scope().add_sequence(node.origin(), std::move(sequence))};
}

const Sequence& given(Layer& node) {
  const Sequence* sequence = node.scope().sequence(node.input(0));
  require(sequence != nullptr, "its first input must be a sequence");
  // Each of these operators may add nodes for every element.
  node.scope().count_layers(std::ssize(sequence->parts));
  return *sequence;
}

ValueIds empty(Layer& node) {
  return make(node, {.dtype = element_type(node.get_integer("dtype", element_type(DType::f32).code)).held_as});
}

ValueIds construct(Layer& node) {
  ValueIds elements;
  for (std::size_t i = 0; i < node.inputs().size(); ++i) elements.push_back(node.input(i));
  return make(node, {.parts = elements});
}

ValueIds split(Layer& node) {
  const bool drops_axis = !node.get_flag("keepdims", true) && !node.has(1);
  const ValueId sizes = node.has(1) ? node.cast(node.input(1), DType::i64) : node.integer(1);
  return make(node, split_into_sequence(node, node.input(0), node.get_integer("axis", 0), sizes, drops_axis));
}

ValueIds insert(Layer& node) { return make(node, with_element(node, given(node), node.input(1), node.optional(2))); }
ValueIds erase(Layer& node) { return make(node, without_element(node, given(node), node.optional(1))); }
ValueIds at(Layer& node) { return {element_at(node, given(node), node.input(1))}; }
ValueIds length(Layer& node) { return {length_of(node, given(node))}; }

ValueIds concatenate(Layer& node) {
  return {concatenated(node, given(node), node.get_integer("axis"), node.get_flag("new_axis"))};
}

}  // namespace

OperatorRows sequence_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {.name = "ConcatFromSequence", .lower = concatenate, .reads_sequences = true},
      {.name = "SequenceAt", .lower = at, .reads_sequences = true},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {.name = "SequenceErase", .lower = erase, .reads_sequences = true},
      {.name = "SequenceInsert", .lower = insert, .reads_sequences = true},
      {.name = "SequenceLength", .lower = length, .reads_sequences = true},
      {"SplitToSequence", split},
  });
  return rows;
}

}  // namespace ferrule::onnx
