// Sequences that the importer can see through: lists of values, and the parts of a split tensor.
#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "import/onnx/scope.hpp"
#include "ops/placeholder.hpp"
#include "ops/sequence.hpp"

namespace ferrule::onnx {
namespace {

[[noreturn]] void refuse(std::string_view use) {
  fail(ErrorCode::unsupported, join(use, " is not supported"), "export the model with plain tensors in place of lists");
}

/// A sequence's value is a Placeholder, so that whatever else reads it is refused.
ValueIds make(Layer& node, Sequence sequence) {
  const Error error{.code = ErrorCode::unsupported,
                    .message = "a sequence that is an output, or that a loop or a branch uses, is not supported",
                    .places = {Node{.op = Placeholder{}, .origin = node.origin()}.place()},
                    .hint = "export the model with plain tensors in place of lists"};
  const ValueId value = node.add(Placeholder{.reason = Placeholder::Reason::refused, .error = error}, {});
  node.scope().add_sequence(value, std::move(sequence));
  return {value};
}

const Sequence& given(Layer& node) {
  const Sequence* sequence = node.scope().sequence(node.input(0));
  require(sequence != nullptr, "its first input must be a sequence");
  return *sequence;
}

ValueIds given_list(Layer& node) {
  if (given(node).whole != ValueId::none) refuse("changing or joining the parts of a SplitToSequence");
  return given(node).elements;
}

/// The position that `input` holds, among `count` places of which the last `spare` lie past the list's end.
std::int64_t position(Layer& node, std::size_t input, std::int64_t count, std::int64_t spare = 0) {
  const Integers stated = node.has(input) ? node.known_integers(node.input(input), "position") : Integers{count - 1};
  require(stated.size() == 1 && stated[0] >= spare - count && stated[0] < count,
          "its position must lie in the sequence");
  return stated[0] < 0 ? stated[0] + count - spare : stated[0];
}

ValueIds empty(Layer& node) {
  node.ignore({"dtype"});
  return make(node, {});
}

ValueIds construct(Layer& node) {
  ValueIds elements;
  for (std::size_t i = 0; i < node.inputs().size(); ++i) elements.push_back(node.input(i));
  return make(node, {elements});
}

ValueIds insert(Layer& node) {
  ValueIds elements = given_list(node);
  elements.insert(elements.begin() + position(node, 2, std::ssize(elements) + 1, 1), node.input(1));
  return make(node, {elements});
}

ValueIds erase(Layer& node) {
  ValueIds elements = given_list(node);
  elements.erase(elements.begin() + position(node, 1, std::ssize(elements)));
  return make(node, {elements});
}

ValueIds split(Layer& node) {
  Sequence parts{.whole = node.input(0), .axis = node.get_integer("axis", 0)};
  parts.drops_axis = !node.get_flag("keepdims", true) && !node.has(1);
  const ValueId sizes = node.has(1) ? node.cast(node.input(1), DType::i64) : node.integer(1);
  if (node.rank(sizes) == 0) {
    parts.starts = node.add(Range{}, {node.integer(0), node.extent(parts.whole, parts.axis), sizes});
  } else {
    parts.starts = node.add(Cumulative{.exclusive = true}, {sizes, node.integer(0)});
  }
  parts.ends = sum(node, parts.starts, sizes);
  return make(node, parts);
}

ValueIds at(Layer& node) {
  const Sequence& sequence = given(node);
  const ValueId index = node.input(1);
  if (sequence.whole == ValueId::none) return {sequence.elements[position(node, 1, std::ssize(sequence.elements))]};
  const auto bound = [&](ValueId bounds) { return node.gather(bounds, node.reshape(index, {1})); };
  const ValueId part = slice_between(node, sequence.whole, sequence.axis, bound(sequence.starts), bound(sequence.ends));
  return {sequence.drops_axis ? node.squeeze(part, {sequence.axis}) : part};
}

ValueIds length(Layer& node) {
  const Sequence& sequence = given(node);
  if (sequence.whole == ValueId::none) return {node.integer(std::ssize(sequence.elements))};
  return {as_scalar(node, node.shape_of(sequence.starts))};
}

ValueIds concatenate(Layer& node) {
  ValueIds elements = given_list(node);
  node.scope().count_layers(std::ssize(elements));
  const std::int64_t axis = node.get_integer("axis");
  if (node.get_flag("new_axis")) {
    for (ValueId& element : elements) element = node.unsqueeze(element, {axis});
  }
  return {node.concat(elements, axis)};
}

}  // namespace

OperatorRows sequence_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {.name = "ConcatFromSequence", .lower = concatenate, .reads_sequence = true},
      {.name = "SequenceAt", .lower = at, .reads_sequence = true},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {.name = "SequenceErase", .lower = erase, .reads_sequence = true},
      {.name = "SequenceInsert", .lower = insert, .reads_sequence = true},
      {.name = "SequenceLength", .lower = length, .reads_sequence = true},
      {"SplitToSequence", split},
  });
  return rows;
}

}  // namespace ferrule::onnx
