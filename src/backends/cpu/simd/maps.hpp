// Elementwise functions over arrays.
#pragma once

#include "backends/cpu/simd/elementary.hpp"
#include "backends/cpu/simd/typed_maps.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

HWY_INLINE Vector truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, all(1)); }

template <Function function>
HWY_INLINE Vector activation(Vector x, float alpha, float beta) {
  using enum Function;
  if constexpr (function == clamp) return clamped(x, alpha, beta);
  if constexpr (function == leaky_relu) return sloped(x, all(alpha));
  if constexpr (function == elu) return all(beta) * hn::IfThenElse(x > all(0), x, all(alpha) * exponential_less_one(x));
  if constexpr (function == sigmoid) return all(1) / logistic_divisor(x);
  if constexpr (function == silu) return x / logistic_divisor(x);
  if constexpr (function == Function::softplus) return HWY_NAMESPACE::softplus(x);
  if constexpr (function == Function::mish) return HWY_NAMESPACE::mish(x);
  if constexpr (function == gelu_tanh) {
    return x / logistic_divisor(x * polynomial(x * x, 1.5957691216, 1.5957691216 * 0.044715));
  }
  const Vector gate = clamped(hn::MulAdd(all(alpha), x, all(beta)), 0, 1);
  return function == hard_swish ? x * gate : gate;
}

template <Function function>
HWY_INLINE Vector unary(Vector x, float alpha, float beta) {
  using enum Function;
  if constexpr (function == identity) return x;
  if constexpr (function == abs) return hn::Abs(x);
  if constexpr (function == neg) return hn::Neg(x);
  if constexpr (function == reciprocal) return all(1) / x;
  if constexpr (function == sqrt) return hn::Sqrt(x);
  if constexpr (function == rsqrt) return all(1) / hn::Sqrt(x);
  if constexpr (function == exp) return exponential(x);
  if constexpr (function == log) return logarithm(x);
  if constexpr (function == erf) return error_function(x);
  if constexpr (function == floor) return hn::Floor(x);
  if constexpr (function == ceil) return hn::Ceil(x);
  if constexpr (function == round) return hn::Round(x);
  if constexpr (function == sign) return hn::IfThenElse(hn::Abs(x) > all(0), hn::CopySign(all(1), x), x);
  if constexpr (function == is_nan) return truth(hn::IsNaN(x));
  if constexpr (function == is_inf) return truth(hn::Abs(x) == all(infinity));
  if constexpr (function == tanh) return hyperbolic_tangent(x);
  if constexpr (function == logical_not) return truth(x == all(0));
  return activation<function>(x, alpha, beta);
}

template <Function function>
HWY_INLINE Vector binary(Vector x, Vector y) {
  using enum Function;
  if constexpr (function == add) return x + y;
  if constexpr (function == sub) return x - y;
  if constexpr (function == mul || function == logical_and) return x * y;
  if constexpr (function == div) return x / y;
  if constexpr (function == min) return folded<Fold::min>(x, y);
  if constexpr (function == max || function == logical_or) return folded<Fold::max>(x, y);
  if constexpr (function == prelu) return sloped(x, y);
  if constexpr (function == equal) return truth(x == y);
  if constexpr (function == less) return truth(x < y);
  if constexpr (function == less_equal) return truth(x <= y);
  return hn::Abs(x - y);
}

template <Function function>
void map(const MapCall& given) {
  const MapCall call = given;
  const auto [x, y, z] = call.operands;
  for (Index i = 0; i < call.count; i += lanes) {
    if constexpr (arity(function) == 1) {
      store(unary<function>(load(x + i), call.alpha, call.beta), call.result + i);
    } else if constexpr (arity(function) == 2) {
      store(binary<function>(load(x + i), load(y + i)), call.result + i);
    } else {
      store(hn::IfThenElse(load(x + i) == all(0), load(z + i), load(y + i)), call.result + i);
    }
  }
}

/// In two passes: as one, the chain of dependent instructions is too long for the processor to overlap its turns.
inline void map_gelu(const MapCall& given) {
  const MapCall call = given;
  constexpr Index block = 256;
  HWY_ALIGN float logarithms[block];
  for (Index first = 0; first < call.count; first += block) {
    const float* x = call.operands[0] + first;
    const Index count = std::min(block, call.count - first);
    const auto reach = [&](Index i) { return hn::Min(hn::Abs(load(x + i)), all(normal_reach)); };
    for (Index i = 0; i < count; i += lanes) store(log_normal_tail(reach(i)), logarithms + i);
    for (Index i = 0; i < count; i += lanes) {
      const Vector tail = power_of_two(load(logarithms + i), 1);
      // This is max(x, 0), but NaN for minus infinity, as the definition is.
      const Vector half = load(x + i) * all(0.5F);
      store(hn::NegMulAdd(reach(i), tail, half + hn::Abs(half)), call.result + first + i);
    }
  }
}

template <Function... functions>
Map map_among(Function function) {
  Map found = nullptr;
  ((found = function == functions ? map<functions> : found), ...);
  return found;
}

inline Map map_for(Function function, DType dtype) {
  using enum Function;
  if (dtype != DType::f32) return typed_map_for(function, dtype);
  if (const Map found = elementary_map_for(function)) return found;
  if (function == gelu) return map_gelu;
  return map_among<identity, abs, neg, reciprocal, sqrt, rsqrt, exp, log, erf, floor, ceil, round, sign, is_nan, is_inf,
                   tanh, logical_not, clamp, leaky_relu, elu, sigmoid, silu, softplus, mish, gelu_tanh, hard_sigmoid,
                   hard_swish, add, sub, mul, div, min, max, prelu, equal, less, less_equal, logical_and, logical_or,
                   logical_xor, where>(function);
}

inline void cube(const MapCall& call) {
  for (Index i = 0; i < call.count; i += lanes) {
    const Vector x = load(call.operands[0] + i);
    store(x * x * x, call.result + i);
  }
}

template <bool Rounds>
void quantise(const MapCall& given) {
  const MapCall call = given;
  for (Index i = 0; i < call.count; i += lanes) {
    const Vector quotient = load(call.operands[0] + i) / all(call.alpha);
    store(Rounds ? hn::Round(quotient) + all(call.beta) : quotient, call.result + i);
  }
}

inline void dequantise(const MapCall& given) {
  const MapCall call = given;
  for (Index i = 0; i < call.count; i += lanes) {
    store((load(call.operands[0] + i) - all(call.beta)) * all(call.alpha), call.result + i);
  }
}

inline void damp(const MapCall& call) {
  const auto [x, y, z] = call.operands;
  for (Index i = 0; i < call.count; i += lanes) {
    const Vector base = hn::MulAdd(all(call.alpha), load(y + i), load(z + i));
    // Nearly every model has the exponent 3/4.
    const Vector root = hn::Sqrt(base);
    const Vector divisor = call.beta == 0.75F ? root * hn::Sqrt(root) : exponential(all(call.beta) * logarithm(base));
    store(load(x + i) / divisor, call.result + i);
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
