// The commonest elementwise functions of integers and of doubles, as loops that the compiler vectorises.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <Function function, class T>
HWY_INLINE bool holds(T x, T y) {
  return function == Function::equal ? x == y : function == Function::less ? x < y : x <= y;
}

template <Function function, class T>
HWY_INLINE auto typed_result(T x, T y) {
  using enum Function;
  // Unsigned arithmetic wraps round where signed would be undefined.
  using Wrapping = std::conditional_t < !std::is_integral_v<T>, T, std::conditional_t < sizeof(T) == 8, std::uint64_t,
        std::uint32_t >>
      ;
  const auto a = static_cast<Wrapping>(x);
  const auto b = static_cast<Wrapping>(y);
  if constexpr (function == equal || function == less || function == less_equal)
    return holds<function>(x, y) ? 1.0F : 0.0F;
  if constexpr (function == add) return static_cast<T>(a + b);
  if constexpr (function == sub) return static_cast<T>(a - b);
  if constexpr (function == mul) return static_cast<T>(a * b);
  if constexpr (function == neg) return static_cast<T>(-a);
  if constexpr (function == abs) return static_cast<T>(x > 0 ? a : -a);
  if constexpr (function == min) return x < y ? x : y;
  if constexpr (function == max) return x < y ? y : x;
  if constexpr (function == bitwise_and) return static_cast<T>(a & b);
  if constexpr (function == bitwise_or) return static_cast<T>(a | b);
  if constexpr (function == bitwise_xor) return static_cast<T>(a ^ b);
  if constexpr (function == div) return x / y;
  if constexpr (function == logical_not) return static_cast<T>(x == 0);
  if constexpr (function == logical_and) return static_cast<T>((x != 0) & (y != 0));
  if constexpr (function == logical_or) return static_cast<T>((x | y) != 0);
  if constexpr (function == logical_xor) return static_cast<T>((x != 0) != (y != 0));
  if constexpr (function == shift_left) return static_cast<T>(b < 8 * sizeof b ? a << b % (8 * sizeof b) : 0);
  if constexpr (function == shift_right) return static_cast<T>(x >> std::min<Wrapping>(b, 8 * sizeof b - 1));
}

/// A bound that is not infinite is a whole number of the type.
template <class T>
void typed_clamp(const MapCall& given) {
  const MapCall call = given;
  const T low = std::isinf(call.alpha) ? std::numeric_limits<T>::min() : static_cast<T>(call.alpha);
  const T high = std::isinf(call.beta) ? std::numeric_limits<T>::max() : static_cast<T>(call.beta);
  const auto* x = reinterpret_cast<const T*>(call.operands[0]);
  auto* result = reinterpret_cast<T*>(call.result);
#pragma omp simd
  for (Index i = 0; i < call.count; ++i) {
    const T raised = x[i] < low ? low : x[i];
    result[i] = raised > high ? high : raised;
  }
}

/// A quotient or a remainder of signed integers. Those of 32 bits, with positive divisors, are divided as doubles.
template <Function function, class T>
void typed_division(const MapCall& given) {
  const MapCall call = given;
  const auto* x = reinterpret_cast<const T*>(call.operands[0]);
  const auto* y = reinterpret_cast<const T*>(call.operands[1]);
  auto* result = reinterpret_cast<T*>(call.result);
  std::uint64_t excess = 0;
#pragma omp simd reduction(| : excess)
  for (Index i = 0; i < call.count; ++i) {
    excess |= (static_cast<std::uint64_t>(x[i]) + 0x80000000U) >> 32U |
              (static_cast<std::uint64_t>(y[i]) | (static_cast<std::uint64_t>(y[i]) - 1)) >> 31U;
  }
  if (excess != 0) {
    for (Index i = 0; i < call.count; ++i) result[i] = static_cast<T>(divide_singly(function, x[i], y[i]));
    return;
  }
#pragma omp simd
  for (Index i = 0; i < call.count; ++i) {
    const auto dividend = static_cast<std::int32_t>(x[i]);
    const auto divisor = static_cast<std::int32_t>(y[i]);
    const auto quotient = static_cast<std::int32_t>(static_cast<double>(dividend) / divisor);
    const std::int32_t remainder = dividend - quotient * divisor;
    if constexpr (function == Function::div) result[i] = quotient;
    if constexpr (function == Function::floor_div) result[i] = quotient + (remainder >> 31);
    if constexpr (function == Function::fmod) result[i] = remainder;
    if constexpr (function == Function::mod) result[i] = remainder + (remainder >> 31 & divisor);
  }
}

