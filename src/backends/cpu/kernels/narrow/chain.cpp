#include "backends/cpu/kernels/narrow/chain.hpp"

#include <numeric>

#include "base/elements.hpp"

namespace ferrule::cpu {
namespace {

using Kind = ChainStep::Kind;

class ChainWriter {
 public:
  /// A table is indexed by the register `table_index`, unless that is negative. With `simd`, steps may call its maps.
  ChainWriter(const Program& program, std::span<const DType> inputs, bool follows_product, int table_index,
              const Routines* simd = nullptr)
      : program_(program),
        table_index_(table_index),
        simd_(simd),
        registers_(program.result() + 1),
        current_(follows_product ? 0 : -1) {
    for (int i = 0; i < program.inputs; ++i) registers_[i] = {.dtype = inputs[i], .input = i == current_ ? -1 : i};
    for (int i = program.inputs; i <= program.result(); ++i) registers_[i].dtype = at(i).dtype;
  }

  std::optional<Chain> write() {
    const auto is_held = [](const Register& held) { return held.dtype == DType::f32 || is_integer_code(held.dtype); };
    if (!std::ranges::all_of(registers_, is_held)) return std::nullopt;
    if (current_ < 0 && table_index_ >= 0 && table_index_ < program_.inputs) start_with(table_index_);
    for (int number = program_.inputs; number <= program_.result(); ++number) {
      if (table_index_ >= 0 && current_ == table_index_) add_table();
      if (!registers_[number].is_tabulated && !at(number).is_literal && !add(number)) return std::nullopt;
    }
    if (current_ < 0 && registers_.back().input >= 0) start_with(program_.result());
    if (current_ != program_.result()) return std::nullopt;
    chain_.target_zero = zero_;
    return std::move(chain_);
  }

 private:
  struct Register {
    DType dtype = DType::f32;
    /// If it is not negative, the register is (that input - zero) * scale.
    int input = -1;
    int zero = 0;
    float scale = 1;
    bool is_tabulated = false;
  };

  const Instruction& at(int number) const { return program_.instructions[number - program_.inputs]; }
  bool is_literal(int number) const { return number >= program_.inputs && at(number).is_literal; }

  void start_with(int number) {
    const Register& held = registers_[number];
    chain_.first = held.input;
    chain_.first_zero = held.zero;
    multiply(held.scale);
    current_ = number;
  }

  void multiply(double factor) {
    if (factor != 1) chain_.steps.push_back({Kind::affine, static_cast<float>(factor)});
  }
  void divide(double divisor) {
    if (divisor != 1) chain_.steps.push_back({Kind::divide, static_cast<float>(divisor)});
  }

  /// Storing a code rounds it, so only one that is read again needs this.
  void round() {
    if (!std::exchange(is_unrounded_, false)) return;
    const ElementTraits& type = traits_of(registers_[current_].dtype);
    chain_.steps.push_back(
        {Kind::round, static_cast<float>(type.lowest - zero_), static_cast<float>(type.highest - zero_)});
  }

  /// Replaces all that follows from the current code alone.
  void add_table() {
    Program part;
    std::vector<int> places(registers_.size(), -1);
    places[current_] = 0;
    int last = current_;
    for (int number = program_.inputs; number <= program_.result(); ++number) {
      Instruction instruction = at(number);
      const auto operands =
          std::span(instruction.operands).first(instruction.is_literal ? 0 : arity(instruction.operation.function));
      for (int& operand : operands) operand = places[operand];
      if (number == current_ || std::ranges::count(operands, -1) > 0) continue;
      part.instructions.push_back(instruction);
      places[number] = part.result();
      if (!instruction.is_literal) registers_[last = number].is_tabulated = true;
    }
    if (last == current_) return;
    part.instructions.resize(places[last]);
    const DType dtype = registers_[current_].dtype;
    Integers codes(256);
    std::iota(codes.begin(), codes.end(), static_cast<Index>(traits_of(dtype).lowest));
    chain_.table = part.evaluate(std::array{integer_tensor({dtype, {256}}, codes)}).as(DType::f32);
    round();
    chain_.steps.push_back({.kind = Kind::lookup, .table = chain_.table.values<float>().data() + (zero_ - codes[0])});
    current_ = last;
    zero_ = 0;
  }

