// The floating-point formats of 16 and 8 bits, as bit patterns. Conversions round to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace ferrule {

inline constexpr float largest_f16 = 65504.0F;

inline float f16_to_float(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t rest = (half & 0x7FFFU) << 13;
  if (rest >= 0x0F800000U) return std::bit_cast<float>(sign | rest | 0x7F800000U);
  if (rest >= 0x00800000U) return std::bit_cast<float>(sign | (rest + 0x38000000U));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(static_cast<float>(half & 0x3FFU) * 0x1p-24F));
}

inline std::uint16_t float_to_f16(float value) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000U;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
  if (bits >= 0x47800000U) return static_cast<std::uint16_t>(sign | (bits > 0x7F800000U ? 0x7E00U : 0x7C00U));
  if (bits < 0x38800000U) {
    // Adding one half leaves a subnormal's rounded digits at the bottom of the mantissa.
    return static_cast<std::uint16_t>(sign |
                                      (std::bit_cast<std::uint32_t>(std::bit_cast<float>(bits) + 0.5F) & 0x7FFU));
  }
  return static_cast<std::uint16_t>(sign | (bits - 0x38000000U + 0xFFFU + (bits >> 13 & 1U)) >> 13);
}

inline float bf16_to_float(std::uint16_t half) { return std::bit_cast<float>(std::uint32_t{half} << 16); }

inline std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return static_cast<std::uint16_t>(bits >> 16 | 0x40U);
  return static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

/// FP8 saturates: whatever is too large, infinity included, becomes the largest finite value.
template <int mantissa_bits, int bias, std::uint8_t largest>
std::uint8_t float_to_f8(float value) {
  constexpr int dropped = 23 - mantissa_bits;
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 24 & 0x80U;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
  if (bits > 0x7F800000U) return static_cast<std::uint8_t>(sign | 0x7FU);
  if (bits < (128U - bias) << 23) {
    // Beside this power of two, a float's last digit is a subnormal's.
    constexpr auto magic = std::bit_cast<float>((128U - bias + dropped) << 23);
    return static_cast<std::uint8_t>(sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(bits) + magic) & 0x7FU));
  }
  const std::uint32_t rounded =
      (bits - ((127U - bias) << 23) + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
  return static_cast<std::uint8_t>(sign | (rounded < largest ? rounded : largest));
}

inline std::uint8_t float_to_f8e4m3(float value) { return float_to_f8<3, 7, 0x7E>(value); }
inline std::uint8_t float_to_f8e5m2(float value) { return float_to_f8<2, 15, 0x7B>(value); }

inline float f8e4m3_to_float(std::uint8_t byte) {
  const std::uint32_t rest = (byte & 0x7FU) == 0x7FU ? 0x7E00U : (byte & 0x7FU) << 7;
  return f16_to_float(static_cast<std::uint16_t>((byte & 0x80U) << 8 | rest)) * 256;
}

inline float f8e5m2_to_float(std::uint8_t byte) { return f16_to_float(static_cast<std::uint16_t>(byte << 8)); }

}  // namespace ferrule
