// The elementwise functions of real numbers that C lacks. Those for `float` are cheap enough for an epilogue.
#pragma once

#include "convert.cuh"

namespace maths {

constexpr float log2_e = 1.44269504f;

DEVICE float infinity() { return __uint_as_float(0x7F800000u); }

// One instruction each, and good to about two units in the last place.
DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// x / count for a whole count, given its `quick_reciprocal`. One correction makes 41 / 41 exactly 1.
DEVICE float quotient(float x, float count, float reciprocal) {
  const float guess = x * reciprocal;
  return fabsf(guess) < infinity() ? fmaf(fmaf(-guess, count, x), reciprocal, guess) : guess;
}

/// A product that is rounded before it is used, where the compiler would fuse it with an addition.
DEVICE float rounded_product(float x, float y) { return __fmul_rn(x, y); }
DEVICE double rounded_product(double x, double y) { return __dmul_rn(x, y); }

DEVICE float quick_exp(float x) { return quick_exp2(x * log2_e); }

// Both pass on a NaN from either side.
template <class T>
DEVICE T max(T x, T y) {
  return x > y || x != x ? x : y;
}
template <class T>
DEVICE T min(T x, T y) {
  return x < y || x != x ? x : y;
}
// For a bound that is not NaN.
template <class T>
DEVICE T at_least(T x, T bound) {
  return x < bound ? bound : x;
}
template <class T>
DEVICE T at_most(T x, T bound) {
  return x > bound ? bound : x;
}
#if __CUDA_ARCH__ >= 800
DEVICE float max(float x, float y) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
}
DEVICE float min(float x, float y) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
}
/// For two halves in each word.
DEVICE u32 max_of_pairs(u32 x, u32 y) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}
DEVICE u32 min_of_pairs(u32 x, u32 y) {
  asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}
/// `pack_halves`, with negative numbers as zeros.
DEVICE u32 rectified_pair(float low, float high) {
  u32 pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE float at_least(float x, float bound) { return max(x, bound); }
DEVICE float at_most(float x, float bound) { return min(x, bound); }
#endif

DEVICE double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }
DEVICE float sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(x * -log2_e)); }

DEVICE double tanh(double x) { return ::tanh(x); }
DEVICE float tanh(float x) {
  // Near zero the subtraction would lose digits, and the series is exact enough.
  const float square = x * x;
  const float series = fmaf(x * square, fmaf(square, 2.f / 15, -1.f / 3), x);
  return square < 1.f / 64 ? series : fmaf(-2.f, quick_reciprocal(1 + quick_exp2(x * (2 * log2_e))), 1.f);
}

template <class T>
DEVICE T softplus(T x) {
  return at_least(x, (T)0) + log1p(exp(-fabs(x)));
}

DEVICE double mish(double x) { return x * ::tanh(softplus(x)); }
DEVICE float mish(float x) {
  const float power = quick_exp2(fminf(x, 20.f) * log2_e), part = power * (power + 2);
  return x * (part * quick_reciprocal(part + 2));
}

DEVICE double gelu(double x) { return 0.5 * x * erfc(x * -0.7071067811865476); }
DEVICE float gelu(float x) {
  // A minimax fit of the logarithm of the normal distribution's tail. The result is within 2e-7.
  const float t = fminf(fabsf(x), 6.f);
  float tail = fmaf(t, 2.79864613e-05f, -0.000722929756f);
  tail = fmaf(t, fmaf(t, tail, 0.00792248405f), -0.0531562995f);
  tail = fmaf(t, fmaf(t, tail, -0.458970928f), -1.15113382f);
  // The last term is max(x, 0), but NaN for minus infinity, as the definition is.
  return fmaf(-t, quick_exp2(fmaf(t, tail, -1.f)), fmaf(0.5f, fabsf(x), 0.5f * x));
}

template <class T>
DEVICE T gelu_tanh(T x) {
  return x * sigmoid(x * ((T)1.5957691216057308 + (T)0.07135481627260025 * (x * x)));
}
template <class T>
DEVICE T silu(T x) {
  return x * sigmoid(x);
}
template <class T>
DEVICE T hard_sigmoid(T x, T alpha, T beta) {
  return at_most(at_least(alpha * x + beta, (T)0), (T)1);
}
template <class T>
DEVICE T sign(T x) {
  return x > 0 ? (T)1 : x < 0 ? (T)-1 : x;
}
template <class T>
DEVICE T mod(T x, T y) {
  const T rest = fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
/// The tests fold away for an exponent that is a literal.
template <class T>
DEVICE T pow(T x, T y) {
  return y == 2 ? x * x : y == 3 ? x * x * x : ::pow(x, y);
}

}  // namespace maths
