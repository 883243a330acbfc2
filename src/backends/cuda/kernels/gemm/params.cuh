// What the GEMM kernels are given at each launch. The host includes this file too.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/divisor.hpp"

namespace ferrule::cuda {
#endif

/// A tensor as [image, z, y, x, channel]. Strides are in elements. Only a volume has z.
struct TensorRef {
  void* base;
  long long image, y, x, channel, z;
};

/// A channels-last tensor that the rows of A are gathered from. `pitch` is in elements.
struct ActivationParams {
  const void* base;
  int height, width, pitch, pad_top, pad_left, depth, pad_front;
};

constexpr int most_gemm_outputs = 4, most_gemm_extras = 7;

struct EpilogueParams {
  /// The GEMM's `m` rows are the pixels of images of this size.
  Divisor width, height, depth;
  unsigned m;
  /// A transposed convolution spreads each row over several pixels, which are cropped to this window.
  unsigned front, top, left, scattered_depth, scattered_height, scattered_width;
  TensorRef outputs[most_gemm_outputs];
  TensorRef extras[most_gemm_extras];
};

struct SchedulerParams {
  /// Tiles along M; with multicast, pairs of them.
  unsigned m_tiles;
  /// Every other layer works backwards, so that it starts on what is still in L2.
  unsigned backwards;
  /// Where a tile is a patch: those of one image.
  Divisor patches_across, patches_down, patches_deep;
};

/// Each table of constants is followed by this many columns of zeros, so that a tile may overhang.
constexpr int widest_tile = 256;

/// A number is multiplied by this before it is cut into bfloat16 parts; see split_operands.cuh.
constexpr float split_scale = 65536;

/// The constants that gemm/packing.hpp makes.
struct WeightParams {
  const char* b;
  /// What the accumulators start from; see `Initial`.
  const void* initial;
  /// Those of codes; or where A is normalised, the sum of each column of B, and last the norm's gain.
  const void* scales;
  /// The constants of a prologue, or the gains of a normalised residual.
  const void* channel_table;
  /// A's scale and zero point, where an earlier kernel works them out.
  const void* dynamic_scale;
  const void* dynamic_zero;
};

/// See weight_codes.cuh.
struct WeightCodes {
  const void* codes;
  const float* scales;
  const unsigned char* zero_points;
};

/// See row_norms.cuh.
struct NormParams {
  const void* moments;
  float epsilon;
  bool centres;
};

struct GemmParams {
  SchedulerParams scheduler;
  WeightParams weights;
  ActivationParams a, shortcut;
  EpilogueParams epilogue;
  /// See chained_product.cuh.
  WeightParams next_weights;
  TensorRef next_output;
  NormParams a_norm, residual_norm;
  float* moments;
};

/// A stem's input, in any layout. Strides are in elements.
struct ImageParams {
  const void* base;
  long long image;
  int channel, y, x, height, width, pad_top, pad_left, z, depth, pad_front;
};

struct StemParams {
  SchedulerParams scheduler;
  WeightParams weights;
  ImageParams input;
  int pool_top, pool_left, pooled_height, pooled_width;
  EpilogueParams epilogue;
};

#ifndef __CUDACC_RTC__
}  // namespace ferrule::cuda
#endif
