#include "plan/fusion.hpp"

#include <algorithm>
#include <cmath>

#include "graph/open_graph.hpp"
#include "graph/patch.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/codes.hpp"
#include "passes/last_digits.hpp"
#include "passes/match.hpp"
#include "plan/concatenations.hpp"
#include "plan/quantised.hpp"
#include "plan/quantised_steps.hpp"
#include "plan/rolls.hpp"

namespace ferrule {
namespace {

/// Assembles a program from others. A register is numbered only at the end, when the inputs are all known.
class Assembler {
 public:
  /// An input is -1 - its index; anything else is an instruction's index.
  using Register = int;

  Register input(ValueId value) {
    const auto index = std::ranges::find(inputs_, value) - inputs_.begin();
    if (index == std::ssize(inputs_)) inputs_.push_back(value);
    return -1 - static_cast<int>(index);
  }

  Register emit(const Instruction& instruction) {
    instructions_.push_back(instruction);
    return static_cast<int>(instructions_.size()) - 1;
  }

  /// Appends `program`, which reads `registers` as its inputs.
  Register call(const Program& program, std::vector<Register> registers) {
    for (Instruction instruction : program.instructions) {
      for (int& operand : instruction.operands) operand = registers[operand];
      registers.push_back(emit(instruction));
    }
    return registers.back();
  }

  /// Appends `program` on `values`, of which `known` is already in the register `held`.
  Register call(const Program& program, const ValueIds& values, ValueId known = ValueId::none, Register held = 0) {
    std::vector<Register> registers;
    for (const ValueId value : values) registers.push_back(value == known ? held : input(value));
    return call(program, std::move(registers));
  }

  bool fits() const {
    return std::ssize(inputs_) <= Program::most_inputs && std::ssize(instructions_) <= Program::most_instructions;
  }
  const ValueIds& inputs() const { return inputs_; }

  Program program() const {
    Program program{static_cast<int>(inputs_.size()), instructions_};
    for (Instruction& instruction : program.instructions) {
      const int used = instruction.is_literal ? 0 : arity(instruction.operation.function);
      for (int i = 0; i < 3; ++i) {
        int& operand = instruction.operands[i];
        operand = i >= used ? 0 : operand < 0 ? -1 - operand : program.inputs + operand;
      }
    }
    return program;
  }

 private:
  ValueIds inputs_;
  std::vector<Instruction> instructions_;
};

std::optional<double> literal_of(const Graph& graph, ValueId value, const Shape& result) {
  const Constant& constant = graph.constant(value);
  if (!constant || constant.type().shape.count() != 1 || result.count() == 0) return std::nullopt;
  const double number = read_reals(constant.tensor())[0];
  return is_float(constant.type().dtype) || std::abs(number) < 0x1p53 ? std::optional(number) : std::nullopt;
}

/// Kernels hold 16-bit floats as f32, but a model may rely on their rounding: before a decision, or where it adds a
/// number so large that only whole numbers are left.
bool must_round(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.output());
  if (!node.op.is<Elementwise>() || (dtype != DType::f16 && dtype != DType::bf16)) return false;
  const std::optional<ConstantStep> step = constant_step(graph, &node);
  const double shift = step && !step->scales() ? std::abs(scalar_of(graph, step->constant).value_or(0)) : 0;
  return shift >= (dtype == DType::f16 ? 0x1p10 : 0x1p7) || feeds_decision(graph, node.output());
}

bool start_program(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* elementwise = node.op.as<Elementwise>();
  if (elementwise == nullptr && !node.op.is<Cast>()) return false;
  const Shape& shape = graph.shape(node.output());
  Assembler assembler;
  Instruction last{.operation = elementwise != nullptr ? *elementwise : Elementwise{Function::cast},
                   .dtype = graph.dtype(node.output())};
  // A literal has no shape, so some other input must give the result its rank.
  const bool has_shaped_input = std::ranges::any_of(node.inputs, [&](ValueId input) {
    return graph.shape(input).rank() == shape.rank() && !literal_of(graph, input, shape);
  });
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    const std::optional<double> number = has_shaped_input ? literal_of(graph, input, shape) : std::nullopt;
    last.operands[i] =
        number ? assembler.emit({.is_literal = true, .operation = {.alpha = *number}, .dtype = graph.dtype(input)})
               : assembler.input(input);
  }
  const Assembler::Register result = assembler.emit(last);
  if (must_round(graph, node))
    assembler.emit({.operation = {Function::cast}, .operands = {result}, .dtype = last.dtype});
  Patch patch(graph, id);
  return patch.commit({patch.add(Pointwise{assembler.program()}, assembler.inputs())});
}

/// The producer of `value`, if `reader` alone reads it and has a result of the same shape.
const Node* sole_producer(const Graph& graph, ValueId value, NodeId reader) {
  const Node* producer = graph.producer(value);
  if (producer == nullptr || producer->outputs.size() != 1 || graph.is_output(value)) return nullptr;
  if (graph.shape(value) != graph.shape(graph[reader].output())) return nullptr;
  return std::ranges::all_of(graph[value].readers, [&](NodeId other) { return other == reader; }) ? producer : nullptr;
}

