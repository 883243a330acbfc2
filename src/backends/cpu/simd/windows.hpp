// Routines that treat every channel alike: depthwise convolution, and the folds behind pooling and resizing.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// Output pixels in registers. With the widest unrolled filter row and one input, they fill 15 of 16.
inline constexpr int strip = 7;

/// Adds one filter row. Each input is loaded once; bit i of `present` says whether input i is inside the image.
template <int Taps, int Stride, bool Whole>
HWY_INLINE void add_filter_row(Vector (&sums)[strip][1], const DepthwiseRow& row, Index from, const float* weights,
                               unsigned present) {
  Vector taps[Taps];
  FERRULE_UNROLL
  for (int k = 0; k < Taps; ++k) taps[k] = load(weights + k * row.weight_pitch);
#pragma GCC unroll 32
  for (int i = 0; i < (strip - 1) * Stride + Taps; ++i, from += row.from_pitch) {
    if (!Whole && (present >> i & 1U) == 0) continue;
    const Vector x = load(row.from + from);
    FERRULE_UNROLL
    for (int k = 0; k < Taps; ++k) {
      const int output = (i - k) / Stride;
      if (i >= k && (i - k) % Stride == 0 && output < strip) add_product(sums[output][0], x, taps[k]);
    }
  }
}

HWY_INLINE void add_any_filter_row(Vector (&sums)[strip][1], const DepthwiseRow& row, Index from, const float* weights,
                                   Index first_input) {
  for (Index k = 0; k < row.taps; ++k) {
    const Vector tap = load(weights + k * row.weight_pitch);
    FERRULE_UNROLL
    for (int i = 0; i < strip; ++i) {
      const Index input = i * row.stride + k * row.dilation;
      if (static_cast<std::uint64_t>(first_input + input) >= static_cast<std::uint64_t>(row.inputs)) continue;
      sums[i][0] = hn::MulAdd(load(row.from + from + input * row.from_pitch), tap, sums[i][0]);
    }
  }
}

/// `Taps` of 0 takes any filter.
template <int Taps, int Stride, bool Whole>
HWY_INLINE void depthwise_strip(const DepthwiseRow& row, Index first, unsigned present) {
  const Index first_input = first * row.stride - row.pad;
  const Index kept = std::min<Index>(strip, row.outputs - first);
  const float* addends[strip] = {};
  for (Index i = 0; i < strip && row.finish.addend != nullptr; ++i) {
    addends[i] = row.finish.addend + (first + std::min(i, kept - 1)) * row.finish.addend_pitch;
  }
  for (Index channel = 0; channel < row.channels; channel += lanes) {
    const Index at = std::min(channel, row.channels - lanes);
    Vector sums[strip][1];
    FERRULE_UNROLL
    for (auto& sum : sums) sum[0] = hn::Zero(tag);
    for (Index r = 0; r < row.rows; ++r) {
      const Index wrap = r < row.rows_before_wrap ? 0 : row.ring_size;
      const Index from = r * row.from_row - wrap + first_input * row.from_pitch + at;
      const float* weights = row.weights + r * row.taps * row.weight_pitch + at;
      if constexpr (Taps > 0) {
        add_filter_row<Taps, Stride, Whole>(sums, row, from, weights, present);
      } else {
        add_any_filter_row(sums, row, from, weights, first_input);
      }
    }
    finish_block(sums, row.finish, addends, at);
    FERRULE_UNROLL
    for (int i = 0; i < strip; ++i) {
      if (i < kept) store(sums[i][0], row.to + (first + i) * row.to_pitch + at);
    }
  }
}

template <int Taps, int Stride>
void depthwise_row(const DepthwiseRow& given) {
  const DepthwiseRow row = given;
  constexpr Index span = (strip - 1) * Stride + Taps;
  for (Index first = 0; first < row.outputs; first += strip) {
    const Index start = first * row.stride - row.pad;
    const Index low = std::clamp<Index>(-start, 0, span);
    const Index high = std::clamp(row.inputs - start, low, span);
    if ((Taps == 2 || Taps == 3) && high - low == span) {
      depthwise_strip<Taps, Stride, true>(row, first, 0);
    } else {
      depthwise_strip<Taps, Stride, false>(row, first, (1U << high) - (1U << low));
    }
  }
}

inline void depthwise(const DepthwiseRow& row) {
  const auto is = [&](Index taps, Index stride) {
    return row.taps == taps && row.stride == stride && row.dilation == 1;
  };
  if (is(2, 1)) return depthwise_row<2, 1>(row);
  if (is(3, 1)) return depthwise_row<3, 1>(row);
  if (is(3, 2)) return depthwise_row<3, 2>(row);
  if (is(5, 1)) return depthwise_row<5, 1>(row);
  if (is(5, 2)) return depthwise_row<5, 2>(row);
  if (is(7, 1)) return depthwise_row<7, 1>(row);
  depthwise_row<0, 1>(row);
}

/// `Vectors` of 0 stands for the whole of a line that is shorter than a vector.
template <Fold fold, bool Weighted, int Vectors>
HWY_INLINE void combine_block(const Combine& job, const float* from, float* to) {
  constexpr int count = std::max(Vectors, 1);
  const auto read = [&](std::size_t tap, int v) __attribute__((always_inline)) {
    const float* source = from + job.offsets[tap] + v * lanes;
    return Vectors == 0 ? load_first(source, job.width) : load(source);
  };
  Vector sums[count];
  FERRULE_UNROLL
  for (int v = 0; v < count; ++v) sums[v] = Weighted ? all(job.weights[0]) * read(0, v) : read(0, v);
  for (std::size_t tap = 1; tap < job.offsets.size(); ++tap) {
    FERRULE_UNROLL
    for (int v = 0; v < count; ++v) {
      sums[v] =
          Weighted ? hn::MulAdd(all(job.weights[tap]), read(tap, v), sums[v]) : folded<fold>(sums[v], read(tap, v));
    }
  }
  FERRULE_UNROLL
  for (int v = 0; v < count; ++v) {
    if (fold == Fold::sum && !Weighted && job.divisor != 1) sums[v] = sums[v] / all(job.divisor);
    Vectors == 0 ? store_first(sums[v], to, job.width) : store(sums[v], to + v * lanes);
  }
}

template <Fold fold, bool Weighted = false>
void combine_lines(const Combine& given) {
  const Combine job = given;
  for (Index line = 0; line < job.count; ++line) {
    const float* from = job.from + line * job.from_next;
    float* to = job.to + line * job.to_next;
    if (job.width < lanes) {
      combine_block<fold, Weighted, 0>(job, from, to);
      continue;
    }
    Index column = 0;
    for (; column + 4 * lanes <= job.width; column += 4 * lanes) {
      combine_block<fold, Weighted, 4>(job, from + column, to + column);
    }
    for (; column < job.width; column += lanes) {
      const Index at = std::min(column, job.width - lanes);
      combine_block<fold, Weighted, 1>(job, from + at, to + at);
    }
  }
}

inline void combine(const Combine& job) {
  if (job.fold == Fold::max) return combine_lines<Fold::max>(job);
  if (job.fold == Fold::min) return combine_lines<Fold::min>(job);
  if (job.fold == Fold::product) return combine_lines<Fold::product>(job);
  job.weights != nullptr ? combine_lines<Fold::sum, true>(job) : combine_lines<Fold::sum>(job);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
