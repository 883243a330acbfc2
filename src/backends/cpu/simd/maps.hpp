// Elementwise functions over arrays.
#pragma once

#include "backends/cpu/simd/elementary.hpp"
#include "backends/cpu/simd/lines.hpp"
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
  if constexpr (function == Function::softplus) return HWY_NAMESPACE::softplus(x);
  if constexpr (function == Function::mish) return HWY_NAMESPACE::mish(x);
  const Vector gate = hard_gate(x, alpha, beta);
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
  if constexpr (function == floor) return hn::Floor(x);
  if constexpr (function == ceil) return hn::Ceil(x);
  if constexpr (function == round) return hn::Round(x);
  if constexpr (function == sign) return hn::IfThenElse(hn::Abs(x) > all(0), hn::CopySign(all(1), x), x);
  if constexpr (function == is_nan) return truth(hn::IsNaN(x));
  if constexpr (function == is_inf) return truth(hn::Abs(x) == all(infinity));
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
#pragma GCC unroll 2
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

template <Function function, class Several>
HWY_INLINE Several smooth_activation(const float* from) {
  const auto x = [&](int i) { return load(from + i * lanes); };
  if constexpr (function == Function::gelu) {
    const auto reach = [&](int i) { return hn::Min(hn::Abs(x(i)), all(normal_reach)); };
    const Several tail = power_of_two(log_normal_tail(Several::of(reach)), 1);
    return Several::of([&](int i) {
      // This is max(x, 0), but NaN for minus infinity, as the definition is.
      const Vector half = x(i) * all(0.5F);
      return hn::NegMulAdd(reach(i), tail[i], half + hn::Abs(half));
    });
  } else if constexpr (function == Function::erf) {
    // Beyond the series, it is 1 less twice the normal distribution's tail.
    const Several reaches =
        Several::of([&](int i) { return at_most(hn::Abs(x(i)) * all(1.41421356F), all(normal_reach)); });
    const Several tail = power_of_two(log_normal_tail(reaches), 1);
    const Several small = polynomial(Several::of([&](int i) { return x(i) * x(i); }), 1.12837917, -0.376126389,
                                     0.112837917, -0.0268661706, 0.00522397763, -0.000854832702);
    return Several::of([&](int i) {
      const Vector large = hn::CopySignToAbs(hn::NegMulAdd(all(2), tail[i], all(1)), x(i));
      return hn::IfThenElse(hn::Abs(x(i)) < all(0.5F), x(i) * small[i], large);
    });
  } else if constexpr (function == Function::tanh) {
    // The minimax fit up to 9.1, within 3e-8. From there on it rises past 1.
    const Several bounded = Several::of([&](int i) { return clamped(x(i), -11, 11); });
    const Several squares = Several::of([&](int i) { return bounded[i] * bounded[i]; });
    const Several above = polynomial(squares, 1, 0.133775011, 0.00349129178, 2.05341184e-05, 1.32429019e-08);
    const Several below = polynomial(squares, 1, 0.46710822, 0.0258609187, 0.000327842339, 7.73248019e-07);
    return Several::of([&](int i) { return clamped(bounded[i] * above[i] / below[i], -1, 1); });
  } else {
    const Several exponents = Several::of([&](int i) {
      const Vector cubic = x(i) * polynomial(x(i) * x(i), 1.5957691216, 1.5957691216 * 0.044715);
      return clamped(function == Function::gelu_tanh ? cubic : x(i), -88.7F, 87);
    });
    const Several divisors = power_of_two(exponents, -log2_e, 1);
    return Several::of([&](int i) { return (function == Function::sigmoid ? all(1) : x(i)) / divisors[i]; });
  }
}

/// The activations that networks spend their time in.
template <Function function>
void map_smooth(const MapCall& given) {
  const MapCall call = given;
  for_batches(call.count, [&]<class Several>(Index i, std::type_identity<Several>) __attribute__((always_inline)) {
    smooth_activation<function, Several>(call.operands[0] + i).store_at(call.result + i);
  });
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
  if (function == gelu) return map_smooth<gelu>;
  if (function == gelu_tanh) return map_smooth<gelu_tanh>;
  if (function == sigmoid) return map_smooth<sigmoid>;
  if (function == silu) return map_smooth<silu>;
  if (function == tanh) return map_smooth<tanh>;
  if (function == erf) return map_smooth<erf>;
  return map_among<identity, abs, neg, reciprocal, sqrt, rsqrt, exp, log, floor, ceil, round, sign, is_nan, is_inf,
                   logical_not, clamp, leaky_relu, elu, softplus, mish, hard_sigmoid, hard_swish, add, sub, mul, div,
                   min, max, prelu, equal, less, less_equal, logical_and, logical_or, logical_xor, where>(function);
}

template <bool ScalesVary, bool ShiftsVary>
void scale_rows_by(const Scaling& given) {
  const Scaling job = given;
  for (Index row = 0; row < job.rows; ++row) {
    const float* from = job.from.data + row * job.from.row;
    const float* scales = job.scales.data + row * job.scales.row;
    const float* shifts = job.shifts.data + row * job.shifts.row;
    const Vector scale = all(*scales);
    const Vector shift = all(*shifts);
    fill_line(job.to.data + row * job.to.row, job.columns, [&](auto read) {
      const Vector product = pinned(read(from) * (ScalesVary ? read(scales) : scale));
      return clamped(product + (ShiftsVary ? read(shifts) : shift), job.low, job.high);
    });
  }
}

inline void scale_rows(const Scaling& job) {
  if (job.scales.column == 0)
    return (job.shifts.column == 0 ? scale_rows_by<false, false> : scale_rows_by<false, true>)(job);
  (job.shifts.column == 0 ? scale_rows_by<true, false> : scale_rows_by<true, true>)(job);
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
