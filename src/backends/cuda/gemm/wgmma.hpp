#pragma once

#include <string>

#include "ferrule/tensor.hpp"

namespace ferrule::cuda {

/// One form of Hopper's warpgroup MMA: 64 x `n` accumulators, and 32 bytes of K. FP32 operands are taken as TF32.
struct Wgmma {
  DType a = DType::f16;
  DType b = DType::f16;
  std::int64_t n = 0;
  /// A is then `const u32 (&)[4]`. An operand in shared memory is the two words of its descriptor.
  bool a_in_registers = false;
  /// Whether B's rows run along N. Only 16-bit types can.
  bool transposes_b = false;

  /// The text of a struct `name` with the function `issue(accumulators, A, B, accumulates = true)`. The instruction
  /// lists every accumulator, which no template can do.
  std::string source(std::string_view name) const;
};

}  // namespace ferrule::cuda
