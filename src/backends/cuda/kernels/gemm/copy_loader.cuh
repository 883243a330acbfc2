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
        b_(params.weights.b + tile_column * Config::b_row_bytes + threadIdx.x * 16),
        row_(threadIdx.x / Config::vectors),
        vector_(threadIdx.x % Config::vectors),
        first_channel_(Config::first_channel(tile_column)) {
    const ActivationParams& input = params.a;
    // With a halo, a row holds the pixel straight under a result, and the first rows those of earlier results.
    const int first_row = tile_row + row_ - (Config::has_halo ? input.pad_left : 0);
    rows_left_ = min((int)params.epilogue.m - first_row, Config::a_rows - (int)row_);
#pragma unroll
    for (int pass = 0; pass < a_passes; ++pass) {
      const int row = first_row + pass * rows_per_pass;
      const u32 index = Config::has_halo ? max(row, 0) : row;
      const Pixel at = split_row<Config>(params.epilogue, index);
      z_[pass] = at.z * Config::stride_z - input.pad_front;
      y_[pass] = at.y * Config::stride_y - input.pad_top;
      x_[pass] = Config::has_halo ? at.x : at.x * Config::stride_x - input.pad_left;
      window_[pass] = Config::is_matrix ? index : pixel_number<Config>(input, at.image, z_[pass], y_[pass], x_[pass]);
      shortcut_[pass] = pixel_number<Config>(params.shortcut, at.image, 0, at.y * Config::shortcut_stride,
                                             at.x * Config::shortcut_stride);
    }
  }

  DEVICE void load_b(u32 step, bool wanted = true) {
    const char* source = b_ + (u64)step * (Config::n * Config::b_row_bytes);
#pragma unroll
    for (int pass = 0; pass < b_passes; ++pass) {
      copy(wanted && has_b(pass), b_target(step, pass), source + pass * Config::threads * 16, k_vector,
           held_[a_passes + pass]);
    }
  }

  DEVICE void load_a(const GemmParams& params, u32 step, bool wanted = true) {
    if (step % Config::steps_per_a != 0) return;
    const ActivationParams& input = params.a;
    const bool is_main = !Config::shortcut_k_blocks || step < Config::main_steps;
    const u32 tap = Config::folds_taps ? step * Config::vectors + vector_ : step % Config::taps;
    const int k_block = is_main ? step / Config::taps : step - Config::main_steps;
    const int channel = Config::folds_taps ? 0 : first_channel_ + k_block * Config::k_block + vector_ * k_vector;
    const int left = tap >= Config::taps ? 0 : (is_main ? Config::channels : Config::shortcut_channels) - channel;
    const bool is_whole = !Config::group_channels && Config::channels % Config::k_block == 0 && is_main;
    const int count = is_whole ? k_vector : max(0, min(left, k_vector));
    const u32 back = Config::tap_z(tap), down = Config::tap_y(tap), right = Config::has_halo ? 0 : Config::tap_x(tap);
    const u32 shift = pixel_number<Config>(input, 0, back, down, right);
    const char* first = (const char*)((const A*)(is_main ? input.base : params.shortcut.base) + channel);
    u32 pitch = (is_main ? input.pitch : params.shortcut.pitch) * sizeof(A);
    int rows = wanted ? rows_left_ : 0;
    // Otherwise each row's offset and predicate are worked out before the K loop, and overflow the registers.
    asm volatile("" : "+r"(pitch), "+r"(rows));
#pragma unroll
    for (int pass = 0; pass < a_passes; ++pass) {
      const bool inside = Config::is_matrix || !is_main ||
                          (y_[pass] + down < input.height && (Config::has_halo || x_[pass] + right < input.width) &&
                           (!Config::is_volume || z_[pass] + back < input.depth));
      const u32 pixel = is_main ? window_[pass] + shift : shortcut_[pass];
      copy(pass * rows_per_pass < rows, a_target(step, pass), first + (u64)pixel * pitch, inside ? count : 0,
           held_[pass]);
    }
  }

  DEVICE void store_held(u32 step) const {
#pragma unroll
    for (int pass = 0; pass < a_passes; ++pass) {
      if (pass * rows_per_pass < rows_left_ && step % Config::steps_per_a == 0)
        *(uint4*)(shared_ + a_target(step, pass)) = held_[pass];
    }
#pragma unroll
    for (int pass = 0; pass < b_passes; ++pass) {
      if (has_b(pass)) *(uint4*)(shared_ + b_target(step, pass)) = held_[a_passes + pass];
    }
  }

 private:
  typedef typename Config::A A;
  static constexpr int k_vector = Config::k_vector, rows_per_pass = Config::threads / Config::vectors;
  static constexpr int a_passes = (Config::a_rows + rows_per_pass - 1) / rows_per_pass;
  static constexpr int b_vectors = Config::b_bytes / 16, b_passes = (b_vectors + Config::threads - 1) / Config::threads;
  static_assert(rows_per_pass % 8 == 0, "a thread's rows are swizzled alike");

  DEVICE u32 a_target(u32 step, int pass) const {
    return Config::a_stage(step) + Config::swizzled(row_, vector_) + pass * Config::threads * 16;
  }
  DEVICE u32 b_target(u32 step, int pass) const {
    return Config::b_stage(step) + (threadIdx.x + pass * Config::threads) * 16;
  }
  static DEVICE bool has_b(int pass) {
    return (pass + 1) * Config::threads <= b_vectors || threadIdx.x + pass * Config::threads < b_vectors;
  }

  /// `count` elements, and then zeros. With none, `source` may be anything.
  DEVICE void copy(bool wanted, u32 target, const void* source, int count, uint4& hold) const {
#if __CUDA_ARCH__ >= 800
    start_copy_if(wanted, shared_address(shared_) + target, source, count * sizeof(A));
#else
    if (!wanted) return;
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
  u32 row_, vector_;
  int first_channel_;
  /// From this thread's first on. The rest of a stage is left as it is, and reaches no result that is stored.
  int rows_left_;
  /// For each of its rows: the number of the window's first pixel and where that is, and the shortcut's pixel.
  u32 window_[a_passes], z_[a_passes], y_[a_passes], x_[a_passes], shortcut_[a_passes];
  uint4 held_[a_passes + b_passes];
};
