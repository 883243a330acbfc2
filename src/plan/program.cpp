#include "plan/program.hpp"

#include <bit>

#include "graph/define_op.hpp"
#include "ops/quantise.hpp"

namespace ferrule {
namespace {

DType result_dtype(const Program& program, DType copied) {
  return program.empty() ? copied : program.instructions.back().dtype;
}

/// Kernels keep 16-bit floats as f32 between instructions.
DType working_dtype(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype; }

/// For `quantize` and `dequantize`.
Tensor recoded(const Tensor& x, const Instruction& instruction) {
  const Tensor scale = scalar_tensor(DType::f32, instruction.operation.alpha);
  const Tensor zero = scalar_tensor(DType::f32, instruction.operation.beta);
  return instruction.operation.function == Function::quantize ? quantised(x, scale, zero, instruction.dtype)
                                                              : dequantised(x, scale, zero, DType::f32);
}

void describe_as_field(Fields& field, std::string_view name, std::string text) { field(name, text); }

}  // namespace

std::string Program::describe() const {
  std::string text = join(inputs);
  for (const Instruction& instruction : instructions) {
    const Elementwise& operation = instruction.operation;
    text += join(";", instruction.is_literal ? "literal" : to_string(operation.function), ":", instruction.dtype);
    for (int i = 0; !instruction.is_literal && i < arity(operation.function); ++i) {
      text += join(" r", instruction.operands[i]);
    }
    for (const double parameter : {operation.alpha, operation.beta}) {
      text += join(" ", std::bit_cast<std::uint64_t>(parameter));
    }
  }
  return text;
}

Tensor Program::evaluate(std::span<const Tensor> tensors) const {
  FERRULE_ASSERT(std::ssize(tensors) == inputs);
  std::vector<Tensor> registers;
  for (const Tensor& tensor : tensors) registers.push_back(tensor.as(working_dtype(tensor.dtype())));
  for (const Instruction& instruction : instructions) {
    Tensor result;
    if (instruction.is_literal) {
      result = scalar_tensor(instruction.dtype, instruction.operation.alpha);
    } else if (instruction.operation.function == Function::cast) {
      result = registers[instruction.operands[0]].as(instruction.dtype);
    } else if (instruction.operation.function == Function::quantize ||
               instruction.operation.function == Function::dequantize) {
      result = recoded(registers[instruction.operands[0]], instruction);
    } else {
      std::vector<Tensor> operands;
      for (int i = 0; i < arity(instruction.operation.function); ++i) {
        operands.push_back(registers[instruction.operands[i]]);
      }
      result = Op(instruction.operation).evaluate(operands).front();
    }
    registers.push_back(result.as(working_dtype(instruction.dtype)));
  }
  return registers.back().as(result_dtype(*this, tensors.back().dtype()));
}

void Pointwise::fields(Fields& field) const { describe_as_field(field, "program", program.describe()); }

Types Pointwise::infer(const Facts& in) const {
  Shape shape;
  for (std::size_t i = 0; i < in.size(); ++i) shape = broadcast_shapes(shape, in.shape(i));
  return {{result_dtype(program, in.dtype(0)), shape}};
}

void Pointwise::evaluate(const Arguments& in, Results out) const {
  copy_elements(broadcast_view(program.evaluate(in.all()), out[0].shape()), out[0]);
}

void Fused::fields(Fields& field) const {
  describe_as_field(field, "head", head.describe());
  describe_as_field(field, "epilogue", epilogue.describe());
}

Types Fused::infer(const Facts& in) const {
  std::vector<const Fact*> facts;
  for (std::size_t i = 0; i < head_inputs; ++i) facts.push_back(in.has(i) ? &in[i] : nullptr);
  Types types = head.infer(Facts(facts));
  types[0].dtype = result_dtype(epilogue, types[0].dtype);
  return types;
}

void Fused::evaluate(const Arguments& in, Results out) const {
  const std::vector<Tensor> results = head.evaluate(in.all().first(head_inputs));
  std::vector<Tensor> registers{results[0]};
  for (std::size_t i = head_inputs; i < in.size(); ++i) registers.push_back(in[i]);
  out[0] = epilogue.evaluate(registers);
  for (std::size_t i = 1; i < results.size(); ++i) out[i] = results[i];
}

FERRULE_DEFINE_PLAN_OP(Pointwise)
FERRULE_DEFINE_PLAN_OP(Fused)

}  // namespace ferrule