bool ends_in_codes(const Program& program) {
  return !program.empty() && program.instructions.back().operation.function == Function::quantize;
}

bool join_programs(Graph& graph, NodeId id, bool across_codes) {
  const Node& node = graph[id];
  const auto* second = node.op.as<Pointwise>();
  if (second == nullptr) return false;
  for (const ValueId input : node.inputs) {
    const Node* producer = sole_producer(graph, input, id);
    const auto* first = producer != nullptr ? producer->op.as<Pointwise>() : nullptr;
    if (first == nullptr || (!across_codes && ends_in_codes(first->program))) continue;
    Assembler assembler;
    assembler.call(second->program, node.inputs, input, assembler.call(first->program, producer->inputs));
    if (!assembler.fits()) continue;
    Patch patch(graph, id);
    patch.absorb(*producer);
    return patch.commit({patch.add(Pointwise{assembler.program()}, assembler.inputs())});
  }
  return false;
}

/// What a kernel must be able to do to have a program as its epilogue.
enum class Demand : std::uint8_t { floats, codes, impossible };

Demand demand_of(const Graph& graph, const Node& node) {
  const auto* pointwise = node.op.as<Pointwise>();
  if (pointwise == nullptr) return Demand::impossible;
  std::vector<DType> registers;
  for (const ValueId input : node.inputs) registers.push_back(graph.dtype(input));
  Demand demand = Demand::floats;
  for (const Instruction& instruction : pointwise->program.instructions) {
    const Function function = instruction.operation.function;
    if (function == Function::quantize || function == Function::dequantize) {
      demand = Demand::codes;
    } else {
      const auto operands = std::span(instruction.operands).first(instruction.is_literal ? 0 : arity(function));
      const auto holds_float = [&](int index) { return is_plain_float(registers[index]); };
      if (!is_plain_float(instruction.dtype) || !std::ranges::all_of(operands, holds_float)) return Demand::impossible;
    }
    registers.push_back(instruction.dtype);
  }
  return demand;
}

bool can_take_epilogue(const Graph& graph, const Node& node, const Backend& backend, Demand demand) {
  const auto* fused = node.op.as<Fused>();
  if ((fused != nullptr ? fused->head : node.op).is<QuantisedProduct>()) return true;
  if (fused == nullptr && (node.op.is<Pointwise>() || !backend.takes_epilogue(graph, node))) return false;
  if (demand == Demand::floats) return true;
  if (fused == nullptr)
    return is_plain_float(graph.dtype(node.output())) && backend.takes_quantised_epilogue(graph, node);
  const Parts parts = parts_of(node);
  return backend.takes_quantised_epilogue(
      graph, {.op = parts.head, .inputs = parts.inputs, .outputs = node.outputs, .keep_fp32 = parts.head_keeps_fp32});
}

