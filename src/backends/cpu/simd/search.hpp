// Finding the elements that pass a test, where few do.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <bool inside>
Index find_by_range(const float* from, Index count, float low, float high, std::int32_t* positions) {
  Index found = 0;
  const auto test_singly = [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      positions[found] = static_cast<std::int32_t>(i);
      found += (static_cast<Index>(from[i] >= low) & static_cast<Index>(from[i] <= high)) ^ (inside ? 0 : 1);
    }
  };
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Vector x = load(from + i);
    const auto within = hn::And(x >= all(low), x <= all(high));
    if (inside ? !hn::AllFalse(tag, within) : !hn::AllTrue(tag, within)) test_singly(i, i + lanes);
  }
  test_singly(i, count);
  return found;
}

constexpr Index byte_lanes = 4 * lanes;

inline Index zeros_in_vector(const std::uint8_t* from) {
  const hn::Repartition<std::uint8_t, Tag> bytes;
  return static_cast<Index>(hn::CountTrue(bytes, hn::LoadU(bytes, from) == hn::Zero(bytes)));
}

inline Index count_set(const std::uint8_t* from, Index count) {
  Index zeros = 0;
  Index i = 0;
  for (; i + byte_lanes <= count; i += byte_lanes) zeros += zeros_in_vector(from + i);
  for (; i < count; ++i) zeros += static_cast<Index>(from[i] == 0);
  return count - zeros;
}

inline Index find_set(const std::uint8_t* from, Index count, std::int32_t* positions) {
  Index found = 0;
  for (Index first = 0; first < count; first += byte_lanes) {
    const Index last = std::min(first + byte_lanes, count);
    if (last - first == byte_lanes && zeros_in_vector(from + first) == byte_lanes) continue;
    for (Index i = first; i < last; ++i) {
      positions[found] = static_cast<std::int32_t>(i);
      found += static_cast<Index>(from[i] != 0);
    }
  }
  return found;
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
