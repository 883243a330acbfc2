// A thread's part in filling the stages of warp_kernel.cuh: with cp.async from sm_80, and before that through
// registers, where the vectors wait until `store_held`.
#pragma once

#include "gemm/epilogue.cuh"
#include "mma.cuh"

template <class Config>
class CopyLoader {
 public:
  DEVICE CopyLoader(char* shared, const GemmParams& params, u32 tile_row, u32 tile_column)
      : shared_(shared),
        b_(params.weights.b + tile_column * Config::k_block_bytes),
        row_((int)threadIdx.x / Config::vectors),
        vector_((int)threadIdx.x % Config::vectors),
        first_channel_(Config::first_channel(tile_column)) {
    const ActivationParams &input = params.a, &shortcut = params.shortcut;
#pragma unroll
    for (int pass = 0; pass < a_passes; ++pass) {
      // Rows past the end repeat the last one, and are not stored.
      const u32 index = min(tile_row + row_ + pass * rows_per_pass, params.epilogue.m - 1);
      const Pixel at = split_row(params.epilogue, index);
      y_[pass] = at.y * Config::stride_y - input.pad_top;
      x_[pass] = at.x * Config::stride_x - input.pad_left;
      const i64 pixel = Config::is_matrix ? (i64)index : number_of(input, at.image, y_[pass], x_[pass]);
      window_[pass] = (const A*)input.base + pixel * input.pitch;
      shortcut_[pass] = (const A*)shortcut.base +
                        number_of(shortcut, at.image, at.y * Config::shortcut_stride, at.x * Config::shortcut_stride) *
                            shortcut.pitch;
    }
  }

  DEVICE void load_b(int step) {
    const char* source = b_ + (u64)step * (Config::n * Config::k_block_bytes) + threadIdx.x * 16;
#pragma unroll
    for (int pass = 0; pass < b_passes; ++pass) {
      if (has_row(pass, Config::tile_n))
        copy(b_target(step, pass), source + pass * Config::threads * 16, k_vector, held_[a_passes + pass]);
    }
  }

  DEVICE void load_a(const ActivationParams& input, int step) {
    const bool is_main = !Config::shortcut_k_blocks || step < Config::main_steps;
    const int tap = Config::folds_taps ? step * Config::vectors + vector_ : step % Config::taps;
    const int k_block = is_main ? step / Config::taps : step - Config::main_steps;
    const int channel = Config::folds_taps ? 0 : first_channel_ + k_block * Config::k_block + vector_ * k_vector;
    const int left = tap >= Config::taps ? 0 : (is_main ? Config::channels : Config::shortcut_channels) - channel;
    const bool is_whole = !Config::group_channels && Config::channels % Config::k_block == 0 && is_main;
    const int count = is_whole ? k_vector : max(0, min(left, k_vector));
    const int down = tap / Config::taps_x * Config::dilation_y, right = tap % Config::taps_x * Config::dilation_x;
    const i64 shift = ((i64)down * input.width + right) * input.pitch + channel;
#pragma unroll
    for (int pass = 0; pass < a_passes; ++pass) {
      const bool inside = Config::is_matrix || !is_main ||
                          ((u32)(y_[pass] + down) < input.height && (u32)(x_[pass] + right) < input.width);
      if (has_row(pass, Config::tile_m)) {
        copy(a_target(step, pass), is_main ? window_[pass] + shift : shortcut_[pass] + channel, inside ? count : 0,
             held_[pass]);
      }
    }
  }

  DEVICE void store_held(int step) const {
#pragma unroll
    for (int pass = 0; pass < a_passes; ++pass) {
      if (has_row(pass, Config::tile_m)) *(uint4*)(shared_ + a_target(step, pass)) = held_[pass];
    }
#pragma unroll
    for (int pass = 0; pass < b_passes; ++pass) {
      if (has_row(pass, Config::tile_n)) *(uint4*)(shared_ + b_target(step, pass)) = held_[a_passes + pass];
    }
  }

 private:
  typedef typename Config::A A;
  static constexpr int k_vector = Config::k_vector, rows_per_pass = Config::threads / Config::vectors;
  static constexpr int a_passes = (Config::tile_m + rows_per_pass - 1) / rows_per_pass;
  static constexpr int b_passes = (Config::tile_n + rows_per_pass - 1) / rows_per_pass;

  template <class Index>
  static DEVICE i64 number_of(const ActivationParams& tensor, u32 image, Index y, Index x) {
    return ((i64)image * tensor.height + y) * tensor.width + x;
  }
  static DEVICE u32 stage_of(int step) { return step % Config::pipeline_stages * Config::stage_bytes; }
  DEVICE u32 a_target(int step, int pass) const {
    return stage_of(step) + Config::swizzled(row_ + pass * rows_per_pass, vector_);
  }
  DEVICE u32 b_target(int step, int pass) const {
    return stage_of(step) + Config::a_bytes + (threadIdx.x + pass * Config::threads) * 16;
  }
  DEVICE bool has_row(int pass, int rows) const {
    return (pass + 1) * rows_per_pass <= rows || row_ + pass * rows_per_pass < rows;
  }

  /// `count` elements, and then zeros.
  DEVICE void copy(u32 target, const void* source, int count, uint4& hold) const {
#if __CUDA_ARCH__ >= 800
    start_copy(shared_address(shared_) + target, count > 0 ? source : b_, count * sizeof(A));
#else
    hold = make_uint4(0, 0, 0, 0);
    if (count == k_vector) hold = *(const uint4*)source;
    if (Config::channels % k_vector == 0 || count == 0 || count == k_vector) return;
    Vector<A, k_vector> part = {};
#pragma unroll
    for (int i = 0; i < Config::channels % k_vector; ++i) part.at[i] = ((const A*)source)[i];
    hold = bit_cast<uint4>(part);
#endif
  }

  char* shared_;
  const char* b_;
  int row_, vector_, first_channel_;
  /// For each of its rows: the window's first element and where that is, and the shortcut's pixel.
  const A* window_[a_passes];
  const A* shortcut_[a_passes];
  int y_[a_passes], x_[a_passes];
  uint4 held_[a_passes + b_passes];
};
