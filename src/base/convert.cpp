#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/elements.hpp"
#include "base/half.hpp"

namespace ferrule {
namespace {

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (value >= static_cast<From>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
  }
  return static_cast<To>(value);
}

/// Elements go through memcpy, since weights inside a model file need not be aligned.
template <class From, class To, class Convert>
void convert_each(const void* source, void* target, std::int64_t count, Convert convert) {
  for (std::int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, static_cast<const char*>(source) + i * sizeof(From), sizeof(From));
    const To result = convert(value);
    std::memcpy(static_cast<char*>(target) + i * sizeof(To), &result, sizeof(To));
  }
}

template <class Visit>
void visit_plain_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::f32:
      return visit(float{});
    case DType::f64:
      return visit(double{});
    case DType::i4:
    case DType::i8:
      return visit(std::int8_t{});
    case DType::i16:
      return visit(std::int16_t{});
    case DType::i32:
      return visit(std::int32_t{});
    case DType::i64:
      return visit(std::int64_t{});
    case DType::u16:
      return visit(std::uint16_t{});
    case DType::u32:
      return visit(std::uint32_t{});
    case DType::u64:
      return visit(std::uint64_t{});
    default:
      return visit(std::uint8_t{});
  }
}

template <class Wide>
void widen(const void* source, DType from, Wide* wide, std::int64_t count) {
  const auto from_float = convert_one<Wide, float>;
  if (from == DType::f16) {
    convert_each<std::uint16_t, Wide>(source, wide, count, [&](auto x) { return from_float(f16_to_float(x)); });
  } else if (from == DType::bf16) {
    convert_each<std::uint16_t, Wide>(source, wide, count, [&](auto x) { return from_float(bf16_to_float(x)); });
  } else if (from == DType::f8e4m3) {
    convert_each<std::uint8_t, Wide>(source, wide, count, [&](auto x) { return from_float(f8e4m3_to_float(x)); });
  } else if (from == DType::f8e5m2) {
    convert_each<std::uint8_t, Wide>(source, wide, count, [&](auto x) { return from_float(f8e5m2_to_float(x)); });
  } else if (from == DType::boolean) {
    convert_each<std::uint8_t, Wide>(source, wide, count, [](auto x) { return static_cast<Wide>(x != 0); });
  } else {
    visit_plain_type(from, [&]<class T>(T) {
      convert_each<T, Wide>(source, wide, count, [](T x) { return convert_one<Wide>(x); });
    });
  }
}

template <class Wide>
void narrow(const Wide* wide, void* target, DType to, std::int64_t count) {
  if (to == DType::f16) {
    convert_each<Wide, std::uint16_t>(wide, target, count, [](Wide x) { return float_to_f16(static_cast<float>(x)); });
  } else if (to == DType::bf16) {
    convert_each<Wide, std::uint16_t>(wide, target, count, [](Wide x) { return float_to_bf16(static_cast<float>(x)); });
  } else if (is_float8(to)) {
    const auto encode = to == DType::f8e4m3 ? float_to_f8e4m3 : float_to_f8e5m2;
    convert_each<Wide, std::uint8_t>(wide, target, count, [&](Wide x) { return encode(static_cast<float>(x)); });
  } else if (const ElementTraits& traits = traits_of(to); traits.bits < 8) {
    convert_each<Wide, std::int8_t>(wide, target, count, [&](Wide x) {
      return convert_one<std::int8_t>(std::clamp(static_cast<double>(x), traits.lowest, traits.highest));
    });
  } else if (to == DType::boolean) {
    convert_each<Wide, std::uint8_t>(wide, target, count, [](Wide x) { return static_cast<std::uint8_t>(x != 0); });
  } else {
    visit_plain_type(
        to, [&]<class T>(T) { convert_each<Wide, T>(wide, target, count, [](Wide x) { return convert_one<T>(x); }); });
  }
}

/// Going by way of one wide type takes 2n loops for n types, where direct conversions would take n squared.
template <class Wide>
void convert_through(const void* source, DType from, void* target, DType to, std::int64_t count) {
  constexpr std::int64_t block = 512;
  std::array<Wide, block> wide;
  const auto from_size = static_cast<std::int64_t>(size_of(from));
  const auto to_size = static_cast<std::int64_t>(size_of(to));
  for (std::int64_t done = 0; done < count; done += block) {
    const std::int64_t length = std::min(block, count - done);
    widen(static_cast<const char*>(source) + done * from_size, from, wide.data(), length);
    narrow(wide.data(), static_cast<char*>(target) + done * to_size, to, length);
  }
}

}  // namespace

void convert_elements(const void* source, DType from, void* target, DType to, std::int64_t count) {
  if (count <= 0) return;
  if (from == to) {
    std::memmove(target, source, static_cast<std::size_t>(count) * size_of(to));
  } else if (is_float(from) || is_float(to)) {
    convert_through<double>(source, from, target, to, count);
  } else {
    convert_through<std::int64_t>(source, from, target, to, count);
  }
}

}  // namespace ferrule
