#include "plan/cell_programs.hpp"

namespace ferrule {
namespace {

/// Each function adds instructions and gives the register of its result.
class CellWriter {
 public:
  CellWriter(const Recurrence& op, std::int64_t direction, bool has_peepholes)
      : op_(op), activations_(op.activations_of(direction)), has_peepholes_(has_peepholes) {
    program_.inputs = op.cell == Recurrence::Cell::plain ? 1 : CellPrograms::first_peephole + (has_peepholes ? 3 : 0);
  }

  Program inner() && {
    if (op_.resets_first()) binary(mul, gate(0, 1), state);
    if (op_.cell == Recurrence::Cell::lstm) {
      const int admit = peeping_gate(0);
      const int kept = binary(mul, op_.couples_gates ? binary(sub, literal(1), admit) : peeping_gate(2), state);
      binary(add, kept, binary(mul, admit, gate(1, 3)));
    }
    return std::move(program_);
  }

  Program hidden() && {
    if (op_.cell == Recurrence::Cell::plain) gate(0, 0);
    if (op_.cell == Recurrence::Cell::gru) {
      const int fresh = gate(1, binary(add, 3, op_.resets_first() ? 2 : binary(mul, gate(0, 1), 2)));
      const int update = gate(0, 0);
      const int kept = binary(mul, update, state);
      binary(add, kept, binary(mul, binary(sub, literal(1), update), fresh));
    }
    if (op_.cell == Recurrence::Cell::lstm) {
      const int shown = peeping_gate(1);
      binary(mul, shown, activate(activations_[2], state));
    }
    return std::move(program_);
  }

 private:
  static constexpr int state = CellPrograms::state;
  static constexpr Function add = Function::add;
  static constexpr Function sub = Function::sub;
  static constexpr Function mul = Function::mul;

  int append(const Instruction& instruction) {
    program_.instructions.push_back(instruction);
    return program_.result();
  }
  int literal(double value) { return append({.is_literal = true, .operation = {.alpha = value}}); }
  int unary(const Elementwise& operation, int x) { return append({.operation = operation, .operands = {x}}); }
  int binary(Function function, int x, int y) { return append({.operation = {function}, .operands = {x, y}}); }
  int scaled(int x, double factor) { return binary(mul, x, literal(factor)); }

  int activate(const Activation& f, int x) {
    using enum Activation::Kind;
    if (f.kind == sigmoid) return unary({Function::sigmoid}, x);
    if (f.kind == tanh) return unary({Function::tanh}, x);
    if (f.kind == relu) return unary(Elementwise::relu(), x);
    if (f.kind == softplus) return unary({Function::softplus}, x);
    if (f.kind == leaky_relu) return unary({Function::leaky_relu, f.alpha}, x);
    if (f.kind == hard_sigmoid) return unary({Function::hard_sigmoid, f.alpha, f.beta}, x);
    if (f.kind == elu) return unary({Function::elu, f.alpha, 1}, x);
    if (f.kind == scaled_tanh) return scaled(unary({Function::tanh}, scaled(x, f.beta)), f.alpha);
    const int number = literal(f.kind == softsign ? 1 : f.kind == affine ? f.beta : f.alpha);
    if (f.kind == softsign) return binary(Function::div, x, binary(add, unary({Function::abs}, x), number));
    if (f.kind == affine) return binary(add, scaled(x, f.alpha), number);
    const int is_above = append({.operation = {Function::less}, .operands = {number, x}, .dtype = DType::boolean});
    return append({.operation = {Function::where}, .operands = {is_above, x, literal(0)}});
  }

  int gate(std::size_t activation, int sum) {
    return activate(activations_[activation], op_.clip > 0 ? unary({Function::clamp, -op_.clip, op_.clip}, sum) : sum);
  }
  int peeping_gate(int which) {
    return gate(0,
                has_peepholes_ ? binary(add, which, binary(mul, CellPrograms::first_peephole + which, state)) : which);
  }

  const Recurrence& op_;
  std::span<const Activation> activations_;
  bool has_peepholes_;
  Program program_;
};

}  // namespace

CellPrograms cell_programs(const Recurrence& op, std::int64_t direction, bool has_peepholes) {
  return {CellWriter(op, direction, has_peepholes).inner(), CellWriter(op, direction, has_peepholes).hidden()};
}

}  // namespace ferrule
