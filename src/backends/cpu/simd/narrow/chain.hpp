// Runs a chain on blocks of eight vectors, so that choosing each step costs little beside doing it.
#pragma once

#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <class T>
HWY_INLINE Vector load_less(const T* from, Words zero) {
  if constexpr (std::is_same_v<T, float>) {
    return load(from);
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return hn::ConvertTo(tag, load(from));
  } else {
    return hn::ConvertTo(tag, hn::PromoteTo(word_tag, hn::LoadU(hn::Rebind<T, Tag>(), from)) - zero);
  }
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
#define FERRULE_PACKS_CODES
#if HWY_TARGET == HWY_AVX2
#define FERRULE_INTRINSIC(name) _mm256_##name
#else
#define FERRULE_INTRINSIC(name) _mm512_##name
#endif

/// The codes of four vectors, in order.
template <class T>
HWY_INLINE Words pack_codes(const Vector* values, int zero) {
  // What is too large for an integer would become the lowest, as a NaN does.
  const auto nearest = [&](int v) __attribute__((always_inline)) {
    return FERRULE_INTRINSIC(cvtps_epi32)(at_most(values[v], all(1024)).raw);
  };
  const auto halves = [&](int v) __attribute__((always_inline)) {
    return hn::SaturatedAdd(Halves{FERRULE_INTRINSIC(packs_epi32)(nearest(v), nearest(v + 1))}, hn::Set(half_tag, zero))
        .raw;
  };
  const Words quads{std::is_signed_v<T> ? FERRULE_INTRINSIC(packs_epi16)(halves(0), halves(2))
                                        : FERRULE_INTRINSIC(packus_epi16)(halves(0), halves(2))};
  // Each 16 bytes now hold a quad from each vector.
  static constexpr auto order = [] {
    std::array<std::int32_t, lanes> places{};
    for (int i = 0; i < lanes; ++i) places[i] = i % (lanes / 4) * 4 + i / (lanes / 4);
    return places;
  }();
  return hn::TableLookupLanes(quads, hn::SetTableIndices(word_tag, order.data()));
}

/// Shares the words evenly among so many rows.
template <int Rows, class D>
HWY_INLINE void store_parts(D whole, hn::Vec<D> words, Byte* to, Index pitch) {
  if constexpr (Rows == 1) {
    hn::StoreU(words, whole, reinterpret_cast<std::int32_t*>(to));
  } else {
    const hn::Half<D> half;
    store_parts<Rows / 2>(half, hn::LowerHalf(half, words), to, pitch);
    store_parts<Rows / 2>(half, hn::UpperHalf(half, words), to + Rows / 2 * pitch, pitch);
  }
}
#endif

template <int Vectors, class T, int Count>
HWY_INLINE void store_rows(const Vector (&values)[Count], int zero, T* to, Index pitch) {
  const auto place = [&](int i) { return to + i / Vectors * pitch + i % Vectors * lanes; };
#ifdef FERRULE_PACKS_CODES
  if constexpr (sizeof(T) == 1 && Count % 4 == 0) {
    FERRULE_UNROLL
    for (int i = 0; i < Count; i += 4) {
      store_parts<std::max(4 / Vectors, 1)>(word_tag, pack_codes<T>(values + i, zero),
                                            reinterpret_cast<Byte*>(place(i)), pitch);
    }
    return;
  }
#endif
  FERRULE_UNROLL
  for (int i = 0; i < Count; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      store(values[i], place(i));
    } else {
      // The addition rounds to a whole number, which is then the low bits.
      const Vector low = all(static_cast<float>(std::numeric_limits<T>::min() - zero));
      const Vector shifted = hn::Min(hn::Max(values[i], low), low + all(255)) + all(0x1.8p23F);
      const auto bits =
          hn::BitCast(hn::RebindToUnsigned<Tag>(), hn::BitCast(word_tag, shifted) + hn::Set(word_tag, zero));
      const hn::Rebind<Byte, Tag> codes;
      hn::StoreU(hn::TruncateTo(codes, bits), codes, reinterpret_cast<Byte*>(place(i)));
    }
  }
}

