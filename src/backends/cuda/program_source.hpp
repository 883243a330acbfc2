#pragma once

#include "plan/plan.hpp"

namespace ferrule::cuda {

/// The name, in kernels/convert.cuh, of the type that stores `dtype`, such as `f16`.
std::string_view storage_type(DType dtype);
/// The type that arithmetic on `dtype` uses: `float` for f16, bf16 and f32.
std::string_view value_type(DType dtype);

/// What a program gives: the `value_type` of its last register, or an `Unrounded` code if it ends by quantising.
std::string result_type(const Program& program, DType last_input);

/// The text of a device function `name` that runs `program` on one element, and of the includes it needs. It takes
/// the `value_type` of each of `inputs`, and returns its `result_type`.
std::string program_source(std::string_view name, const Program& program, std::span<const DType> inputs);

}  // namespace ferrule::cuda
