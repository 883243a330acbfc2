// Rewrites for GEMMs of codes.
#include <cmath>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "graph/patch.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

int operand_count(const Instruction& instruction) {
  return instruction.is_literal ? 0 : arity(instruction.operation.function);
}

/// Moves a positive factor from the end of an epilogue to its sources: the GEMM's scales, and those of residuals.
class FactorSinker {
 public:
  FactorSinker(const Graph& graph, const Parts& parts) : graph_(graph), parts_(parts), uses_(program().result() + 1) {
    for (const Instruction& instruction : program().instructions) {
      for (int i = 0; i < operand_count(instruction); ++i) ++uses_[instruction.operands[i]];
    }
  }

  /// The extra that `number` multiplies its first operand by, if that is a scalar which nothing else reads.
  std::optional<std::size_t> scale_of(int number) const {
    const Instruction* product = instruction_at(number);
    if (product == nullptr || product->operation.function != Function::mul) return std::nullopt;
    const int input = product->operands[1];
    const bool is_own = input > 0 && input < program().inputs && uses_[input] == 1 && uses_[number] == 1;
    return is_own && is_scalar_constant(graph_, parts_.extras[input - 1]) ? std::optional(input - 1) : std::nullopt;
  }

  /// Whether register `number` grows in proportion to its sources. Those that are extras go into `scaled_extras`.
  bool sink(int number) {
    if (uses_[number] != 1) return false;
    if (number == 0) return reaches_head = true;
    if (const std::optional<std::size_t> extra = scale_of(number)) {
      scaled_extras.push_back(*extra);
      return true;
    }
    const Instruction* instruction = instruction_at(number);
    if (instruction == nullptr) return false;
    const Elementwise& op = instruction->operation;
    if (op.function == Function::add) return sink(instruction->operands[0]) && sink(instruction->operands[1]);
    const bool is_relu = op.function == Function::clamp && op.alpha == 0 && std::isinf(op.beta);
    return (is_relu || op.function == Function::leaky_relu) && sink(instruction->operands[0]);
  }

  bool reaches_head = false;
  std::vector<std::size_t> scaled_extras;

 private:
  const Program& program() const { return parts_.epilogue; }
  const Instruction* instruction_at(int number) const {
    if (number < program().inputs) return nullptr;
    const Instruction& found = program().instructions[number - program().inputs];
    return found.is_literal ? nullptr : &found;
  }

  const Graph& graph_;
  const Parts& parts_;
  std::vector<int> uses_;
};

/// Takes out register `product` and the extra that it multiplies by.
void drop_product(Parts& parts, int product, std::size_t extra) {
  Program& program = parts.epilogue;
  const auto at = program.instructions.begin() + (product - program.inputs);
  const int source = at->operands[0];
  program.instructions.erase(at);
  for (Instruction& instruction : program.instructions) {
    for (int i = 0; i < operand_count(instruction); ++i) {
      const int number = instruction.operands[i] == product ? source : instruction.operands[i];
      instruction.operands[i] = number - (number > product ? 1 : 0) - (number > static_cast<int>(extra) + 1 ? 1 : 0);
    }
  }
  --program.inputs;
  parts.extras.erase(parts.extras.begin() + static_cast<std::ptrdiff_t>(extra));
}

/// The inputs at which the quantised products of a head start.
std::vector<std::size_t> quantised_products_of(const Op& head) {
  if (head.is<QuantisedProduct>()) return {0};
  const auto* sum = head.as<SummedConvs>();
  if (sum == nullptr || !sum->main.is<QuantisedProduct>()) return {};
  return {0, sum->shortcut_input()};
}

}  // namespace

bool fold_output_scale(Graph& graph, NodeId id) {
  if (!graph[id].op.is<Fused>()) return false;
  Parts parts = parts_of(graph[id]);
  const std::vector<std::size_t> products = quantised_products_of(parts.head);
  const Instruction& last = parts.epilogue.instructions.back();
  if (products.empty() || last.is_literal || last.operation.function != Function::quantize) return false;
  FactorSinker sinker(graph, parts);
  const int product = last.operands[0];
  const std::optional<std::size_t> extra = sinker.scale_of(product);
  if (!extra) return false;
  const double factor = read_reals(graph.constant(parts.extras[*extra]).tensor())[0];
  const int source = parts.epilogue.instructions[product - parts.epilogue.inputs].operands[0];
  if (!(factor > 1e-12 && factor < 1e12) || !sinker.sink(source) || !sinker.reaches_head) return false;

  Patch patch(graph, id);
  const auto scale = [&](ValueId& value) {
    if (value == ValueId::none) return;
    Reals numbers = read_reals(graph.constant(value).tensor());
    for (double& number : numbers) number *= factor;
    value = patch.constant(real_tensor({DType::f32, graph.shape(value)}, numbers));
  };
  for (const std::size_t first : products) {
    scale(parts.inputs[first + QuantisedProduct::bias]);
    scale(parts.inputs[first + QuantisedProduct::scales]);
  }
  for (const std::size_t other : sinker.scaled_extras) scale(parts.extras[other]);
  drop_product(parts, product, *extra);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

bool quantise_in_stem(Graph& graph, NodeId id, const Properties& device) {
  Parts parts = parts_of(graph[id]);
  const auto* pooled = parts.head.as<PooledConv>();
  const auto* quantised = (pooled != nullptr ? pooled->conv : parts.head).as<QuantisedProduct>();
  if (quantised == nullptr || graph[id].outputs.size() != 1 || (pooled == nullptr && !conv_at(graph, &graph[id])))
    return false;
  const auto& [codes, shape] = graph.type(parts.inputs[0]);
  const Shape& weights = graph.shape(parts.inputs[1]);
  const Node* before = graph.producer(parts.inputs[0]);
  const auto* pointwise = before != nullptr ? before->op.as<Pointwise>() : nullptr;
  if (pointwise == nullptr || pointwise->program.empty() || graph.use_count(parts.inputs[0]) != 1 ||
      pointwise->program.instructions.back().operation.function != Function::quantize ||
      !suits_stem(weights, quantised->product.as<Conv>()->axes(shape, weights), codes, device))
    return false;
  const auto data = std::ranges::find_if(before->inputs, [&](ValueId input) { return !graph.constant(input); });
  if (data == before->inputs.end() || graph.shape(*data) != shape || size_of(graph.dtype(*data)) > 4) return false;

  parts.inputs.resize(1 + parameter_count(parts.head), ValueId::none);
  parts.inputs[0] = *data;
  for (const ValueId input : before->inputs) {
    if (input == *data) continue;
    const bool fits = is_scalar_constant(graph, input) || is_channel_constant(graph, input, shape[1]);
    if (!fits || !is_single(graph.dtype(input))) return false;
    parts.inputs.push_back(input);
  }
  parts.head =
      PreactivatedConv{led_by(pointwise->program, static_cast<int>(data - before->inputs.begin())), parts.head};
  Patch patch(graph, id);
  patch.absorb(*before);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

}  // namespace ferrule::cuda