  bool add_unary(const Elementwise& operation) {
    const auto [function, alpha, beta] = operation;
    if (function == Function::dequantize) {
      round();
      if (zero_ != beta) chain_.steps.push_back({Kind::affine, 1, static_cast<float>(zero_ - beta)});
      multiply(alpha);
      return true;
    }
    if (registers_[current_].dtype != DType::f32) return false;
    if (function == Function::quantize) {
      divide(alpha);
      zero_ = static_cast<int>(beta);
      is_unrounded_ = true;
      return true;
    }
    const Kind kind = function == Function::clamp        ? Kind::clamp
                      : function == Function::leaky_relu ? Kind::leaky
                                                         : Kind::function;
    const Map map = simd_ != nullptr && arity(function) == 1 ? simd_->map_for(function, DType::f32) : nullptr;
    chain_.steps.push_back({.kind = kind, .a = static_cast<float>(alpha), .b = static_cast<float>(beta), .map = map});
    return kind != Kind::function || map != nullptr;
  }

  bool add_binary(Function function, int other) {
    if (registers_[current_].dtype != DType::f32 || registers_[other].dtype != DType::f32) return false;
    if (is_literal(other)) {
      const double number = at(other).operation.alpha;
      if (function == Function::prelu) chain_.steps.push_back({Kind::leaky, static_cast<float>(number)});
      if (function == Function::mul) multiply(number);
      if (function == Function::div) divide(number);
      if (function == Function::add) chain_.steps.push_back({Kind::affine, 1, static_cast<float>(number)});
      if (function == Function::sub) chain_.steps.push_back({Kind::affine, 1, -static_cast<float>(number)});
      return true;
    }
    const Register& operand = registers_[other];
    if (operand.input < 0 || function == Function::div) return false;
    ChainStep step{.kind = function == Function::mul     ? Kind::multiply
                           : function == Function::prelu ? Kind::prelu
                                                         : Kind::add,
                   .c = function == Function::sub ? -operand.scale : operand.scale,
                   .operand = operand.input,
                   .zero = operand.zero};
    if (step.kind == Kind::add && !chain_.steps.empty() && chain_.steps.back().kind == Kind::affine) {
      step.a = chain_.steps.back().a;
      step.b = chain_.steps.back().b;
      chain_.steps.pop_back();
    }
    chain_.steps.push_back(step);
    return true;
  }

  bool add(int number) {
    using enum Function;
    const Elementwise& operation = at(number).operation;
    const Function function = operation.function;
    int x = at(number).operands[0];
    int y = at(number).operands[1];
    if (function == dequantize && registers_[x].input >= 0) {
      registers_[number] = {DType::f32, x, static_cast<int>(operation.beta), static_cast<float>(operation.alpha)};
      return true;
    }
    if ((function == Function::add || function == mul) && (y == current_ || is_literal(x))) std::swap(x, y);
    if (current_ < 0 && registers_[x].input >= 0) start_with(x);
    if (x != current_) return false;
    const bool is_arithmetic =
        function == Function::add || function == sub || function == mul || function == div || function == prelu;
    if (!(is_arithmetic ? add_binary(function, y) : add_unary(operation))) return false;
    current_ = number;
    return true;
  }

  const Program& program_;
  int table_index_;
  const Routines* simd_;
  std::vector<Register> registers_;
  Chain chain_;
  /// The register that the value stands for. A code is the value plus `zero_`.
  int current_;
  int zero_ = 0;
  bool is_unrounded_ = false;
};

Plane plane_of(const TypedGrid& matrix) { return {matrix.grid.data, matrix.grid.row, matrix.dtype}; }

}  // namespace

std::optional<Chain> Chain::of(const Routines& simd, const Program& program, std::span<const DType> inputs,
                               bool follows_product) {
  if (std::optional<Chain> chain = ChainWriter(program, inputs, follows_product, -1).write()) return chain;
  for (int number = 0; number < program.result(); ++number) {
    if (!is_integer_code(number < program.inputs ? inputs[number]
                                                 : program.instructions[number - program.inputs].dtype))
      continue;
    if (std::optional<Chain> chain = ChainWriter(program, inputs, follows_product, number).write()) return chain;
  }
  return ChainWriter(program, inputs, follows_product, -1, &simd).write();
}

void Chain::run(const NarrowRoutines& simd, std::span<const TypedGrid> inputs, const TypedGrid& target, Index rows,
                Index columns, const ChainCall::Scaling* scaling) const {
  Plane operands[Program::most_inputs];
  std::ranges::transform(inputs, operands, plane_of);
  simd.chain(
      {operands, plane_of(inputs[first]), first_zero, scaling, steps, plane_of(target), target_zero, rows, columns});
}

}  // namespace ferrule::cpu
