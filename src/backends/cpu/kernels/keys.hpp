// A float and its place in one number, so that sorting the numbers ranks the floats.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace ferrule::cpu {

/// A greater value has a greater key, NaN the greatest. Among equal values, the lower place has.
using Key = std::uint64_t;
constexpr std::uint32_t sign_bit = 0x80000000U;

inline Key key_of(float value, std::int64_t place) {
  const auto bits = std::bit_cast<std::uint32_t>(value == 0 ? 0.0F : value);
  const std::uint32_t ordered = (bits & sign_bit) != 0 ? ~bits : bits | sign_bit;
  return Key{std::isnan(value) ? ~0U : ordered} << 32 | ~static_cast<std::uint32_t>(place);
}

inline float value_of(Key key) {
  const auto bits = static_cast<std::uint32_t>(key >> 32);
  return std::bit_cast<float>((bits & sign_bit) != 0 ? bits & ~sign_bit : ~bits);
}

inline std::int64_t place_of(Key key) { return ~static_cast<std::uint32_t>(key); }

}  // namespace ferrule::cpu
