// The 8-bit codes of quantised tensors: int8, uint8 and the two FP8 formats. Real numbers become codes by rounding to
// even and saturating.
#pragma once

#include "common.cuh"

struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};

// Ada has the instructions too, but NVRTC offers them there only from 12.1.
#define CONVERTS_FP8 \
  (__CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ == 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201))

/// Added to a float below 2^22, it leaves the nearest whole number in the low bits. The conversion instructions
/// run at an eighth of an addition's rate.
constexpr float rounding_shift = 12582912;

/// `pack` makes a word of four codes, `real` reads code `lane` of one, and `rounded` is a real's code less the
/// zero point.
template <class T>
struct Code;

template <bool is_signed>
struct IntegerCode {
  static DEVICE float shifted(float x, float zero = 0) {
    return __fadd_rn(fminf(fmaxf(x, (is_signed ? -128 : 0) - zero), (is_signed ? 127 : 255) - zero), rounding_shift);
  }
  static DEVICE float rounded(float x, float zero) { return shifted(x, zero) - rounding_shift; }

  static DEVICE float real(u32 word, int lane) {
    const u32 biased = __byte_perm(is_signed ? word ^ 0x80808080 : word, 0x4B000000, 0x7440 + lane);
    return __uint_as_float(biased) - (is_signed ? 8388736.f : 8388608.f);
  }

  static DEVICE u32 pack(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 860
    // The assembler makes one full-rate instruction of each pair's conversions and packing.
    return prepend(a, b, prepend(c, d, 0));
#else
    const auto pair = [](float low, float high) {
      return __byte_perm(__float_as_uint(shifted(low)), __float_as_uint(shifted(high)), 0x40);
    };
    return __byte_perm(pair(a, b), pair(c, d), 0x5410);
#endif
  }

#if __CUDA_ARCH__ >= 860
  static DEVICE u32 prepend(float low, float high, u32 rest) {
    const int first = __float2int_rn(low), second = __float2int_rn(high);
    if (is_signed) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(second), "r"(first));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(second), "r"(first));
    }
    return rest;
  }
#endif
};

/// `largest` is the code of the largest finite number.
template <int mantissa_bits, u32 largest>
struct FloatCode {
  static DEVICE float rounded(float x, float /*zero*/) { return real(pack_pair(x, x), 0); }

  static DEVICE float real(u32 word, int lane) {
    const u32 byte = word >> 8 * lane & 0xFF;
    if (mantissa_bits == 2) return to_float(f16{(u16)(byte << 8)});
#if CONVERTS_FP8
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((u16)(word >> lane / 2 * 16)));
    return lane % 2 ? high_half(halves) : low_half(halves);
#else
    const u32 rest = (byte & 0x7F) == 0x7F ? 0x7E00 : (byte & 0x7F) << 7;
    return to_float(f16{(u16)((byte & 0x80) << 8 | rest)}) * 256;
#endif
  }

  static DEVICE u32 pack(float a, float b, float c, float d) { return pack_pair(a, b) | (u32)pack_pair(c, d) << 16; }

 private:
#if CONVERTS_FP8
  static DEVICE u16 pack_pair(float low, float high) {
    u16 pair;
    if (mantissa_bits == 3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    }
    return pair;
  }
#else
  /// Mirrors `float_to_f8` in base/half.hpp.
  static DEVICE u32 encode(float x) {
    constexpr u32 dropped = 23 - mantissa_bits, bias = (1 << (6 - mantissa_bits)) - 1;
    const u32 sign = __float_as_uint(x) >> 24 & 0x80, bits = __float_as_uint(x) & 0x7FFFFFFF;
    const u32 subnormal = __float_as_uint(fabsf(x) + __uint_as_float((128 - bias + dropped) << 23)) & 0x7F;
    const u32 normal = (bits - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    return sign | (x != x ? 0x7F : bits < (128 - bias) << 23 ? subnormal : min(normal, largest));
  }
  static DEVICE u16 pack_pair(float low, float high) { return encode(low) | encode(high) << 8; }
#endif
};

template <>
struct Code<i8> : IntegerCode<true> {};
template <>
struct Code<u8> : IntegerCode<false> {};
template <>
struct Code<e4m3> : FloatCode<3, 0x7E> {};
template <>
struct Code<e5m2> : FloatCode<2, 0x7B> {};

DEVICE float to_float(i8 code) { return Code<i8>::real((u8)code, 0); }
DEVICE float to_float(u8 code) { return Code<u8>::real(code, 0); }
DEVICE float to_float(e4m3 code) { return Code<e4m3>::real(code.bits, 0); }
DEVICE float to_float(e5m2 code) { return Code<e5m2>::real(code.bits, 0); }
DEVICE void assign(e4m3& target, float value) { target.bits = Code<e4m3>::pack(value, 0, 0, 0); }
DEVICE void assign(e5m2& target, float value) { target.bits = Code<e5m2>::pack(value, 0, 0, 0); }

/// `sum` plus the products of four codes of type T and four int8 weights.
template <class T>
DEVICE i32 dot4(u32 codes, u32 weights, i32 sum) {
#if __CUDA_ARCH__ >= 610
  if ((T)-1 < 0) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(weights));
  } else {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(weights));
  }
#else
#pragma unroll
  for (int shift = 0; shift < 32; shift += 8) sum += (T)(codes >> shift) * (i8)(weights >> shift);
#endif
  return sum;
}

/// What `quantize` gives: a code that has yet to be rounded, since that is quickest for four at a time. `zero` is a
/// literal. It is added after the rounding, as an odd one would move the ties.
template <class T>
struct Unrounded {
  float value, zero;
  DEVICE operator float() const {
    return zero == 0 ? Code<T>::rounded(value, 0) : Code<T>::rounded(value, zero) + zero;
  }
};
template <class T>
DEVICE float to_float(Unrounded<T> code) {
  return code;
}

/// A code less a zero point.
template <class T>
DEVICE float centred(T code, float zero) {
  return to_float(code) - zero;
}
template <class T>
DEVICE float centred(Unrounded<T> code, float zero) {
  return code.zero == zero ? Code<T>::rounded(code.value, zero) : code - zero;
}

/// A program's result as a float, which is still to be rounded if it is a code.
DEVICE float unrounded(float result) { return result; }
template <class T>
DEVICE float unrounded(Unrounded<T> result) {
  return result.zero == 0 ? result.value : (result.value + rounding_shift) - (rounding_shift - result.zero);
}