/// A Scaling, with its factors applied.
struct ColumnScales {
  HWY_ALIGN float scales[ChainCall::Scaling::most_columns];
  HWY_ALIGN float bias[ChainCall::Scaling::most_columns];
};

HWY_INLINE void scale_line(const float* from, float otherwise, float factor, float* to, Index count) {
  if (count < lanes) return store((from != nullptr ? load_first(from, count) : all(otherwise)) * all(factor), to);
  for (Index next = 0; next < count; next += lanes) {
    const Index at = std::min(next, count - lanes);
    store((from != nullptr ? load(from + at) : all(otherwise)) * all(factor), to + at);
  }
}

/// A `Partial` one is a single vector, of which only `ChainCall::columns` lanes are in memory.
template <int Rows, int Vectors, bool Partial>
class ChainBlock {  // NOLINT(cppcoreguidelines-pro-type-member-init): `run` starts by loading the values
 public:
  HWY_INLINE ChainBlock(const ChainCall& call, Index row, Index column) : call_(call), row_(row), column_(column) {}

  /// For a call with a scaling, no steps, and unsigned codes for a target.
  template <class First>
  HWY_INLINE void requantise(const ColumnScales& columns) {
    combine_as<First>(call_.first, 0, [](Vector, Vector x) { return x; });
    scale(columns);
    store_as<Byte>();
  }

  HWY_INLINE void run(const ColumnScales& columns) {
    const auto take = [](Vector, Vector x) { return x; };
    call_.first.dtype == DType::i32 ? combine_as<std::int32_t>(call_.first, 0, take)
                                    : combine(call_.first, call_.first_zero, take);
    if (call_.scaling != nullptr) scale(columns);
    for (const ChainStep& step : call_.steps) apply(step);
    call_.target.dtype == DType::u8   ? store_as<Byte>()
    : call_.target.dtype == DType::i8 ? store_as<std::int8_t>()
                                      : store_as<float>();
  }

 private:
  static constexpr int count = Rows * Vectors;

  template <class Change>
  HWY_INLINE void each(const Change& change) {
    FERRULE_UNROLL
    for (Vector& value : values_) value = change(value);
  }

  template <class T>
  HWY_INLINE T* start_in(const Plane& plane) const {
    return reinterpret_cast<T*>(plane.data) + row_ * plane.pitch + column_;
  }

  template <class T, class Change>
  HWY_INLINE void combine_as(const Plane& plane, int zero, const Change& change) {
    const Words zeros = hn::Set(word_tag, zero);
    const T* from = start_in<T>(plane);
    T spare[lanes] = {};
    if (Partial && !std::is_same_v<T, std::int32_t>)
      from = static_cast<T*>(std::memcpy(spare, from, call_.columns * sizeof(T)));
    FERRULE_UNROLL
    for (int i = 0; i < count; ++i) {
      values_[i] = change(values_[i], load_less(from + i / Vectors * plane.pitch + i % Vectors * lanes, zeros));
    }
  }

  template <class Change>
  HWY_INLINE void combine(const Plane& plane, int zero, const Change& change) {
    plane.dtype == DType::u8   ? combine_as<Byte>(plane, zero, change)
    : plane.dtype == DType::i8 ? combine_as<std::int8_t>(plane, zero, change)
                               : combine_as<float>(plane, zero, change);
  }

  HWY_INLINE void scale(const ColumnScales& columns) {
    FERRULE_UNROLL
    for (int i = 0; i < count; ++i) {
      const Index at = column_ + i % Vectors * lanes;
      values_[i] = hn::MulAdd(values_[i], load(columns.scales + at), load(columns.bias + at));
    }
  }

  HWY_INLINE void apply_map(const ChainStep& step) {
    HWY_ALIGN float spilled[count * lanes];
    FERRULE_UNROLL
    for (int i = 0; i < count; ++i) store(values_[i], spilled + i * lanes);
    step.map({{spilled, spilled}, spilled, count * lanes, step.a, step.b});
    FERRULE_UNROLL
    for (int i = 0; i < count; ++i) values_[i] = load(spilled + i * lanes);
  }

