#include "backends/cpu/kernels/interpreter.hpp"

#include <utility>

#include "ops/element_functions.hpp"

namespace ferrule::cpu {
namespace {

constexpr Index most_elements = 256;

/// The type of the register that holds such a value.
constexpr DType held(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::boolean ? DType::f32 : dtype;
}

Tensor repeated(DType dtype, double value, Index count) {
  return broadcast_view(scalar_tensor(dtype, value).as(held(dtype)), {count}).as(held(dtype));
}

/// On truth values, the bitwise functions are the logical ones.
Function for_truth_values(Function function) {
  using enum Function;
  if (function == bitwise_not) return logical_not;
  if (function == bitwise_and) return logical_and;
  if (function == bitwise_or) return logical_or;
  return function == bitwise_xor ? logical_xor : function;
}

}  // namespace

void map_singly(const Elementwise& operation, const MapCall& call) {
  double x[most_elements];
  double y[most_elements];
  std::copy_n(call.operands[0], call.count, x);
  std::copy_n(call.operands[1], call.count, y);
  apply_to_reals(operation, std::span(x, call.count), std::span(y, call.count));
  std::transform(x, x + call.count, call.result, [](double value) { return static_cast<float>(value); });
}

Interpreter::Interpreter(const Routines& simd, const Program& program, std::span<const DType> inputs) : simd_(&simd) {
  std::vector<DType> types(inputs.begin(), inputs.end());
  types.resize(program.inputs, DType::f32);
  for (const Instruction& instruction : program.instructions) types.push_back(instruction.dtype);
  if (std::ranges::any_of(types, [](DType dtype) { return size_of(dtype) == 8; })) chunk_ = register_bytes / 8;
  operations_.reserve(program.instructions.size());
  for (const Instruction& instruction : program.instructions) {
    Operation& operation = operations_.emplace_back(Operation{instruction});
    if (instruction.is_literal) {
      operation.literal = repeated(instruction.dtype, instruction.operation.alpha, chunk_);
      continue;
    }
    std::array<int, 3>& operands = operation.instruction.operands;
    std::fill(operands.begin() + arity(instruction.operation.function), operands.end(), operands[0]);
    operation.operand_types = {types[operands[0]], types[operands[1]]};
    choose_map(operation, program.inputs);
  }
}

void Interpreter::choose_map(Operation& operation, int inputs) const {
  std::array<int, 3>& operands = operation.instruction.operands;
  const Function function = operation.instruction.operation.function;
  const DType dtype = operation.operand_types[function == Function::where ? 1 : 0];
  if (function == Function::pow && held(dtype) == DType::f32 && operands[1] >= inputs) {
    const Instruction& exponent = operations_[operands[1] - inputs].instruction;
    const double power = exponent.is_literal ? exponent.operation.alpha : 0;
    if (power == 2 || power == 3) {
      operands[1] = operands[0];
      operation.map = power == 2 ? simd_->map_for(Function::mul, DType::f32) : simd_->cube;
      return;
    }
  }
  if (function == Function::cast || held(dtype) != held(operation.operand_types[1])) return;
  operation.map = simd_->map_for(dtype == DType::boolean ? for_truth_values(function) : function, held(dtype));
}

/// Gives the values in `dtype`'s kind of register, rounded as storing them would.
void Interpreter::cast(const void* from, DType held_as, DType dtype, void* to, Index count) const {
  if (dtype == held(dtype)) return convert(*simd_, from, held_as, to, dtype, count);
  alignas(64) std::byte stored[register_bytes];
  convert(*simd_, from, held_as, stored, dtype, count);
  convert(*simd_, stored, dtype, to, held(dtype), count);
}

void Interpreter::convert_codes(const Operation& operation, MapCall call) const {
  const Instruction& instruction = operation.instruction;
  alignas(64) float floats[register_bytes / 4];
  if (instruction.operation.function == Function::dequantize) {
    convert(*simd_, call.operands[0], held(operation.operand_types[0]), floats, DType::f32, call.count);
    call.operands[0] = floats;
    return simd_->dequantise(call);
  }
  float* codes = std::exchange(call.result, floats);
  (is_float(instruction.dtype) ? simd_->unscale : simd_->quantise)(call);
  cast(floats, DType::f32, instruction.dtype, codes, call.count);
}

/// As the reference does.
void Interpreter::apply_singly(const Operation& operation, const MapCall& call) const {
  const Elementwise& function = operation.instruction.operation;
  const auto [first, second] = operation.operand_types;
  if (is_float(first) && held(first) == DType::f32 && held(second) == DType::f32) return map_singly(function, call);
  const auto in_type = [&]<class T>(T* x, T* y, const auto& apply) {
    convert(*simd_, call.operands[0], held(first), x, dtype_of<T>(), call.count);
    convert(*simd_, call.operands[1], held(second), y, dtype_of<T>(), call.count);
    apply();
    convert(*simd_, x, dtype_of<T>(), call.result, held(operation.instruction.dtype), call.count);
  };
  if (is_float(first) || is_float(second) || !apply_to_integers(function, first, 0, 0)) {
    double x[most_elements];
    double y[most_elements];
    return in_type(x, y, [&] { apply_to_reals(function, std::span(x, call.count), std::span(y, call.count)); });
  }
  Index x[most_elements];
  Index y[most_elements];
  in_type(x, y, [&] {
    apply_to_integers(function, operation.operand_types[0], std::span(x, call.count), std::span(y, call.count));
  });
}

void Interpreter::run_chunk(std::span<const TypedGrid> inputs, const TypedGrid& output, Index row, Index column,
                            Index rows, Index columns) const {
  constexpr int most_registers = Program::most_inputs + Program::most_instructions;
  alignas(64) float memory[most_registers][register_bytes / 4];
  const float* registers[most_registers];
  const Index count = rows * columns;
  const Index padded = (count + simd_->lanes - 1) & -simd_->lanes;
  const auto is_usable_in_place = [&](const TypedGrid& matrix, DType dtype) {
    return matrix.dtype == dtype && count == padded && matrix.grid.column == 1 &&
           (rows == 1 || matrix.grid.row == columns);
  };
  const auto in_register = [&](const float* data, DType dtype) {
    return TypedGrid{TypedGrid::of(data, columns, 1).grid, dtype};
  };

  int next = 0;
  for (const TypedGrid& whole : inputs) {
    const TypedGrid input = whole.at(row, column);
    const DType dtype = held(input.dtype);
    if (is_usable_in_place(input, dtype)) {
      registers[next++] = input.floats();
      continue;
    }
    // Ones are in the range of nearly every function, so they keep the last vector from any slow path.
    const auto size = static_cast<Index>(size_of(dtype));
    if (count < padded) std::fill(memory[next] + count * size / 4, memory[next] + padded * size / 4, 1.0F);
    copy_grid(*simd_, input, in_register(memory[next], dtype), rows, columns);
    registers[next] = memory[next];
    ++next;
  }
  const TypedGrid target = output.at(row, column);
  const DType result_type = held(operations_.back().instruction.dtype);
  for (const Operation& operation : operations_) {
    const Instruction& instruction = operation.instruction;
    if (instruction.is_literal) {
      registers[next++] = static_cast<const float*>(operation.literal.data());
      continue;
    }
    const auto [x, y, z] = instruction.operands;
    const bool writes_target = &operation == &operations_.back() && is_usable_in_place(target, result_type);
    const MapCall call{{registers[x], registers[y], registers[z]},
                       writes_target ? target.floats() : memory[next],
                       padded,
                       static_cast<float>(instruction.operation.alpha),
                       static_cast<float>(instruction.operation.beta)};
    if (operation.map != nullptr) {
      operation.map(call);
    } else if (instruction.operation.function == Function::cast) {
      cast(registers[x], held(operation.operand_types[0]), instruction.dtype, call.result, padded);
    } else if (instruction.operation.function == Function::quantize ||
               instruction.operation.function == Function::dequantize) {
      convert_codes(operation, call);
    } else {
      apply_singly(operation, call);
    }
    registers[next++] = call.result;
  }
  const float* result = registers[next - 1];
  if (result != target.floats()) copy_grid(*simd_, in_register(result, result_type), target, rows, columns);
}

void Interpreter::run(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const {
  // Short rows are gathered into one chunk. Longer ones of whole vectors can be used where they lie.
  const bool stands_alone = columns >= 8 * simd_->lanes && columns % simd_->lanes == 0 && output.grid.row != columns;
  const Index chunk_rows = stands_alone ? 1 : std::max<Index>(chunk_ / columns, 1);
  for (Index row = 0; row < rows; row += chunk_rows) {
    for (Index column = 0; column < columns; column += chunk_) {
      run_chunk(inputs, output, row, column, std::min(chunk_rows, rows - row), std::min(chunk_, columns - column));
    }
  }
}

}  // namespace ferrule::cpu
