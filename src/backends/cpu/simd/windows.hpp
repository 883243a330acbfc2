// Routines that treat every channel alike: depthwise convolution, and the folds behind pooling and resizing.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

/// Output pixels in registers. With the widest unrolled filter row and one input, they fill 15 of 16.
inline constexpr int strip = 7;

/// Adds one filter row. Each input is loaded once; bit i of `present` says whether input i is inside the image.
template <int Taps, int Stride, bool Whole, class Read>
HWY_INLINE void add_filter_row(Vector (&sums)[strip][1], const DepthwiseRow& row, Index from, const float* weights,
                               unsigned present, const Read& read) {
  Vector taps[Taps];
  FERRULE_UNROLL
  for (int k = 0; k < Taps; ++k) taps[k] = load(weights + k * row.weight_pitch);
#pragma GCC unroll 32
  for (int i = 0; i < (strip - 1) * Stride + Taps; ++i, from += row.from_pitch) {
    if (!Whole && (present >> i & 1U) == 0) continue;
    const Vector x = read(row.from + from);
    FERRULE_UNROLL
    for (int k = 0; k < Taps; ++k) {
      const int output = (i - k) / Stride;
      if (i >= k && (i - k) % Stride == 0 && output < strip) add_product(sums[output][0], x, taps[k]);
    }
  }
}

template <class Read>
HWY_INLINE void add_any_filter_row(Vector (&sums)[strip][1], const DepthwiseRow& row, Index from, const float* weights,
                                   Index first_input, const Read& read) {
  for (Index k = 0; k < row.taps; ++k) {
    const Vector tap = load(weights + k * row.weight_pitch);
    FERRULE_UNROLL
    for (int i = 0; i < strip; ++i) {
      const Index input = i * row.stride + k * row.dilation;
      if (static_cast<std::uint64_t>(first_input + input) >= static_cast<std::uint64_t>(row.inputs)) continue;
      sums[i][0] = hn::MulAdd(read(row.from + from + input * row.from_pitch), tap, sums[i][0]);
    }
  }
}

/// A bit for each of `span` inputs from `start` on that lies inside the image.
HWY_INLINE unsigned present_inputs(const DepthwiseRow& row, Index start, Index span) {
  const Index low = std::clamp<Index>(-start, 0, span);
  return (1U << std::clamp(row.inputs - start, low, span)) - (1U << low);
}

/// Adds a filter row of any length at stride 1, four taps at a time.
template <class Read>
HWY_INLINE void add_long_filter_row(Vector (&sums)[strip][1], const DepthwiseRow& row, Index from, const float* weights,
                                    Index first_input, const Read& read) {
  Index k = 0;
  for (; k + 4 <= row.taps; k += 4) {
    add_filter_row<4, 1, false>(sums, row, from + k * row.from_pitch, weights + k * row.weight_pitch,
                                present_inputs(row, first_input + k, strip + 3), read);
  }
  for (; k < row.taps; ++k) {
    add_filter_row<1, 1, false>(sums, row, from + k * row.from_pitch, weights + k * row.weight_pitch,
                                present_inputs(row, first_input + k, strip), read);
  }
}

/// Where the sums of a strip go.
struct StripTarget {
  HWY_INLINE StripTarget(const DepthwiseRow& row, Index first)
      : kept(std::min<Index>(strip, row.outputs - first)), to(row.to + first * row.to_pitch) {
    for (Index i = 0; i < strip && row.finish.addend != nullptr; ++i) {
      addends[i] = row.finish.addend + (first + std::min(i, kept - 1)) * row.finish.addend_pitch;
    }
  }

  HWY_INLINE void store_sums(Vector (&sums)[strip][1], const DepthwiseRow& row, Index channel) const {
    finish_block(sums, row.finish, addends, {channel});
    float* pixel = to + channel;
    FERRULE_UNROLL
    for (int i = 0; i < strip; ++i, pixel += row.to_pitch) {
      if (i < kept) store(sums[i][0], pixel);
    }
  }

  Index kept;
  float* to;
  const float* addends[strip] = {};
};

