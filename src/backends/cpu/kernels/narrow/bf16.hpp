// Products that round both operands to BF16, and sum in FP32.
#pragma once

#include "backends/cpu/kernels/narrow/panels.hpp"

namespace ferrule::cpu {

inline bool may_round_to_bf16(const Step& step, const Device& device) {
  return step.precision == Precision::bf16 && device.simd->narrow->multiply_bf16 != nullptr;
}

/// The words from one rounded row to the next.
inline Index bf16_pitch(Index depth) { return round_up(divide_up(depth, 2), line_floats); }

/// For a float Conv, ConvTranspose or MatMul whose precision allows it.
void add_bf16_candidate(const Step& step, const Device& device, std::vector<Candidate>& candidates);

}  // namespace ferrule::cpu
