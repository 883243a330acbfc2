// Stockham's self-sorting FFT. A team of threads takes each signal through its passes, between two buffers that lie
// IN_SHARED memory, or else in scratch memory. The length and its radices are parameters, so one kernel serves all.
#include "fourier_params.cuh"
#include "view.cuh"

typedef Position<INPUT::rank> At;
/// The last axis has the parts, which are the lanes.
constexpr int samples_axis = INPUT::rank - 2;

struct alignas(8) Complex {
  float real, imaginary;

  DEVICE Complex operator+(Complex other) const { return {real + other.real, imaginary + other.imaginary}; }
  DEVICE Complex operator-(Complex other) const { return {real - other.real, imaginary - other.imaginary}; }
  DEVICE Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
  }
};

/// The gaps spread a pass's strided stores over the banks.
struct Line {
  Complex* data;
  DEVICE Complex& operator[](u32 index) const { return data[index + index / fourier_run]; }
};

/// The transform of `radix` points that lie `stride` apart. `turns` has the powers of the whole pass's root of unity.
template <int radix, int stride = 1>
struct Butterfly {
  static DEVICE void run(const Complex* x, Complex* y, const Complex* turns) {
    if (radix % 2 != 0) {
#pragma unroll
      for (int k = 0; k < radix; ++k) {
        y[k] = x[0];
#pragma unroll
        for (int j = 1; j < radix; ++j) y[k] = y[k] + (k == 0 ? x[j * stride] : x[j * stride] * turns[j * k % radix]);
      }
      return;
    }
    constexpr int half = radix % 2 == 0 ? radix / 2 : 1;
    Complex even[half], odd[half];
    Butterfly<half, 2 * stride>::run(x, even, turns);
    Butterfly<half, 2 * stride>::run(x + stride, odd, turns);
#pragma unroll
    for (int k = 0; k < half; ++k) {
      const Complex turned = k == 0           ? odd[k]
                             : 4 * k == radix ? Complex{odd[k].imaginary, -odd[k].real}
                                              : odd[k] * turns[k * stride];
      y[k] = even[k] + turned, y[k + half] = even[k] - turned;
    }
  }
};

template <int stride>
struct Butterfly<1, stride> {
  static DEVICE void run(const Complex* x, Complex* y, const Complex*) { *y = *x; }
};

/// One thread's share of a signal.
struct Transform {
  u32 length, member, team;
  Line roots, from, to;

  template <int radix>
  DEVICE void run_pass(const FourierPass& pass) const {
    const u32 done = pass.done.value, count = length / radix;
    Complex turns[radix];
#pragma unroll
    for (int k = 1; k < radix; ++k) turns[k] = roots[k * count];
    for (u32 j = member; j < count; j += team) {
      const u32 k = j - pass.done.quotient(j) * done;
      Complex x[radix], y[radix];
#pragma unroll
      for (int i = 0; i < radix; ++i) x[i] = from[j + i * count];
#pragma unroll
      for (int i = 1; i < radix && done > 1; ++i) x[i] = x[i] * roots[i * k * pass.rest];
      Butterfly<radix>::run(x, y, turns);
#pragma unroll
      for (int i = 0; i < radix; ++i) to[(j - k) * radix + k + i * done] = y[i];
    }
  }

  /// For any other radix, each result is a sum of its own.
  DEVICE void run_sums(const FourierPass& pass) const {
    const u32 done = pass.done.value, count = done * pass.rest;
    for (u32 index = member; index < length; index += team) {
      const u32 group = index / (done * pass.radix), k = index - group * done * pass.radix, step = k * pass.rest;
      const u32 first = group * done + k - pass.done.quotient(k) * done;
      Complex sum = from[first];
      for (u32 i = 1, power = step; i < pass.radix; ++i, power += power + step < length ? step : step - length)
        sum = sum + from[first + i * count] * roots[power];
      to[index] = sum;
    }
  }

  DEVICE void run(const FourierPass& pass) {
    switch (pass.radix) {
      case 2:
        run_pass<2>(pass);
        break;
      case 3:
        run_pass<3>(pass);
        break;
      case 4:
        run_pass<4>(pass);
        break;
      case 5:
        run_pass<5>(pass);
        break;
      case 8:
        run_pass<8>(pass);
        break;
      default:
        run_sums(pass);
    }
    const Line written = to;
    to = from, from = written;
    __syncthreads();
  }
};

/// An inverse transform is the conjugate of that of the conjugates. Half a spectrum MIRRORS into the whole.
DEVICE Complex sample_at(const INPUT& input, Offset signal, u32 index, const FourierParams& params) {
  const bool is_mirrored = MIRRORS && 2 * index > params.length;
  if (is_mirrored) index = params.length - index;
  const auto parts = input.load_if(index < params.given, signal + (Offset)index * input.stride(samples_axis));
  const float imaginary = INPUT::lanes == 2 ? parts[INPUT::lanes - 1] : 0;
  return {parts[0], INVERSE != is_mirrored ? -imaginary : imaginary};
}

/// `space` has the signals.
extern "C" __global__ void __launch_bounds__(512, 1)
    run(SPACE space, FourierParams params, Complex* scratch, INPUT input, OUTPUT output) {
  extern __shared__ Complex shared[];
  let_next_start();
  const u32 length = params.length, teams = blockDim.x >> params.team_shift, slot = threadIdx.x >> params.team_shift;
  const u32 pitch = length + length / fourier_run, team = 1 << params.team_shift;
  Complex* const lines = IN_SHARED ? shared : scratch + (u64)blockIdx.x * (1 + 2 * teams) * pitch;
  Transform transform = {length,  threadIdx.x & (team - 1),         team,
                         {lines}, {lines + (1 + 2 * slot) * pitch}, {lines + (2 + 2 * slot) * pitch}};
  if (!IN_SHARED) wait_for_previous();
  for (u32 k = threadIdx.x; 2 * k <= length; k += blockDim.x) {
    float sine, cosine;
    sincospif(2.f * k / length, &sine, &cosine);
    if (k > 0) transform.roots[length - k] = {cosine, sine};
    transform.roots[k] = {cosine, -sine};
  }
  wait_for_previous();

  for (u32 first = blockIdx.x * teams; first < space.count; first += gridDim.x * teams) {
    At at = {};
    space.locate(min(first + slot, space.count - 1), at);
    const Offset signal = input.offset(at);
#pragma unroll 4
    for (u32 i = transform.member; i < length; i += team) transform.from[i] = sample_at(input, signal, i, params);
    __syncthreads();
#pragma unroll 1
    for (u32 pass = 0; pass < params.pass_count; ++pass) transform.run(params.passes[pass]);
#pragma unroll 4
    for (u32 i = transform.member; i < params.results && first + slot < space.count; i += team) {
      const Complex value = transform.from[i];
      const bool is_real = INPUT::lanes == 1 && (i == 0 || 2 * i == length);
      float parts[OUTPUT::lanes];
      parts[OUTPUT::lanes - 1] = is_real ? 0 : INVERSE ? -value.imaginary / length : value.imaginary;
      parts[0] = INVERSE ? value.real / length : value.real;
      at[samples_axis] = i;
      output.store(at, OUTPUT::Lanes::of(parts));
    }
    __syncthreads();
  }
}
