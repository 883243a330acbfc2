#pragma once

#include "plan/plan.hpp"

namespace ferrule::cuda {

/// The name, in kernels/convert.cuh, of the type that stores `dtype`, such as `f16`.
std::string_view storage_type(DType dtype);
/// The type that arithmetic on `dtype` uses: `float` for f16, bf16 and f32.
std::string_view value_type(DType dtype);

/// The text of a device function `name` that runs `program` on one element, and of the includes it needs. It takes
/// the `value_type` of each of `inputs`, and returns that of the result.
std::string program_source(std::string_view name, const Program& program, std::span<const DType> inputs);

/// `program_source` for `float epilogue(float result, float extra...)`.
std::string epilogue_source(const Step& step);

}  // namespace ferrule::cuda
