#include "backends/cpu/kernels/interpreter.hpp"

#include <cmath>
#include <utility>

#include "ops/element_functions.hpp"

namespace ferrule::cpu {
namespace {

constexpr Index most_elements = 512;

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

bool is_logical(const Instruction& instruction) {
  using enum Function;
  const Function function = for_truth_values(instruction.operation.function);
  return !instruction.is_literal && instruction.dtype == DType::boolean &&
         (function == logical_not || (function >= logical_and && function <= logical_xor));
}

/// Whether the floats of a MapCall can give the bounds of a clamp of integers.
bool has_plain_bounds(const Elementwise& clamp, DType dtype) {
  const auto is_plain = [&](double bound) {
    return bound == std::trunc(bound) && (dtype == DType::u8 ? bound >= 0 && bound <= 255 : std::abs(bound) <= 0x1p24);
  };
  return (clamp.alpha == -HUGE_VAL || is_plain(clamp.alpha)) && (clamp.beta == HUGE_VAL || is_plain(clamp.beta));
}

}  // namespace

Index divide_singly(Function function, Index x, Index y) {
  return apply_to_integers({function}, DType::i64, x, y).value_or(0);
}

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
  const auto all_are = [&](DType dtype) { return std::ranges::count(types, dtype) == std::ssize(types); };
  if (all_are(DType::f32)) affine_ = affine_of(program);
  is_logic_ = all_are(DType::boolean) && std::ranges::all_of(program.instructions, is_logical);
  if (is_logic_) std::ranges::fill(types, DType::u8);
  operations_.reserve(program.instructions.size());
  for (Instruction instruction : program.instructions) {
    if (is_logic_) {
      instruction.dtype = DType::u8;
      instruction.operation.function = for_truth_values(instruction.operation.function);
    }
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
  is_one_map_ = operations_.back().map != nullptr &&
                std::ranges::count(program.instructions, false, &Instruction::is_literal) == 1;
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
  if (function == Function::clamp && !is_float(dtype) && !has_plain_bounds(operation.instruction.operation, dtype))
    return;
  operation.map = simd_->map_for(dtype == DType::boolean ? for_truth_values(function) : function, held(dtype));
}

std::optional<Interpreter::Affine> Interpreter::affine_of(const Program& program) {
  const auto is_given = [&](int index) {
    return index < program.inputs || program.instructions[index - program.inputs].is_literal;
  };
  Affine found;
  int current = -1;
  int stage = 0;
  for (int index = program.inputs; index <= program.result(); ++index) {
    const Instruction& instruction = program.instructions[index - program.inputs];
    if (instruction.is_literal) continue;
    const auto [function, alpha, beta] = instruction.operation;
    const int own = function == Function::mul ? 1 : function == Function::add ? 2 : function == Function::clamp ? 3 : 0;
    int x = instruction.operands[0];
    int y = instruction.operands[1];
    if (own < 3 && y == current) std::swap(x, y);
    if (own <= stage || (stage == 0 ? !is_given(x) : x != current) || (own < 3 && !is_given(y))) return std::nullopt;
    if (stage == 0) found.x = x;
    if (own < 3) (own == 1 ? found.scale : found.shift) = y;
    if (own == 3) found.job = {.low = static_cast<float>(alpha), .high = static_cast<float>(beta)};
    stage = own;
    current = index;
  }
  return current == program.result() ? std::optional(found) : std::nullopt;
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

struct Interpreter::Registers {  // NOLINT(cppcoreguidelines-pro-type-member-init): each is written before it is read
  static constexpr int most = Program::most_inputs + Program::most_instructions;
  alignas(64) float memory[most][register_bytes / 4];
  /// A bit for each input that is the same in every chunk, and is in its memory already.
  unsigned kept = 0;
};

void Interpreter::run_chunk(Registers& state, std::span<const TypedGrid> inputs, const TypedGrid& output, Index row,
                            Index column, Index rows, Index columns) const {
  auto& memory = state.memory;
  const float* registers[Registers::most];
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
    if (count < padded) std::fill(memory[next] + divide_up(count * size, 4), memory[next] + padded * size / 4, 1.0F);
    if ((state.kept >> next & 1U) == 0) copy_grid(*simd_, input, in_register(memory[next], dtype), rows, columns);
    if (input.grid.row == 0) state.kept |= 1U << next;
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

void Interpreter::run_chunks(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index first,
                             Index last) const {
  // Short rows are gathered into one chunk. Longer ones of whole vectors can be used where they lie.
  const Index columns = last - first;
  const bool stands_alone = columns >= 16 * simd_->lanes && columns % simd_->lanes == 0 && output.grid.row != columns;
  const Index chunk_rows = stands_alone ? 1 : std::max<Index>(chunk_ / columns, 1);
  Registers registers;
  for (Index row = 0; row < rows; row += chunk_rows) {
    for (Index column = first; column < last; column += chunk_) {
      if (columns > chunk_) registers.kept = 0;
      run_chunk(registers, inputs, output, row, column, std::min(chunk_rows, rows - row),
                std::min(chunk_, last - column));
    }
  }
}

bool Interpreter::run_affine(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows,
                             Index columns) const {
  if (!affine_ || columns < 2 * simd_->lanes || output.dtype != DType::f32 || output.grid.column != 1) return false;
  static constexpr float one = 1;
  static constexpr float nothing = -0.0F;
  const auto grid_of = [&](int index, const float* otherwise) -> Grid<const float> {
    if (index < 0) return {otherwise, 0, 0};
    if (index < std::ssize(inputs)) return {inputs[index].floats(), inputs[index].grid.row, inputs[index].grid.column};
    return {static_cast<const float*>(operations_[index - inputs.size()].literal.data()), 0, 0};
  };
  Scaling job{rows,
              columns,
              grid_of(affine_->x, nullptr),
              grid_of(affine_->scale, &one),
              grid_of(affine_->shift, &nothing),
              {output.floats(), output.grid.row},
              affine_->job.low,
              affine_->job.high};
  if (job.from.column != 1) std::swap(job.from, affine_->scale >= 0 ? job.scales : job.shifts);
  if (job.from.column != 1 || (job.scales.column | job.shifts.column | 1) != 1) return false;
  simd_->scale_rows(job);
  return true;
}

/// A single map needs no registers if its operands are lines or literals. Gives the columns that it has done.
Index Interpreter::run_in_place(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows,
                                Index columns) const {
  const Operation& operation = operations_.back();
  const auto is_line = [](const TypedGrid& matrix) {
    return matrix.grid.column == 1 && matrix.dtype == held(matrix.dtype);
  };
  if (!is_one_map_ || columns < 4 * simd_->lanes || output.grid.column != 1 ||
      output.dtype != operation.instruction.dtype || !std::ranges::all_of(inputs, is_line)) {
    return 0;
  }
  const Map map = is_line(output)
                      ? operation.map
                      : simd_->comparison_for(operation.instruction.operation.function, operation.operand_types[0]);
  if (map == nullptr) return 0;
  const auto [x, y, z] = operation.instruction.operands;
  const Index whole = columns & -simd_->lanes;
  const Index piece = operations_.size() > 1 ? chunk_ : whole;
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < whole; column += piece) {
      const auto operand = [&](int index) {
        return index < std::ssize(inputs)
                   ? inputs[index].at(row, column).floats()
                   : static_cast<const float*>(operations_[index - inputs.size()].literal.data());
      };
      map({{operand(x), operand(y), operand(z)},
           output.at(row, column).floats(),
           std::min(piece, whole - column),
           static_cast<float>(operation.instruction.operation.alpha),
           static_cast<float>(operation.instruction.operation.beta)});
    }
  }
  return whole;
}

void Interpreter::run(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const {
  if (is_logic_ && inputs[0].dtype == DType::boolean) {
    std::array<TypedGrid, Program::most_inputs> bytes;
    std::ranges::transform(inputs, bytes.begin(),
                           [](const TypedGrid& input) { return TypedGrid{input.grid, DType::u8}; });
    const TypedGrid target{output.grid, output.dtype == DType::boolean ? DType::u8 : output.dtype};
    return run(std::span(bytes).first(inputs.size()), target, rows, columns);
  }
  const auto is_dense = [&](const TypedGrid& matrix) { return matrix.grid.column == 1 && matrix.grid.row == columns; };
  if (is_dense(output) && std::ranges::all_of(inputs, is_dense)) columns *= std::exchange(rows, 1);
  const Index done = run_in_place(inputs, output, rows, columns);
  if (done == 0 && run_affine(inputs, output, rows, columns)) return;
  if (done < columns) run_chunks(inputs, output, rows, done, columns);
}

}  // namespace ferrule::cpu
