// The floats' micro-kernel, on words that each hold two BF16 numbers.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"
#include "backends/cpu/simd/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

enum class Bf16Pair : std::uint32_t {};

template <>
struct Arithmetic<Bf16Pair> {
  static HWY_INLINE Vector weights(const Bf16Pair* from) { return load(reinterpret_cast<const float*>(from)); }
  static HWY_INLINE void add(Vector& sum, Vector a, Vector b) {
    // An array that an asm names directly would stay in memory.
    auto raw = sum.raw;
    const auto left = a.raw;
    const auto right = b.raw;
#if HWY_ARCH_X86
    FERRULE_DOT("vdpbf16ps", raw, left, right);
#else
    asm(".arch armv8.2-a+bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(raw) : "w"(left), "w"(right));
#endif
    sum.raw = raw;
  }
};

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
