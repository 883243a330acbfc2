// The kernels for quantised steps.
#pragma once

#include "backends/cpu/kernels/narrow/epilogue.hpp"
#include "backends/cpu/kernels/narrow/panels.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cpu {

/// What `Backend::takes_quantised` answers.
bool has_quantised_kernel(const Graph& graph, const Node& node);

/// Any QuantisedProduct.
Candidate integer_gemm_candidate(const StepHandle& step, const Device& device);
/// These add nothing for a QuantisedProduct that they do not suit.
void add_integer_winograd_candidates(const StepHandle& step, const Device& device, std::vector<Candidate>& candidates);
void add_integer_depthwise_candidate(const StepHandle& step, const Device& widest, std::vector<Candidate>& candidates);

/// The code of a QuantisedProduct's input that stands for 0.
class InputZero {
 public:
  explicit InputZero(const Step& step)
      : fixed_(static_cast<Byte>(step.op.as<QuantisedProduct>()->input_zero)),
        flip_(unsigning_bits(step.inputs[0].layout.dtype)),
        is_dynamic_(step.has_input(QuantisedProduct::dynamic_zero)) {}

  Byte flip() const { return flip_; }
  Byte bits(const Call& call) const {
    return is_dynamic_ ? *static_cast<const Byte*>(call.reads[QuantisedProduct::dynamic_zero]) : fixed_;
  }
  int as_unsigned(const Call& call) const { return bits(call) ^ flip_; }

 private:
  Byte fixed_;
  Byte flip_;
  bool is_dynamic_;
};

inline TypedGrid sums_in(std::int32_t* words, Index pitch, DType dtype = DType::i32) {
  return {{reinterpret_cast<char*>(words), pitch, 1}, dtype};
}

/// The `WordProduct::ahead_step` that covers `bytes` in so many turns of tiles.
inline Index fetch_step(Index bytes, Index turns) {
  return std::min<Index>(bytes / std::max<Index>(turns, 1) + 1, 128);
}

}  // namespace ferrule::cpu
