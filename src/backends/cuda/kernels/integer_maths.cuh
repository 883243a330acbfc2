// The elementwise functions of integers that C leaves undefined for some operands. T has 32 or 64 bits.
#pragma once

#include "maths.cuh"

namespace integers {

template <class T>
DEVICE bool is_negative(T x) {
  return Limits<T>::has_sign && (i64)x < 0;
}
template <class T>
DEVICE T div(T x, T y) {
  return y == 0 ? 0 : is_negative(y) && y == (T)-1 ? (T)(0 - (u64)x) : x / y;
}
template <class T>
DEVICE T fmod(T x, T y) {
  return (u64)x - (y == 0 ? (u64)x : (u64)div(x, y) * y);
}
template <class T>
DEVICE bool rounded_up(T x, T y) {
  return fmod(x, y) != 0 && is_negative(x) != is_negative(y);
}
template <class T>
DEVICE T floor_div(T x, T y) {
  return div(x, y) - rounded_up(x, y);
}
template <class T>
DEVICE T mod(T x, T y) {
  return fmod(x, y) + (rounded_up(x, y) ? y : 0);
}
DEVICE u64 pow(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1, square = base;
  for (u64 rest = exponent; rest != 0; rest >>= 1, square *= square) result *= rest & 1 ? square : 1;
  return result;
}
DEVICE u64 shift_left(u64 x, u64 y) { return y < 64 ? x << y : 0; }
template <class T>
DEVICE T shift_right(T x, u64 y) {
  return y < 64 ? x >> y : is_negative(x) ? (T)-1 : 0;
}

}  // namespace integers
