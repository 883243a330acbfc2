#pragma once

#include "backends/cpu/kernels/copy.hpp"
#include "backends/cpu/simd/narrow/routines.hpp"
#include "plan/program.hpp"

namespace ferrule::cpu {

/// A program in which one value passes through simple steps, as those round quantised layers do. It runs in registers.
/// Any function of a single code is such a step, since a table of 256 entries holds it.
struct Chain {
  std::vector<ChainStep> steps;
  /// The input that the value starts as.
  int first = 0;
  int first_zero = 0;
  int target_zero = 0;
  /// What a `lookup` points into.
  Tensor table;

  /// After a product, its result is input 0. Each instruction rounds, as in the reference.
  static std::optional<Chain> of(const Routines& simd, const Program& program, std::span<const DType> inputs,
                                 bool follows_product);

  /// The inputs and the target have neighbouring columns.
  void run(const NarrowRoutines& simd, std::span<const TypedGrid> inputs, const TypedGrid& target, Index rows,
           Index columns, const ChainCall::Scaling* scaling = nullptr) const;
};

inline bool is_integer_code(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

/// The bits that make codes of this type unsigned.
inline Byte unsigning_bits(DType dtype) { return dtype == DType::i8 ? 128 : 0; }

}  // namespace ferrule::cpu
