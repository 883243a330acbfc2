// A layer norm between two products needs no kernel of its own. The first product also stores the moments of its rows:
// the sum and the sum of squares of every 32 columns. Whatever reads the norm adds those up, and then
//   - multiplies by the rows as they are, and scales and shifts the sums, or
//   - normalises its residual as it adds that.
#pragma once

#include "gemm/accumulators.cuh"
#include "gemm/epilogue.cuh"

/// (x - mean) * scale is the normalised x.
struct RowNorm {
  float mean, scale;

  /// The four lanes of a row call it together.
  template <int columns>
  static DEVICE RowNorm of(const NormParams& norm, u32 row) {
    constexpr int pairs = columns / 64;
    const float4* moments = (const float4*)norm.moments + (u64)row * pairs + threadIdx.x % 4;
    float sum = 0, squares = 0;
#pragma unroll 4
    for (int i = 0; i < pairs; i += 4) {
      const float4 pair = pairs % 4 == 0 || i + threadIdx.x % 4 < pairs ? moments[i] : float4{};
      sum += pair.x + pair.z, squares += pair.y + pair.w;
    }
#pragma unroll
    for (int apart = 1; apart <= 2; apart *= 2)
      sum += __shfl_xor_sync(~0u, sum, apart), squares += __shfl_xor_sync(~0u, squares, apart);
    const float mean = norm.centres ? sum * (1.f / columns) : 0;
    // Rounding leaves a variance below this, which 16-bit elements cannot tell from none.
    const float least = mean * mean * (1.f / (1 << 22));
    const float variance = maths::max(fmaf(-mean, mean, squares * (1.f / columns)), least);
    return {mean, rsqrtf(variance + norm.epsilon)};
  }
};

/// Normalises extra 0 for one fragment. See `AsLoaded`.
template <int width>
struct NormalisedResidual {
  float scale, shift;
  Vector<float, width> gains;

  DEVICE float operator()(int extra, int i, float element) const {
    return extra == 0 ? fmaf(element, scale, shift) * gains.at[i] : element;
  }
};

/// For a thread's two rows of each MMA. Those of one MMA are 8 apart, and the MMAs `mma_rows`.
template <class Config, int mmas, int mma_rows>
class RowNorms {
 public:
  static constexpr int width = Config::fragment_width;
  static_assert(width == 8 || !Config::gives_moments, "the four lanes of a row have 32 columns");

  /// Call it after `wait_for_previous`. If A is normalised, `Accumulators::start` has left each column's bias in the
  /// first row and the sum of its weights in the second.
  template <class Results>
  DEVICE void start(const GemmParams& params, u32 first_row, Results& accumulators) {
    first_row_ = first_row;
    STATIC_IF (Config::normalises_residual) {
#pragma unroll
      for (int i = 0; i < 2 * mmas; ++i)
        residuals_[i] = RowNorm::of<Config::n>(params.residual_norm, valid_row(params, i));
    }
    STATIC_IF (Config::normalises_a) shift_sums(params, accumulators);
  }

  /// The residual's gains for so many columns from `column` on will soon be needed.
  template <int columns>
  static DEVICE void ask_for_gains(const GemmParams& params, int column) {
    const u32 ahead = threadIdx.x % 32 * 32;
    if (Config::normalises_residual && ahead < columns)
      asm volatile("prefetch.global.L1 [%0];" ::"l"((const float*)params.weights.channel_table + column + ahead));
  }

  /// `Epilogue::finish`, for a fragment of the thread's row number `own_row`. A whole warp calls it together.
  template <class Extras>
  DEVICE void finish(const GemmParams& params, const Epilogue<Config>& epilogue, int own_row, const Coordinates& at,
                     float (&values)[width], const Extras& extras) const {
#pragma unroll
    for (int i = 0; Config::normalises_a && i < width; ++i) values[i] *= scales_[own_row];
    STATIC_IF (Config::normalises_residual) {
      const RowNorm& norm = residuals_[own_row];
      NormalisedResidual<width> residual = {norm.scale, -norm.mean * norm.scale};
#pragma unroll
      for (int i = 0; i < width / 4; ++i)
        ((float4*)residual.gains.at)[i] = __ldg((const float4*)params.weights.channel_table + at.channel / 4 + i);
      epilogue.finish(at, values, extras, residual);
    } else {
      epilogue.finish(at, values, extras);
    }
    STATIC_IF (Config::gives_moments) store_moments(params, row_at(own_row), at, values);
  }

 private:
  DEVICE u32 row_at(int i) const { return first_row_ + i / 2 * mma_rows + i % 2 * 8; }
  DEVICE u32 valid_row(const GemmParams& params, int i) const { return min(row_at(i), params.epilogue.m - 1); }

  template <class Results>
  DEVICE void shift_sums(const GemmParams& params, Results& accumulators) {
    const float gain = __ldg((const float*)params.weights.scales + Config::n + widest_tile);
    RowNorm norms[2 * mmas];
    float deviations[2 * mmas];
#pragma unroll
    for (int i = 0; i < 2 * mmas; ++i) {
      norms[i] = RowNorm::of<Config::channels>(params.a_norm, valid_row(params, i));
      scales_[i] = norms[i].scale * gain;
      deviations[i] = __fdividef(1, scales_[i]);
    }
#pragma unroll
    for (int j = 0; j < sizeof(accumulators.at[0]) / 8; ++j) {
      const int at = j / 2 * 4 + j % 2;
      const float bias = accumulators.at[0][at], weights = accumulators.at[0][at + 2];
#pragma unroll
      for (int i = 0; i < 2 * mmas; ++i)
        accumulators.at[i / 2][at + i % 2 * 2] = fmaf(bias, deviations[i], -norms[i].mean * weights);
    }
  }

  /// They are those of the results as they are stored, which is what the readers multiply.
  static DEVICE void store_moments(const GemmParams& params, u32 row, const Coordinates& at,
                                   const float (&values)[width]) {
    const auto stored = Epilogue<Config>::OutputIo::Fragment::nearest(values);
    float sum = stored.real(0), squares = sum * sum;
#pragma unroll
    for (int i = 1; i < width; ++i) sum += stored.real(i), squares = fmaf(stored.real(i), stored.real(i), squares);
    // The even lanes add up the sums, and the odd ones the squares.
    const u32 lane = threadIdx.x % 4;
    float moment = (lane % 2 ? squares : sum) + __shfl_xor_sync(~0u, lane % 2 ? sum : squares, 1);
    moment += __shfl_xor_sync(~0u, moment, 2);
    if (lane < 2 && at.count > 0) params.moments[(u64)row * (Config::n / 16) + at.channel / 32 * 2 + lane] = moment;
  }

  u32 first_row_;
  float scales_[2 * mmas];
  RowNorm residuals_[2 * mmas];
};
