#pragma once

#include "backends/cpu/kernels/copy.hpp"
#include "plan/program.hpp"

namespace ferrule::cpu {

/// Runs a program an instruction at a time, on chunks of floats that stay in the first cache.
class Interpreter {
 public:
  /// Whether floats can stand for every register: truth values as 0 and 1, and other types only at the two ends.
  static bool accepts(const Program& program, std::span<const DType> inputs);

  /// The program is not empty.
  Interpreter(const Routines& simd, const Program& program);

  /// The output may be the very memory of an input.
  void run(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const;

 private:
  static constexpr Index chunk = 256;

  struct Operation {
    Instruction instruction;
    /// Without one, it is a literal or goes element by element.
    Map map = nullptr;
    std::vector<float> literal;
  };

  void run_chunk(std::span<const TypedGrid> inputs, const TypedGrid& output, Index row, Index column, Index rows,
                 Index columns) const;
  static void apply_singly(const Elementwise& operation, const MapCall& call);

  const Routines* simd_;
  std::vector<Operation> operations_;
};

}  // namespace ferrule::cpu
