// Conversions between floats and the other element types, with the meaning that `convert_elements` gives them.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// Highway's emulation of FP16 knows no infinities.
inline constexpr bool converts_f16 = HWY_TARGET != HWY_SSSE3;

/// A stored truth value. Every byte but 0 is true.
enum class Truth : std::uint8_t {};

template <class T>
HWY_INLINE Vector load_as_floats(const T* from) {
  const hn::RebindToSigned<Tag> integers;
  if constexpr (std::is_same_v<T, float>) {
    return load(from);
  } else if constexpr (std::is_same_v<T, Truth>) {
    return hn::Min(load_as_floats(reinterpret_cast<const std::uint8_t*>(from)), all(1));
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return hn::ConvertTo(tag, hn::LoadU(integers, from));
  } else if constexpr (std::is_integral_v<T>) {
    return hn::ConvertTo(tag, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<T, Tag>(), from)));
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<T, Tag>(), from));
  }
}

template <class T>
HWY_INLINE void store_floats_as(Vector value, T* to) {
  const hn::RebindToSigned<Tag> integers;
  if constexpr (std::is_same_v<T, float>) {
    store(value, to);
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    hn::StoreU(hn::ConvertTo(integers, hn::IfThenZeroElse(hn::IsNaN(value), value)), integers, to);
  } else if constexpr (std::is_integral_v<T>) {
    const hn::Rebind<T, Tag> narrow;
    value = clamped(hn::IfThenZeroElse(hn::IsNaN(value), value), std::numeric_limits<T>::min(),
                    std::numeric_limits<T>::max());
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(integers, value)), narrow, to);
  } else {
    const hn::Rebind<T, Tag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
  }
}

template <class From, class To>
void convert_through_floats(const void* from, void* to, Index count) {
  for (Index i = 0; i < count; i += lanes) {
    store_floats_as(load_as_floats(static_cast<const From*>(from) + i), static_cast<To*>(to) + i);
  }
}

/// For what the language's own conversion does right, perhaps by way of a third type.
template <class From, class To, class Between = To>
void convert_plainly(const void* from, void* to, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i)
    static_cast<To*>(to)[i] = static_cast<To>(static_cast<Between>(static_cast<const From*>(from)[i]));
}

/// To or from truth values.
template <class From, class To>
void convert_truths(const void* from, void* to, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) static_cast<To*>(to)[i] = static_cast<const From*>(from)[i] != 0 ? 1 : 0;
}

// Only AVX-512 and Arm convert 64-bit integers in vectors, but nearly all of them fit 32 bits.
inline void convert_to_int64(const void* from, void* to, Index count) {
  const auto* floats = static_cast<const float*>(from);
  auto is_small = all(0) == all(0);
  for (Index i = 0; i < count; i += lanes) is_small = hn::And(is_small, hn::Abs(load(floats + i)) < all(0x1p31F));
  if (hn::AllTrue(tag, is_small)) return convert_plainly<float, std::int64_t, std::int32_t>(from, to, count);
  constexpr float limit = 0x1p63F;
  for (Index i = 0; i < count; ++i) {
    const float x = floats[i];
    const Index extreme = x > 0 ? std::numeric_limits<Index>::max() : x < 0 ? std::numeric_limits<Index>::min() : 0;
    static_cast<Index*>(to)[i] = HWY_LIKELY(std::abs(x) < limit) ? static_cast<Index>(x) : extreme;
  }
}

inline void convert_from_int64(const void* from, void* to, Index count) {
  std::uint64_t excess = 0;
#pragma omp simd reduction(| : excess)
  for (Index i = 0; i < count; ++i) excess |= static_cast<const std::uint64_t*>(from)[i] + 0x80000000U;
  (excess >> 32U == 0 ? convert_plainly<std::int64_t, float, std::int32_t>
                      : convert_plainly<std::int64_t, float, double>)(from, to, count);
}

template <class T>
Conversion float_conversion(bool widens) {
  return widens ? convert_through_floats<T, float> : convert_through_floats<float, T>;
}

inline Conversion conversion_for(DType from, DType to) {
  using enum DType;
  if (from == i32 && to == i64) return convert_plainly<std::int32_t, std::int64_t>;
  if (from == i64 && to == i32) return convert_plainly<std::int64_t, std::int32_t>;
  if (from == u8 && to == i32) return convert_plainly<std::uint8_t, std::int32_t>;
  if (from == i32 && to == u8) return convert_plainly<std::int32_t, std::uint8_t>;
  if (from == u8 && to == i64) return convert_plainly<std::uint8_t, std::int64_t>;
  if (from == boolean && to == i32) return convert_truths<std::uint8_t, std::int32_t>;
  if (from == boolean && to == i64) return convert_truths<std::uint8_t, std::int64_t>;
  if (from == i32 && to == boolean) return convert_truths<std::int32_t, std::uint8_t>;
  if (from == i64 && to == boolean) return convert_truths<std::int64_t, std::uint8_t>;
  if ((from == boolean && to == u8) || (from == u8 && to == boolean)) return convert_truths<std::uint8_t, std::uint8_t>;
  if (from != f32 && to != f32) return nullptr;
  const bool widens = to == f32;
  switch (widens ? from : to) {
    case boolean:
      return widens ? convert_through_floats<Truth, float> : convert_truths<float, std::uint8_t>;
    case u8:
      return float_conversion<std::uint8_t>(widens);
    case i8:
      return float_conversion<std::int8_t>(widens);
    case u16:
      return float_conversion<std::uint16_t>(widens);
    case i16:
      return float_conversion<std::int16_t>(widens);
    case i32:
      return float_conversion<std::int32_t>(widens);
    case i64:
      return widens ? convert_from_int64 : convert_to_int64;
    case f64:
      return widens ? convert_plainly<double, float> : convert_plainly<float, double>;
    case f16:
      return converts_f16 ? float_conversion<hwy::float16_t>(widens) : nullptr;
    case bf16:
      // Highway narrows to it without rounding.
      return widens ? convert_through_floats<hwy::bfloat16_t, float> : nullptr;
    default:
      return nullptr;
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
