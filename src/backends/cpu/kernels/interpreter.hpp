#pragma once

#include "backends/cpu/kernels/copy.hpp"
#include "plan/program.hpp"

namespace ferrule::cpu {

/// Runs a program an instruction at a time, on chunks that stay in the first cache. A register has its value's own
/// type, except that floats stand for 16-bit floats and, as 0 and 1, for truth values.
class Interpreter {
 public:
  /// The program is not empty. Without their types, the inputs are floats.
  Interpreter(const Routines& simd, const Program& program, std::span<const DType> inputs = {});

  /// The output may be the very memory of an input of its type.
  void run(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const;

 private:
  static constexpr Index register_bytes = 2048;

  struct Operation {
    Instruction instruction;
    /// Of the values of its first two operands.
    std::array<DType, 2> operand_types{};
    /// Without one, it is a literal, a cast or a conversion of codes, or goes element by element.
    Map map = nullptr;
    /// A register's worth of its value.
    Tensor literal;
  };

  /// The registers that a program of the form clamp(x * scale + shift) reads; -1 for what it lacks.
  struct Affine {
    int x = -1;
    int scale = -1;
    int shift = -1;
    Scaling job;
  };
  struct Registers;

  void choose_map(Operation& operation, int inputs) const;
  static std::optional<Affine> affine_of(const Program& program);
  bool run_affine(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const;
  Index run_in_place(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index columns) const;
  void run_chunks(std::span<const TypedGrid> inputs, const TypedGrid& output, Index rows, Index first,
                  Index last) const;
  void run_chunk(Registers& state, std::span<const TypedGrid> inputs, const TypedGrid& output, Index row, Index column,
                 Index rows, Index columns) const;
  void cast(const void* from, DType held_as, DType dtype, void* to, Index count) const;
  void convert_codes(const Operation& operation, MapCall call) const;
  void apply_singly(const Operation& operation, const MapCall& call) const;

  const Routines* simd_;
  std::vector<Operation> operations_;
  std::optional<Affine> affine_;
  /// Whether it is all logic, on truth values that stay bytes.
  bool is_logic_ = false;
  /// Whether all but its last instruction are literals, and that one has a map.
  bool is_one_map_ = false;
  /// The elements in a register.
  Index chunk_ = register_bytes / 4;
};

}  // namespace ferrule::cpu
