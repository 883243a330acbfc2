// Chains of elementwise operators, run by one kernel or in the epilogue of another.
#pragma once

#include <array>

#include "ops/elementwise.hpp"

namespace ferrule {

struct Instruction {
  /// A literal has no operands, and its value is `operation.alpha`.
  bool is_literal = false;
  Elementwise operation;
  std::array<int, 3> operands{};
  /// The result's type in the model. Kernels hold every float narrower than f32 as f32, and round only at a cast.
  DType dtype = DType::f32;
};

/// Straight-line code for one element. Registers [0, inputs) hold the inputs, and instruction i writes register
/// `inputs + i`. The last register is the result, so with one input and no instructions it is a copy.
struct Program {
  int inputs = 1;
  std::vector<Instruction> instructions;

  static constexpr int most_inputs = 8;
  static constexpr int most_instructions = 32;

  bool empty() const { return instructions.empty(); }
  int result() const { return inputs + static_cast<int>(instructions.size()) - 1; }
  /// Equal texts mean equal programs.
  std::string describe() const;
  /// The reference. The inputs broadcast.
  Tensor evaluate(std::span<const Tensor> tensors) const;
};

/// A program over inputs that broadcast together.
struct Pointwise {
  static constexpr std::string_view name = "Pointwise";
  Program program;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// `head` on the first `head_inputs` inputs, then `epilogue` on its result (register 0) and the other inputs,
/// which broadcast to that result.
struct Fused {
  static constexpr std::string_view name = "Fused";
  Op head;
  std::size_t head_inputs = 0;
  Program epilogue;
  /// The head's own `keep_fp32`; the node's is that of the epilogue's end.
  bool head_keeps_fp32 = false;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