/// Of several producers the one that runs last takes the program, as the others' results are ready by then.
bool attach_epilogue(Graph& graph, NodeId id, const Backend& backend) {
  const Node& node = graph[id];
  const Demand demand = demand_of(graph, node);
  if (demand == Demand::impossible) return false;
  const Node* head = nullptr;
  for (const ValueId input : node.inputs) {
    const Node* producer = sole_producer(graph, input, id);
    if (producer == nullptr || !can_take_epilogue(graph, *producer, backend, demand)) continue;
    if (head == nullptr || producer->position > head->position) head = producer;
  }
  if (head == nullptr) return false;

  Parts parts = parts_of(*head);
  Assembler assembler;
  ValueIds registers = parts.extras;
  registers.insert(registers.begin(), head->output());
  assembler.input(head->output());
  assembler.call(node.op.as<Pointwise>()->program, node.inputs, head->output(),
                 assembler.call(parts.epilogue, registers));
  if (!assembler.fits()) return false;
  parts.epilogue = assembler.program();
  parts.extras.assign(assembler.inputs().begin() + 1, assembler.inputs().end());
  Patch patch(graph, id);
  patch.absorb(*head);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

bool rearranges(const Node& node) { return node.op.is<Transpose>() || only_reshapes(node.op); }

/// Whether every element of `value` comes, only rearranged and used by nothing else, from a kernel with an epilogue.
bool leads_to_epilogues(const Graph& graph, ValueId value, const Backend& backend, Demand demand, int depth = 0) {
  constexpr int deepest = 6;
  const Node* node = graph.producer(value);
  if (node == nullptr || depth > deepest || graph.use_count(value) != 1) return false;
  const auto follow = [&](ValueId input) { return leads_to_epilogues(graph, input, backend, demand, depth + 1); };
  if (node->op.is<Concat>()) return std::ranges::all_of(node->inputs, follow);
  if (rearranges(*node)) return follow(node->input(0));
  return node->outputs.size() == 1 && can_take_epilogue(graph, *node, backend, demand);
}

/// The shape that an operand, which broadcasts to `whole`, needs once that is reshaped to `target`.
std::optional<Shape> shape_beside(const Shape& operand, const Shape& whole, Shape target) {
  if (operand == whole) return target;
  const std::optional<Layout> spread = reshaped(broadcast(dense_layout({DType::f32, operand}), whole), target);
  if (!spread || whole.count() == 0) return std::nullopt;
  for (int axis = 0; axis < target.rank(); ++axis) {
    if (spread->strides[axis] == 0) target[axis] = 1;
  }
  return target;
}

/// The same for values, at every size.
Shape extents_beside(const Graph& graph, ValueId operand, ValueId whole, ValueId target) {
  return extents_of(derive(graph, {operand, whole, target}, [](std::span<const Shape> shapes) {
    const std::optional<Shape> shape = shape_beside(shapes[0], shapes[1], shapes[2]);
    return shape ? Integers(shape->begin(), shape->end()) : Integers();
  }));
}

/// Puts the program `id` before the reshapes between a kernel and its operand `input`, if its other operands can
/// follow.
bool hoist_through_reshapes(Graph& graph, NodeId id, ValueId input) {
  const Node& node = graph[id];
  ValueId source = input;
  while (only_reshapes(graph.producer(source)->op)) source = graph.producer(source)->input(0);
  if (rearranges(*graph.producer(source)) || graph.producer_as<Concat>(source) != nullptr) return false;
  const Shape whole = graph.shape(input);
  Folder folder(Folder::Purpose::plan);
  Patch patch(graph, id);
  ValueIds operands = node.inputs;
  const auto follows = [&](ValueId operand) { return shape_beside(graph.shape(operand), whole, graph.shape(source)); };
  if (!std::ranges::all_of(operands, [&](ValueId operand) { return follows(operand).has_value(); })) return false;
  for (ValueId& operand : operands) {
    const Shape shape = operand == input ? Shape{} : extents_beside(graph, operand, input, source);
    const Constant constant = has_symbols(shape) ? Constant() : graph.constant(operand);
    operand = operand == input ? source
              : constant       ? patch.constant(folder.reshape(constant, shape))
                               : add_reshape(patch, operand, shape);
  }
  return patch.commit({add_reshape(patch, patch.add(node.op, operands), graph.extents(input))});
}

/// Moves a function of one tensor and of scalars up through transposes, reshapes and concatenations, to where it is
/// free. With other operands it moves only through reshapes.
bool hoist_program(Graph& graph, NodeId id, const Backend& backend) {
  const Node& node = graph[id];
  const Demand demand = demand_of(graph, node);
  if (demand == Demand::impossible) return false;
  for (const ValueId input : node.inputs) {
    const Node* above = graph.producer(input);
    if (above == nullptr || !(rearranges(*above) || above->op.is<Concat>())) continue;
    if (graph.shape(input) != graph.shape(node.output()) || !leads_to_epilogues(graph, input, backend, demand))
      continue;
    if (hoist_through_reshapes(graph, id, input)) return true;
    const auto follows = [&](ValueId other) { return other == input || graph.shape(other).rank() == 0; };
    if (!std::ranges::all_of(node.inputs, follows)) continue;
    Patch patch(graph, id);
    ValueIds moved = above->inputs;
    for (std::size_t i = 0; i < (above->op.is<Concat>() ? moved.size() : 1); ++i) {
      ValueIds operands = node.inputs;
      std::ranges::replace(operands, input, ValueId{moved[i]});
      moved[i] = patch.add(node.op, operands);
    }
    return patch.commit({patch.add(above->op, moved)});
  }
  return false;
}

}  // namespace

Op Parts::op() const {
  if (epilogue.empty()) return head;
  return Fused{head, inputs.size(), epilogue, head_keeps_fp32};
}

ValueIds Parts::operands() const {
  ValueIds all = inputs;
  all.insert(all.end(), extras.begin(), extras.end());
  return all;
}

Parts parts_of(const Node& node) {
  const auto* fused = node.op.as<Fused>();
  if (fused == nullptr) return {.head = node.op, .inputs = node.inputs, .head_keeps_fp32 = node.keep_fp32};
  const auto split =
      node.inputs.begin() + static_cast<std::ptrdiff_t>(std::min(fused->head_inputs, node.inputs.size()));
  return {
      fused->head, {node.inputs.begin(), split}, fused->epilogue, {split, node.inputs.end()}, fused->head_keeps_fp32};
}

void fuse(Graph& graph, const Backend& backend, Precision precision, FusionChoices& choices) {
  graph.remove_dead_code();
  fold_quantisation(graph, backend);
  spare_copies(graph);
  gather_rolls(graph);

  // Each product first takes the program that quantises its own result, so that what it hands on is narrow.
  bool across_codes = false;
  const std::vector<Rule> programs = {start_program,
                                      [&](Graph& g, NodeId id) { return join_programs(g, id, across_codes); }};
  apply_rules(graph, programs);
  const std::vector<Rule> epilogues = {[&](Graph& g, NodeId id) { return attach_epilogue(g, id, backend); },
                                       [&](Graph& g, NodeId id) { return hoist_program(g, id, backend); }};
  apply_rules(graph, epilogues);
  across_codes = true;
  if (apply_rules(graph, programs)) apply_rules(graph, epilogues);
  backend.rewrite(graph, precision, choices);
}

}  // namespace ferrule
