// Finding the elements that pass a test, where few do.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

template <bool inside>
Index find_by_range(const float* from, Index count, float low, float high, std::int32_t* positions) {
  Index found = 0;
  const auto test_singly = [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      positions[found] = static_cast<std::int32_t>(i);
      found += (static_cast<Index>(from[i] >= low) & static_cast<Index>(from[i] <= high)) ^ (inside ? 0 : 1);
    }
  };
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Vector x = load(from + i);
    const auto within = hn::And(x >= all(low), x <= all(high));
    if (inside ? !hn::AllFalse(tag, within) : !hn::AllTrue(tag, within)) test_singly(i, i + lanes);
  }
  test_singly(i, count);
  return found;
}

constexpr Index byte_lanes = 4 * lanes;

inline Index zeros_in_vector(const std::uint8_t* from) {
  const hn::Repartition<std::uint8_t, Tag> bytes;
  return static_cast<Index>(hn::CountTrue(bytes, hn::LoadU(bytes, from) == hn::Zero(bytes)));
}

inline Index count_set(const std::uint8_t* from, Index count) {
  Index zeros = 0;
  Index i = 0;
  for (; i + byte_lanes <= count; i += byte_lanes) zeros += zeros_in_vector(from + i);
  for (; i < count; ++i) zeros += static_cast<Index>(from[i] == 0);
  return count - zeros;
}

inline Index find_set(const std::uint8_t* from, Index count, std::int32_t* positions) {
  Index found = 0;
  for (Index first = 0; first < count; first += byte_lanes) {
    const Index last = std::min(first + byte_lanes, count);
    if (last - first == byte_lanes && zeros_in_vector(from + first) == byte_lanes) continue;
    for (Index i = first; i < last; ++i) {
      positions[found] = static_cast<std::int32_t>(i);
      found += static_cast<Index>(from[i] != 0);
    }
  }
  return found;
}

/// Folds a vector's blocks of four lanes into one.
template <class D>
HWY_INLINE auto highest_of_blocks(D /*whole*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return highest_of_blocks(half, hn::Max(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}

/// Four pixels at a time, which share the work of folding their lanes. The last four may overlap those before.
inline std::array<std::int32_t, 2> measure_levels(Grid<const float> pixels, Grid<std::int32_t> levels, Index rows,
                                                  Index columns, Index width) {
  const hn::RebindToSigned<Tag> bits;
  const hn::FixedTag<std::int32_t, 4> four;
  const auto magnitude = [&](const float* from) { return hn::BitCast(bits, hn::Abs(load(from))); };
  const auto merged = [&](auto a, auto b) {
    return hn::Max(hn::InterleaveLower(bits, a, b), hn::InterleaveUpper(bits, a, b));
  };
  auto lowest = hn::Set(four, std::numeric_limits<std::int32_t>::max());
  auto highest = hn::Zero(four);
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += 4) {
      const Index first = std::max<Index>(std::min(column, columns - 4), 0);
      const float* from[4];
      hn::Vec<decltype(bits)> tops[4];
      FERRULE_UNROLL
      for (int i = 0; i < 4; ++i) {
        from[i] = pixels.data + row * pixels.row + std::min(first + i, columns - 1) * pixels.column;
        tops[i] = magnitude(from[i] + width - lanes);
      }
      for (Index at = 0; at < width - lanes; at += lanes) {
        FERRULE_UNROLL
        for (int i = 0; i < 4; ++i) tops[i] = hn::Max(tops[i], magnitude(from[i] + at));
      }
      const auto found = highest_of_blocks(bits, merged(merged(tops[0], tops[2]), merged(tops[1], tops[3])));
      lowest = hn::Min(lowest, found);
      highest = hn::Max(highest, found);
      std::int32_t* const to = levels.data + row * levels.row + first;
      columns >= 4 ? hn::StoreU(found, four, to) : hn::BlendedStore(found, hn::FirstN(four, columns), four, to);
    }
  }
  return {hn::GetLane(hn::MinOfLanes(four, lowest)), hn::GetLane(hn::MaxOfLanes(four, highest))};
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