/// `Taps` of 0 takes any filter, and of -1 any at stride 1.
template <int Taps, int Stride, bool Whole, bool HasPlanes>
HWY_INLINE void depthwise_strip(const DepthwiseRow& row, Index first, unsigned present) {
  const Index first_input = first * row.stride - row.pad;
  const StripTarget target(row, first);
  const auto read = [](const float* from) { return load(from); };
  for (Index channel = 0; channel < row.channels; channel += lanes) {
    const Index at = std::min(channel, row.channels - lanes);
    Vector sums[strip][1];
    FERRULE_UNROLL
    for (auto& sum : sums) sum[0] = hn::Zero(tag);
    for (Index plane = 0; plane < (HasPlanes ? row.planes : 1); ++plane) {
      for (Index r = 0; r < row.rows; ++r) {
        const Index wrap = r < row.rows_before_wrap ? 0 : row.ring_size;
        const Index from = plane * row.from_plane + r * row.from_row - wrap + first_input * row.from_pitch + at;
        const float* weights = row.weights + plane * row.weight_plane + r * row.taps * row.weight_pitch + at;
        if constexpr (Taps > 0) {
          add_filter_row<Taps, Stride, Whole>(sums, row, from, weights, present, read);
        } else if constexpr (Taps < 0) {
          add_long_filter_row(sums, row, from, weights, first_input, read);
        } else {
          add_any_filter_row(sums, row, from, weights, first_input, read);
        }
      }
    }
    target.store_sums(sums, row, at);
  }
}

template <int Taps, int Stride, bool HasPlanes = (Taps <= 0)>
void depthwise_row(const DepthwiseRow& given) {
  const DepthwiseRow row = given;
  constexpr Index span = (strip - 1) * Stride + Taps;
  for (Index first = 0; first < row.outputs; first += strip) {
    const unsigned present = present_inputs(row, first * row.stride - row.pad, span);
    if ((Taps == 2 || Taps == 3 || Taps == 7) && present == (1U << span) - 1) {
      depthwise_strip<Taps, Stride, true, HasPlanes>(row, first, 0);
    } else {
      depthwise_strip<Taps, Stride, false, HasPlanes>(row, first, present);
    }
  }
}

inline void depthwise_undilated(const DepthwiseRow& row) {
  const auto is = [&](Index taps, Index stride) { return row.taps == taps && row.stride == stride; };
  if (row.planes == 1) {
    if (is(2, 1)) return depthwise_row<2, 1>(row);
    if (is(3, 1)) return depthwise_row<3, 1>(row);
    if (is(3, 2)) return depthwise_row<3, 2>(row);
    if (is(5, 1)) return depthwise_row<5, 1>(row);
    if (is(5, 2)) return depthwise_row<5, 2>(row);
    if (is(7, 1)) return depthwise_row<7, 1>(row);
  }
  if (is(3, 1)) return depthwise_row<3, 1, true>(row);
  (row.stride == 1 ? depthwise_row<-1, 1> : depthwise_row<0, 1>)(row);
}

/// The outputs that lie a dilation apart read inputs that do, and so are a row of their own.
inline void depthwise(const DepthwiseRow& row) {
  const Index apart = row.dilation;
  if (apart == 1) return depthwise_undilated(row);
  if (row.stride != 1 || row.outputs < 4 * apart) return depthwise_row<0, 1>(row);
  for (Index phase = 0; phase < apart; ++phase) {
    const Index first = ((phase - row.pad) % apart + apart) % apart;
    DepthwiseRow part = row;
    part.dilation = 1;
    part.pad = (first + row.pad - phase) / apart;
    part.inputs = (row.inputs - first + apart - 1) / apart;
    part.outputs = (row.outputs - phase + apart - 1) / apart;
    part.from += first * row.from_pitch;
    part.from_pitch *= apart;
    part.to += phase * row.to_pitch;
    part.to_pitch *= apart;
    part.finish = row.finish.at(phase, 0);
    part.finish.addend_pitch *= apart;
    depthwise_undilated(part);
  }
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
  for (int v = 0; v < count; ++v)
    sums[v] = Weighted ? hn::MulAdd(all(job.weights[0]), read(0, v), all(job.bias)) : read(0, v);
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
