// Conversions between element types, with the meaning that `convert_elements` gives them on the host.
#pragma once

#include "codes.cuh"

/// A stored truth value. Every byte but 0 is true.
struct boolean {
  u8 bits;
};

DEVICE float to_float(bf16 value) { return __uint_as_float((u32)value.bits << 16); }
DEVICE void assign(bf16& target, float value) {
  const u32 bits = __float_as_uint(value);
  target.bits = value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/// An element in the type that arithmetic on it uses.
template <class T>
DEVICE T value_of(T stored) {
  return stored;
}
DEVICE float value_of(f16 stored) { return to_float(stored); }
DEVICE float value_of(bf16 stored) { return to_float(stored); }
DEVICE float value_of(e4m3 stored) { return to_float(stored); }
DEVICE float value_of(e5m2 stored) { return to_float(stored); }
template <class T>
DEVICE float value_of(Unrounded<T> code) {
  return code;
}
DEVICE bool value_of(boolean stored) { return stored.bits != 0; }
template <class T>
using Value = decltype(value_of(T()));

/// The range of an integer type.
template <class T>
struct Limits {
  static constexpr bool has_sign = (T)-1 < (T)0;
  static constexpr T most = (T)(~0ull >> (64 - 8 * sizeof(T) + has_sign));
  static constexpr T least = (T)~most;
};

/// Integers wrap round. Floats truncate and saturate, and NaN gives 0.
template <class To>
struct Converter {
  template <class From>
  static DEVICE To of(From value) {
    return (To)value;
  }
  template <class Real>
  static DEVICE To saturated(Real value) {
    constexpr To least = Limits<To>::least, most = Limits<To>::most;
    return value != value ? (To)0 : value <= (Real)least ? least : value >= (Real)most ? most : (To)value;
  }
  static DEVICE To of(float value) { return saturated(value); }
  static DEVICE To of(double value) { return saturated(value); }
};
template <class To>
struct PlainConverter {
  template <class From>
  static DEVICE To of(From value) {
    return (To)value;
  }
};
template <class To>
struct NarrowConverter {
  template <class From>
  static DEVICE To of(From value) {
    To result;
    assign(result, (float)value);
    return result;
  }
};
template <>
struct Converter<float> : PlainConverter<float> {};
template <>
struct Converter<double> : PlainConverter<double> {};
template <>
struct Converter<bool> : PlainConverter<bool> {};
template <>
struct Converter<f16> : NarrowConverter<f16> {};
template <>
struct Converter<bf16> : NarrowConverter<bf16> {};
template <>
struct Converter<e4m3> : NarrowConverter<e4m3> {};
template <>
struct Converter<e5m2> : NarrowConverter<e5m2> {};
template <>
struct Converter<boolean> {
  template <class From>
  static DEVICE boolean of(From value) {
    return boolean{(u8)(value != 0)};
  }
};

template <class To, class From>
DEVICE To convert(From element) {
  return Converter<To>::of(value_of(element));
}