template <Function function, class T>
void typed_map(const MapCall& given) {
  const MapCall call = given;
  const auto* x = reinterpret_cast<const T*>(call.operands[0]);
  const auto* y = reinterpret_cast<const T*>(call.operands[arity(function) - 1]);
  auto* result = reinterpret_cast<decltype(typed_result<function>(*x, *y))*>(call.result);
#pragma omp simd
  for (Index i = 0; i < call.count; ++i) result[i] = typed_result<function>(x[i], y[i]);
}

template <class T>
void typed_where(const MapCall& given) {
  const MapCall call = given;
  const float* condition = call.operands[0];
  const auto* x = reinterpret_cast<const T*>(call.operands[1]);
  const auto* y = reinterpret_cast<const T*>(call.operands[2]);
  auto* result = reinterpret_cast<T*>(call.result);
#pragma omp simd
  for (Index i = 0; i < call.count; ++i) {
    const T chosen = x[i];
    const T other = y[i];
    result[i] = condition[i] != 0 ? chosen : other;
  }
}

template <class T, Function... functions>
Map typed_map_among(Function function) {
  Map found = nullptr;
  ((found = function == functions ? typed_map<functions, T> : found), ...);
  return found;
}

template <class T>
Map integer_map(Function function) {
  using enum Function;
  if (function == clamp) return typed_clamp<T>;
  if constexpr (std::is_signed_v<T>) {
    if (function == div) return typed_division<div, T>;
    if (function == floor_div) return typed_division<floor_div, T>;
    if (function == mod) return typed_division<mod, T>;
    if (function == fmod) return typed_division<fmod, T>;
  } else if (const Map found = typed_map_among<T, logical_not, logical_and, logical_or, logical_xor>(function)) {
    return found;
  }
  return typed_map_among<T, equal, less, less_equal, add, sub, mul, neg, abs, min, max, bitwise_and, bitwise_or,
                         bitwise_xor, shift_left, shift_right>(function);
}

template <Function function, class T>
void compare_to_bytes(const MapCall& given) {
  const MapCall call = given;
  const auto* x = reinterpret_cast<const T*>(call.operands[0]);
  const auto* y = reinterpret_cast<const T*>(call.operands[1]);
  auto* result = reinterpret_cast<std::uint8_t*>(call.result);
#pragma omp simd
  for (Index i = 0; i < call.count; ++i) result[i] = holds<function>(x[i], y[i]) ? 1 : 0;
}

template <class T>
Map comparison_of(Function function) {
  using enum Function;
  if (function == equal) return compare_to_bytes<equal, T>;
  if (function == less) return compare_to_bytes<less, T>;
  return function == less_equal ? compare_to_bytes<less_equal, T> : nullptr;
}

inline Map comparison_for(Function function, DType dtype) {
  if (dtype == DType::f32) return comparison_of<float>(function);
  if (dtype == DType::i32) return comparison_of<std::int32_t>(function);
  return dtype == DType::i64 ? comparison_of<std::int64_t>(function) : nullptr;
}

inline Map typed_map_for(Function function, DType dtype) {
  using enum Function;
  if (function == where) {
    const std::size_t size = size_of(dtype);
    return size == 1   ? typed_where<std::uint8_t>
           : size == 2 ? typed_where<std::uint16_t>
           : size == 4 ? typed_where<std::uint32_t>
                       : typed_where<std::uint64_t>;
  }
  if (dtype == DType::u8) return integer_map<std::uint8_t>(function);
  if (dtype == DType::i32) return integer_map<std::int32_t>(function);
  if (dtype == DType::i64) return integer_map<std::int64_t>(function);
  return dtype == DType::f64 ? typed_map_among<double, equal, less, less_equal, add, sub, mul, div, neg>(function)
                             : nullptr;
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
