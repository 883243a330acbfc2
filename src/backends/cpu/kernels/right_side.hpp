#pragma once

#include "backends/cpu/kernels/family.hpp"

namespace ferrule::cpu {

/// Whether one right-hand side of a MatMul serves every row.
inline bool shares_right(const Step& step) {
  const Shape& right = step.inputs[1].shape();
  return right.count() == right[-2] * right[-1];
}

/// An input of a MatMul, stretched along the output's leading axes.
inline Layout stretched(const Step& step, std::size_t input) {
  Shape shape = step.outputs[0].shape();
  shape[-2] = step.inputs[input].shape()[-2];
  shape[-1] = step.inputs[input].shape()[-1];
  return broadcast(step.inputs[input].layout, shape);
}

/// The constant right-hand side of a MatMul, as [panels, depth, panel].
///
/// Many models were trained in 16 bits and only exported in 32. A large matrix whose every element is exactly a 16-bit
/// float is kept as one. The results have the same bits, and a product of few rows reads half as much memory.
struct RightSide {
  DType dtype = DType::f32;
  std::shared_ptr<void> memory;
  Index bytes = 0;

  const float* at(Index element) const {
    return reinterpret_cast<const float*>(static_cast<const char*>(memory.get()) + element * size_of(dtype));
  }
};

/// Of the step's input 1, shared between plans.
std::shared_ptr<const RightSide> packed_right_side(const Step& step, const Device& device);

}  // namespace ferrule::cpu