  HWY_INLINE void apply(const ChainStep& step) {
    using enum ChainStep::Kind;
    const Vector a = all(step.a);
    const Vector b = all(step.b);
    if (step.kind == round) return each([&](Vector v) { return hn::Round(hn::Min(hn::Max(v, a), b)); });
    if (step.kind == affine) return each([&](Vector v) { return hn::MulAdd(v, a, b); });
    if (step.kind == leaky) return each([&](Vector v) { return sloped(v, a); });
    if (step.kind == clamp) return each([&](Vector v) { return at_most(at_least(v, a), b); });
    if (step.kind == divide) return each([&](Vector v) { return v / a; });
    if (step.kind == lookup) {
      return each([&](Vector v) { return hn::GatherIndex(tag, step.table, hn::ConvertTo(word_tag, v)); });
    }
    if (step.kind == function) return apply_map(step);
    const Vector c = all(step.c);
    const Plane& operand = call_.operands[step.operand];
    if (step.kind == prelu) return combine(operand, step.zero, [&](Vector v, Vector x) { return sloped(v, x * c); });
    if (step.kind == multiply) return combine(operand, step.zero, [&](Vector v, Vector x) { return v * (x * c); });
    // The compiler would fuse a bare product with the sum.
    combine(operand, step.zero, [&](Vector v, Vector x) { return hn::MulAdd(v, a, b) + hn::MulAdd(x, c, all(0)); });
  }

  template <class T>
  HWY_INLINE void store_as() const {
    T spare[lanes];
    store_rows<Vectors>(values_, call_.target_zero, Partial ? spare : start_in<T>(call_.target), call_.target.pitch);
    if (Partial) std::memcpy(start_in<T>(call_.target), spare, call_.columns * sizeof(T));
  }

  const ChainCall& call_;
  Index row_;
  Index column_;
  Vector values_[count];
};

/// Columns [first, end). The last blocks overlap those before them.
template <int Rows, int Vectors, bool Partial = false>
HWY_FLATTEN HWY_NOINLINE void run_chain(const ChainCall& given, const ColumnScales& scales, Index first, Index end) {
  const ChainCall call = given;
  const auto each_block = [&](const auto& visit) __attribute__((always_inline)) {
    for (Index next = 0; next < call.rows; next += Rows) {
      const Index row = std::min(next, call.rows - Rows);
      for (Index column = first; column < end; column += Vectors * lanes) {
        visit(ChainBlock<Rows, Vectors, Partial>(call, row, std::min(column, end - Vectors * lanes)));
      }
    }
  };
  // The commonest chain is so short that even choosing its types would count.
  const bool is_plain =
      Rows * Vectors > 1 && call.scaling != nullptr && call.steps.empty() && call.target.dtype == DType::u8;
  if (is_plain && call.first.dtype == DType::i32) {
    each_block([&](auto&& block) { block.template requantise<std::int32_t>(scales); });
  } else if (is_plain && call.first.dtype == DType::f32) {
    each_block([&](auto&& block) { block.template requantise<float>(scales); });
  } else {
    each_block([&](auto&& block) { block.run(scales); });
  }
}

inline void chain(const ChainCall& call) {
  const Index columns = call.columns;
  ColumnScales scales;  // NOLINT(cppcoreguidelines-pro-type-member-init): it is read only if it is filled
  if (const ChainCall::Scaling* scaling = call.scaling) {
    scale_line(scaling->scales, 1, scaling->scale_factor, scales.scales, columns);
    scale_line(scaling->bias, 0, 1, scales.bias, columns);
  }
  if (columns < lanes) return run_chain<1, 1, true>(call, scales, 0, lanes);
  if (call.rows < 4) return (columns >= 8 * lanes ? run_chain<1, 8> : run_chain<1, 1>)(call, scales, 0, columns);
  // The widest blocks have the fewest addresses to work out.
  const Index wide = columns & -(8 * lanes);
  const Index middle = columns & -(4 * lanes);
  if (wide > 0) run_chain<1, 8>(call, scales, 0, wide);
  if (middle > wide) run_chain<2, 4>(call, scales, wide, middle);
  if (columns > middle) (columns >= 2 * lanes ? run_chain<4, 2> : run_chain<4, 1>)(call, scales, middle, columns);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
