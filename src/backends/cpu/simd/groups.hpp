// Grouped convolutions whose groups are too small for a matrix product. They go as depthwise ones do, with one more
// loop over a group's channels, and with each input spread to the lanes of the filters that read it.
#pragma once

#include "backends/cpu/simd/windows.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// A vector's filters belong to one group, or each block of four lanes reads itself, or any lanes read any.
enum class Spread : std::uint8_t { broadcast, within_blocks, across_blocks };

/// Gives what reads channel `channel` of each lane's group.
template <Spread spread>
HWY_INLINE auto spreading_reader(const std::int32_t* lanes_read, int channel) {
  const hn::RebindToSigned<Tag> integers;
  const auto sources = hn::LoadU(integers, lanes_read) + hn::Set(integers, channel);
  if constexpr (spread == Spread::broadcast) {
    return [channel](const float* from) { return all(from[channel]); };
  } else if constexpr (spread == Spread::within_blocks) {
    const auto bytes = (sources & hn::Set(integers, 3)) * hn::Set(integers, 0x04040404) + hn::Set(integers, 0x03020100);
    return [bytes](const float* from) {
      return hn::BitCast(tag, hn::TableLookupBytes(hn::BitCast(hn::RebindToSigned<Tag>(), load(from)), bytes));
    };
  } else {
    const auto indices = hn::IndicesFromVec(tag, sources);
    return [indices](const float* from) { return hn::TableLookupLanes(load(from), indices); };
  }
}

template <Spread spread, int Taps, int Stride, bool Whole>
HWY_INLINE void grouped_strip(const DepthwiseRow& row, const Groups& groups, Index first, unsigned present) {
  const Index first_input = first * row.stride - row.pad;
  const StripTarget target(row, first);
  const Index channel_size = groups.taps * lanes;
  for (Index at = 0; at < row.channels; at += lanes) {
    Vector sums[strip][1];
    FERRULE_UNROLL
    for (auto& sum : sums) sum[0] = hn::Zero(tag);
    const Index start = first_input * row.from_pitch + groups.starts[at / lanes];
    const float* filter = row.weights + at * groups.filter_size;
    for (int channel = 0; channel < groups.channels; ++channel, filter += channel_size) {
      const auto read = spreading_reader<spread>(groups.lanes_read + at, channel);
      const float* weights = filter;
      for (Index r = 0; r < row.rows; ++r, weights += row.taps * row.weight_pitch) {
        if constexpr (Taps > 0) {
          add_filter_row<Taps, Stride, Whole>(sums, row, start + r * row.from_row, weights, present, read);
        } else {
          add_any_filter_row(sums, row, start + r * row.from_row, weights, first_input, read);
        }
      }
    }
    target.store_sums(sums, row, at);
  }
}

template <Spread spread, int Taps, int Stride>
void grouped_row(const DepthwiseRow& given, const Groups& given_groups) {
  const DepthwiseRow row = given;
  const Groups groups = given_groups;
  constexpr Index span = (strip - 1) * Stride + Taps;
  for (Index first = 0; first < row.outputs; first += strip) {
    const unsigned present = present_inputs(row, first * row.stride - row.pad, span);
    if (Taps > 0 && present == (1U << span) - 1) {
      grouped_strip<spread, Taps, Stride, true>(row, groups, first, 0);
    } else {
      grouped_strip<spread, Taps, Stride, false>(row, groups, first, present);
    }
  }
}

template <Spread spread>
void grouped_by(const DepthwiseRow& row, const Groups& groups) {
  if (row.taps != 3 || row.dilation != 1 || row.stride > 2) return grouped_row<spread, 0, 1>(row, groups);
  (row.stride == 1 ? grouped_row<spread, 3, 1> : grouped_row<spread, 3, 2>)(row, groups);
}

inline void grouped(const DepthwiseRow& row, const Groups& groups) {
  if (groups.filters >= lanes) return grouped_by<Spread::broadcast>(row, groups);
  // Only AVX2 has a shuffle across blocks that is slower than one within them.
  if constexpr (HWY_TARGET == HWY_AVX2) {
    if (groups.filters == groups.channels) return grouped_by<Spread::within_blocks>(row, groups);
  }
  grouped_by<Spread::across_blocks>(row, groups);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
