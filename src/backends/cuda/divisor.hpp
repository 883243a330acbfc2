#pragma once

#include <bit>
#include <cstdint>

namespace ferrule::cuda {

/// A kernel parameter that divides numbers below 2^31. Mirrors `Divisor` in kernels/common.cuh.
struct Divisor {
  Divisor() = default;
  /// `divisor` is in [1, 2^31).
  explicit Divisor(std::int64_t divisor)
      : value(static_cast<std::uint32_t>(divisor)), shift(static_cast<std::uint32_t>(std::bit_width(value - 1))) {
    multiplier = static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - value) << 32) / value + 1);
  }

  std::uint32_t value = 1;
  std::uint32_t multiplier = 1;
  std::uint32_t shift = 0;
};

}  // namespace ferrule::cuda
