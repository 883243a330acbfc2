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

template <class T, int Vectors>
HWY_INLINE void store_codes(const Vector (&values)[Vectors], int zero, T* to) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (Vectors % 2 == 0) {
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; v += 2) {
      // What is too large for an integer would become the lowest.
      const __m256i first = _mm256_cvtps_epi32(hn::Min(values[v], all(1024)).raw);
      const __m256i second = _mm256_cvtps_epi32(hn::Min(values[v + 1], all(1024)).raw);
      const __m256i halves = _mm256_adds_epi16(_mm256_packs_epi32(first, second), hn::Set(half_tag, zero).raw);
      const __m256i bytes =
          std::is_signed_v<T> ? _mm256_packs_epi16(halves, halves) : _mm256_packus_epi16(halves, halves);
      const __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + v * lanes), _mm256_castsi256_si128(ordered));
    }
    return;
  }
#endif
  const Vector low = all(static_cast<float>(std::numeric_limits<T>::min() - zero));
  const hn::Rebind<Byte, Tag> codes;
  FERRULE_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    // The addition rounds to a whole number, which is then the low bits.
    const Vector shifted = hn::Min(hn::Max(values[v], low), low + all(255)) + all(0x1.8p23F);
    const auto bits =
        hn::BitCast(hn::RebindToUnsigned<Tag>(), hn::BitCast(word_tag, shifted) + hn::Set(word_tag, zero));
    hn::StoreU(hn::TruncateTo(codes, bits), codes, reinterpret_cast<Byte*>(to) + v * lanes);
  }
}

/// A `Partial` one is a single vector, of which only `ChainCall::columns` lanes are in memory.
template <int Rows, int Vectors, bool Partial>
class ChainBlock {  // NOLINT(cppcoreguidelines-pro-type-member-init): `run` starts by loading the values
 public:
  HWY_INLINE ChainBlock(const ChainCall& call, Index row, Index column) : call_(call), row_(row), column_(column) {}

  HWY_INLINE void run() {
    const auto take = [](Vector, Vector x) { return x; };
    call_.first.dtype == DType::i32 ? combine_as<std::int32_t>(call_.first, 0, take)
                                    : combine(call_.first, call_.first_zero, take);
    if (call_.scales != nullptr || call_.bias != nullptr) scale_columns();
    for (const ChainStep& step : call_.steps) apply(step);
    call_.target.dtype == DType::u8   ? store_as<Byte>()
    : call_.target.dtype == DType::i8 ? store_as<std::int8_t>()
                                      : store_as<float>();
  }

 private:
  template <class Change>
  HWY_INLINE void each(const Change& change) {
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) values_[r][v] = change(values_[r][v]);
    }
  }

  template <class T>
  HWY_INLINE T* row_of(const Plane& plane, int r) const {
    return reinterpret_cast<T*>(plane.data + (row_ + r) * plane.pitch) + column_;
  }

  template <class T>
  HWY_INLINE Vector read(const T* from, Words zero) const {
    if constexpr (!Partial) return load_less(from, zero);
    T spare[lanes] = {};
    std::memcpy(spare, from, call_.columns * sizeof(T));
    return load_less(spare, zero);
  }

  template <class T, class Change>
  HWY_INLINE void combine_as(const Plane& plane, int zero, const Change& change) {
    const Words zeros = hn::Set(word_tag, zero);
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        values_[r][v] = change(values_[r][v], read(row_of<T>(plane, r) + v * lanes, zeros));
    }
  }

  template <class Change>
  HWY_INLINE void combine(const Plane& plane, int zero, const Change& change) {
    plane.dtype == DType::u8   ? combine_as<Byte>(plane, zero, change)
    : plane.dtype == DType::i8 ? combine_as<std::int8_t>(plane, zero, change)
                               : combine_as<float>(plane, zero, change);
  }

  HWY_INLINE void scale_columns() {
    const Words none = hn::Zero(word_tag);
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Index at = column_ + v * lanes;
      const Vector scale = (call_.scales != nullptr ? read(call_.scales + at, none) : all(1)) * all(call_.scale_factor);
      const Vector bias = call_.bias != nullptr ? read(call_.bias + at, none) * all(call_.bias_factor) : all(0);
      FERRULE_UNROLL
      for (int r = 0; r < Rows; ++r) values_[r][v] = hn::MulAdd(values_[r][v], scale, bias);
    }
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
    const Vector c = all(step.c);
    const Plane& operand = call_.operands[step.operand];
    step.kind == add
        ? combine(operand, step.zero, [&](Vector v, Vector x) { return hn::MulAdd(v, a, hn::MulAdd(x, c, b)); })
        : combine(operand, step.zero, [&](Vector v, Vector x) { return v * (x * c); });
  }

  template <class T>
  HWY_INLINE void store_as() const {
    const Plane target = call_.target;
    const int zero = call_.target_zero;
    FERRULE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      T spare[lanes];
      T* to = Partial ? spare : row_of<T>(target, r);
      if constexpr (std::is_same_v<T, float>) {
        FERRULE_UNROLL
        for (int v = 0; v < Vectors; ++v) store(values_[r][v], to + v * lanes);
      } else {
        store_codes(values_[r], zero, to);
      }
      if (Partial) std::memcpy(row_of<T>(target, r), spare, call_.columns * sizeof(T));
    }
  }

  const ChainCall& call_;
  Index row_;
  Index column_;
  Vector values_[Rows][Vectors];
};

/// The last blocks overlap those before them.
template <int Rows, int Vectors, bool Partial = false>
HWY_FLATTEN void run_chain(const ChainCall& call) {
  const Index rows = call.rows;
  const Index columns = Partial ? lanes : call.columns;
  for (Index row = 0; row < rows; row += Rows) {
    for (Index column = 0; column < columns; column += Vectors * lanes) {
      ChainBlock<Rows, Vectors, Partial>(call, std::min(row, rows - Rows), std::min(column, columns - Vectors * lanes))
          .run();
    }
  }
}

inline void chain(const ChainCall& call) {
  if (call.columns < lanes) return run_chain<1, 1, true>(call);
  if (call.rows >= 4 && call.columns < 32 * lanes) {
    return call.columns >= 2 * lanes ? run_chain<4, 2>(call) : run_chain<4, 1>(call);
  }
  call.columns >= 8 * lanes ? run_chain<1, 8>(call) : run_chain<1, 1>(call);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
