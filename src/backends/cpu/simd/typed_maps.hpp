// The commonest elementwise functions of integers and of doubles, as loops that the compiler vectorises.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <Function function, class T>
HWY_INLINE auto typed_result(T x, T y) {
  using enum Function;
  // Unsigned arithmetic wraps round where signed would be undefined.
  using Wrapping = std::conditional_t < !std::is_integral_v<T>, T, std::conditional_t < sizeof(T) == 8, std::uint64_t,
        std::uint32_t >>
      ;
  const auto a = static_cast<Wrapping>(x);
  const auto b = static_cast<Wrapping>(y);
  if constexpr (function == equal) return x == y ? 1.0F : 0.0F;
  if constexpr (function == less) return x < y ? 1.0F : 0.0F;
  if constexpr (function == less_equal) return x <= y ? 1.0F : 0.0F;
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
  return typed_map_among<T, equal, less, less_equal, add, sub, mul, neg, abs, min, max, bitwise_and, bitwise_or,
                         bitwise_xor>(function);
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
