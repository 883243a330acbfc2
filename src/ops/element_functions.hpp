// The definition of each Function on single elements.
#pragma once

#include "ops/elementwise.hpp"

namespace ferrule {

/// Replaces each `x[i]` by the function of it and `y[i]`. Truth values are 0 and 1. Not for `where`.
void apply_to_reals(const Elementwise& op, std::span<double> x, std::span<const double> y);

/// The exact result for integers or truth values of type `dtype`, before it wraps round into that type. There is
/// none for a function that only real numbers define.
std::optional<std::int64_t> apply_to_integers(const Elementwise& op, DType dtype, std::int64_t x, std::int64_t y);
/// The same for each `x[i]` and `y[i]`, of a function that integers define. The results replace `x`.
void apply_to_integers(const Elementwise& op, DType dtype, std::span<std::int64_t> x, std::span<const std::int64_t> y);

}  // namespace ferrule
