// The commonest depthwise filter, straight from codes. Its weights stay in registers while it slides along a row.
#pragma once

#include "backends/cpu/simd/conversions.hpp"
#include "backends/cpu/simd/narrow/dots.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// For one vector of channels.
template <class T>
class FloatFilter {  // NOLINT(cppcoreguidelines-pro-type-member-init): the loops fill the arrays
 public:
  /// A row outside the input has zeros for weights, and reads `any_row`.
  HWY_INLINE FloatFilter(const CodeDepthwiseRow& row, Index channel, const Byte* any_row)
      : zero_(static_cast<float>(row.zero)) {
    Vector totals[3];
    FERRULE_UNROLL
    for (int y = 0; y < 3; ++y) {
      rows_[y] = reinterpret_cast<const T*>(row.from[y] != nullptr ? row.from[y] : any_row) + channel;
      const auto* weights = reinterpret_cast<const float*>(row.weights.data) + 3 * y * row.weights.row + channel;
      FERRULE_UNROLL
      for (int x = 0; x < 3; ++x)
        weights_[y][x] = row.from[y] != nullptr ? load(weights + x * row.weights.row) : all(0);
      totals[y] = weights_[y][0] + weights_[y][1] + weights_[y][2];
    }
    start_ = (totals[0] + totals[1] + totals[2]) * all(-zero_);
  }

  /// What a sum starts as, so that the codes need not lose their zero point.
  HWY_INLINE Vector start() const { return start_; }

  HWY_INLINE void read(Index offset) {
    FERRULE_UNROLL
    for (int y = 0; y < 3; ++y) column_[y] = load_as_floats(rows_[y] + offset);
  }
  HWY_INLINE void pad() { column_[0] = column_[1] = column_[2] = all(zero_); }

  /// Adds what was last read, as the filter's column `x`.
  HWY_INLINE Vector plus(Vector sum, int x) const {
    FERRULE_UNROLL
    for (int y = 0; y < 3; ++y) sum = hn::MulAdd(column_[y], weights_[y][x], sum);
    return sum;
  }

  /// The same by way of a sum of its own. Nine products in a row would wait too long for each other.
  HWY_INLINE Vector plus_apart(Vector sum, int x) const {
    const Vector upper = hn::MulAdd(column_[1], weights_[1][x], column_[0] * weights_[0][x]);
    return sum + hn::MulAdd(column_[2], weights_[2][x], upper);
  }

 private:
  const T* rows_[3];
  float zero_;
  Vector weights_[3][3];
  Vector column_[3];
  Vector start_;
};

/// The same with a column of three codes in each word, which one dot product takes.
template <class Dot, class T>
class QuadFilter {  // NOLINT(cppcoreguidelines-pro-type-member-init): the loops fill the arrays
 public:
  HWY_INLINE QuadFilter(const CodeDepthwiseRow& row, Index channel, const Byte* any_row)
      : zeros_(hn::BitCast(word_tag, hn::Set(byte_tag, static_cast<Byte>(row.zero ^ flip)))) {
    std::int32_t present = 0;
    FERRULE_UNROLL
    for (int y = 0; y < 3; ++y) {
      rows_[y] = (row.from[y] != nullptr ? row.from[y] : any_row) + channel;
      present |= row.from[y] != nullptr ? 0xFF << 8 * y : 0;
    }
    Words total = hn::Zero(word_tag);
    FERRULE_UNROLL
    for (int x = 0; x < 3; ++x) {
      weights_[x] = load(row.weights.data + x * row.weights.row + channel) & hn::Set(word_tag, present);
      total = Dot::add(total, zeros_, weights_[x]);
    }
    start_ = hn::Neg(total);
  }

  HWY_INLINE Words start() const { return start_; }

  HWY_INLINE void read(Index offset) {
    column_ = spread<0>(offset) | spread<1>(offset) | spread<2>(offset);
    if (flip != 0) column_ = column_ ^ hn::Set(word_tag, 0x808080);
  }
  HWY_INLINE void pad() { column_ = zeros_; }

  HWY_INLINE Words plus(Words sum, int x) const { return Dot::add(sum, column_, weights_[x]); }
  HWY_INLINE Words plus_apart(Words sum, int x) const { return plus(sum, x); }

 private:
  /// What makes the codes the type that the instruction takes.
  static constexpr int flip = (std::is_signed_v<T> ? 128 : 0) ^ Dot::centre;

  /// The codes of row Y, each in byte Y of its word.
  template <int Y>
  HWY_INLINE Words spread(Index offset) const {
    return hn::ShiftLeft<8 * Y>(hn::PromoteTo(word_tag, hn::LoadU(hn::Rebind<Byte, Tag>(), rows_[Y] + offset)));
  }

  const Byte* rows_[3];
  Words zeros_;
  Words weights_[3];
  Words column_;
  Words start_;
};

template <class Filter, int Stride>
void slide_filters(const CodeDepthwiseRow& given, const Byte* any_row) {
  const CodeDepthwiseRow row = given;
  // The outputs whose last column lies inside the input.
  const Index inside = std::clamp<Index>((row.inputs + row.pad - 3 + Stride) / Stride, 0, row.outputs);
  for (Index next = 0; next < row.channels; next += lanes) {
    const Index channel = std::min(next, row.channels - lanes);
    Filter filter(row, channel, any_row);
    const auto read_or_pad = [&](Index x) __attribute__((always_inline)) {
      x >= 0 && x < row.inputs ? filter.read(x * row.pitch) : filter.pad();
    };
    std::int32_t* to = row.to.data + channel;
    // The sums of the next output and, at stride 1, of the one after it.
    read_or_pad(-row.pad);
    auto first = filter.plus(filter.start(), 0);
    auto second = first;
    if (Stride == 1) {
      read_or_pad(1 - row.pad);
      first = filter.plus(first, 1);
      second = filter.plus(filter.start(), 0);
    }
    const auto advance = [&](const auto& read) __attribute__((always_inline)) {
      if (Stride == 2) {
        read(1);
        first = filter.plus(first, 1);
      }
      read(2);
      store(hn::BitCast(word_tag, filter.plus_apart(first, 2)), to);
      to += row.to.row;
      first = Stride == 1 ? filter.plus_apart(second, 1) : filter.plus(filter.start(), 0);
      if (Stride == 1) second = filter.plus(filter.start(), 0);
    };
    for (Index x = 0, offset = (2 - row.pad) * row.pitch; x < inside; ++x, offset += Stride * row.pitch) {
      advance([&](int tap) { filter.read(offset - (2 - tap) * row.pitch); });
    }
    for (Index x = inside; x < row.outputs; ++x) advance([&](int tap) { read_or_pad(x * Stride - row.pad + tap); });
  }
}

template <class Unsigned, class Signed>
void depthwise_codes(const CodeDepthwiseRow& row) {
  const Byte* any_row = row.from[0] != nullptr ? row.from[0] : row.from[1] != nullptr ? row.from[1] : row.from[2];
  if (any_row == nullptr) {
    for (Index x = 0; x < row.outputs; ++x) std::fill_n(row.to.data + x * row.to.row, row.channels, 0);
  } else if (row.dtype == DType::u8) {
    (row.stride == 1 ? slide_filters<Unsigned, 1> : slide_filters<Unsigned, 2>)(row, any_row);
  } else {
    (row.stride == 1 ? slide_filters<Signed, 1> : slide_filters<Signed, 2>)(row, any_row);
  }
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
