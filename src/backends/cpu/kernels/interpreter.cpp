#include "backends/cpu/kernels/interpreter.hpp"

#include "base/half.hpp"
#include "ops/element_functions.hpp"

namespace ferrule::cpu {
namespace {

bool is_narrow_float(DType dtype) { return is_float(dtype) && dtype != DType::f64; }
bool fits_float(DType dtype) { return is_narrow_float(dtype) || dtype == DType::boolean; }

bool gives_truth(Function function) {
  using enum Function;
  return function == is_nan || function == is_inf || function == logical_not || function == cast || function == where ||
         (function >= equal && function <= logical_xor);
}

template <float (*change)(float)>
void map_each(const MapCall& call) {
  for (Index i = 0; i < call.count; ++i) call.result[i] = change(call.operands[0][i]);
}

float through_f16(float x) { return f16_to_float(float_to_f16(x)); }
float through_bf16(float x) { return bf16_to_float(float_to_bf16(x)); }
float truth_of(float x) { return x != 0 ? 1 : 0; }
float cube(float x) { return x * x * x; }

/// A cast to any other type ends the program, and happens as the result is stored.
Map cast_to(const Routines& simd, DType dtype) {
  if (dtype == DType::f16) return map_each<through_f16>;
  if (dtype == DType::bf16) return map_each<through_bf16>;
  return dtype == DType::boolean ? map_each<truth_of> : simd.map_for(Function::identity);
}

}  // namespace

bool Interpreter::accepts(const Program& program, std::span<const DType> inputs) {
  std::vector<DType> types(inputs.begin(), inputs.end());
  for (const Instruction& instruction : program.instructions) {
    types.push_back(instruction.dtype);
    if (instruction.is_literal) continue;
    const Function function = instruction.operation.function;
    const bool casts = function == Function::cast;
    if (!fits_float(instruction.dtype) && !(casts && &instruction == &program.instructions.back())) return false;
    if (instruction.dtype == DType::boolean && !gives_truth(function)) return false;
    for (int i = 0; i < arity(function); ++i) {
      const bool tests_integer = instruction.dtype == DType::boolean && is_integer(types[instruction.operands[i]]);
      const bool may_round =
          (casts && (instruction.dtype == DType::f32 || tests_integer)) || (function == Function::pow && i == 1);
      if (!may_round && !fits_float(types[instruction.operands[i]])) return false;
    }
  }
  return true;
}

Interpreter::Interpreter(const Routines& simd, const Program& program) : simd_(&simd) {
  for (const Instruction& instruction : program.instructions) {
    Operation operation{instruction};
    const Function function = instruction.operation.function;
    if (instruction.is_literal) {
      const Tensor value = scalar_tensor(instruction.dtype, instruction.operation.alpha).as(DType::f32);
      operation.literal.assign(chunk, value.values<float>()[0]);
    } else {
      operation.map = function == Function::cast ? cast_to(simd, instruction.dtype) : simd.map_for(function);
    }
    const int exponent = instruction.operands[1] - program.inputs;
    if (function == Function::pow && exponent >= 0 && !operations_[exponent].literal.empty()) {
      const float power = operations_[exponent].literal[0];
      if (power == 3) operation.map = map_each<cube>;
      if (power == 2) {
        operation.map = simd.map_for(Function::mul);
        operation.instruction.operands[1] = instruction.operands[0];
      }
    }
    operations_.push_back(std::move(operation));
  }
}

void Interpreter::apply_singly(const Elementwise& operation, const MapCall& call) {
  double x[chunk];
  double y[chunk];
  std::copy_n(call.operands[0], call.count, x);
  std::copy_n(call.operands[1], call.count, y);
  apply_to_reals(operation, std::span(x, call.count), std::span(y, call.count));
  std::transform(x, x + call.count, call.result, [](double value) { return static_cast<float>(value); });
}

void Interpreter::run_chunk(std::span<const TypedGrid> inputs, const TypedGrid& output, Index row, Index column,
                            Index rows, Index columns) const {
  constexpr int most_registers = Program::most_inputs + Program::most_instructions;
  alignas(64) float memory[most_registers][chunk];
  const float* registers[most_registers];
  const Index count = rows * columns;
  const Index padded = (count + simd_->lanes - 1) & -simd_->lanes;
  const auto is_usable_in_place = [&](const TypedGrid& matrix) {
    return matrix.dtype == DType::f32 && count == padded && matrix.grid.column == 1 &&
           (rows == 1 || matrix.grid.row == columns);
  };

  int next = 0;
  for (const TypedGrid& whole : inputs) {
    const TypedGrid input = whole.at(row, column);
    if (is_usable_in_place(input)) {
      registers[next++] = input.floats();
      continue;
    }
    copy_grid(*simd_, input, TypedGrid::of(memory[next], columns, 1), rows, columns);
    std::fill(memory[next] + count, memory[next] + padded, 1.0F);
    registers[next] = memory[next];
    ++next;
  }
  const TypedGrid target = output.at(row, column);
  for (const Operation& operation : operations_) {
    const Instruction& instruction = operation.instruction;
    if (instruction.is_literal) {
      registers[next++] = operation.literal.data();
      continue;
    }
    const auto [x, y, z] = instruction.operands;
    const MapCall call{{registers[x], registers[y], registers[z]},
                       &operation == &operations_.back() && is_usable_in_place(target) ? target.floats() : memory[next],
                       padded,
                       static_cast<float>(instruction.operation.alpha),
                       static_cast<float>(instruction.operation.beta)};
    operation.map != nullptr ? operation.map(call) : apply_singly(instruction.operation, call);
    registers[next++] = call.result;
  }
  const float* result = registers[next - 1];
  if (result != target.floats()) copy_grid(*simd_, TypedGrid::of(result, columns, 1), target, rows, columns);
}

void Interpreter::run(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const {
  // Short rows are gathered into one chunk. Longer ones of whole vectors can be used where they lie.
  const bool stands_alone = columns >= 8 * simd_->lanes && columns % simd_->lanes == 0 && output.grid.row != columns;
  const Index chunk_rows = stands_alone ? 1 : std::max<Index>(chunk / columns, 1);
  for (Index row = 0; row < rows; row += chunk_rows) {
    for (Index column = 0; column < columns; column += chunk) {
      run_chunk(inputs, output, row, column, std::min(chunk_rows, rows - row), std::min(chunk, columns - column));
    }
  }
}

}  // namespace ferrule::cpu
