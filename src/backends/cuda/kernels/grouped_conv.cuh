// Grouped, transposed and three-dimensional convolutions on the tensor cores, straight from global memory.
//
// A warp makes 32 filters for TILES x 16 pixels, from the CHUNKS x 32 channels that cover those filters' groups;
// the weights between different groups are zeros. Channels and filters are so permuted that each lane loads and
// stores 8 neighbouring ones. Each row of the grid takes one phase.
#include "result.cuh"
#include "warp.cuh"
#include "window.cuh"

typedef INPUT Input;
typedef Vector<u32, 4> Fragments;
constexpr int all_channels = GROUPS * CHANNELS, all_filters = GROUPS * FILTERS, bands = (all_filters + 31) / 32;

/// One filter's sum over its own group alone. The zeros between groups turn an infinity into NaN, and spread a NaN.
DEVICE float exact_sum(const Window& window, const Spot& phases, const Input& input, const f16* weights,
                       Result::At place, int filter) {
  const int band = filter / 32, row = filter % 8 / 2 * 8 + filter % 32 / 8 * 2 + filter % 2;
  const int skipped = band * 32 / FILTERS * CHANNELS / 8 * 8, first = filter / FILTERS * CHANNELS;
  place[1] = 0;
  float sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < TAPS; ++tap) {
    Spot shift;
    Result::At source = place;
    if (!window.reach(tap, phases, shift) || !window.to_input(shift, source)) continue;
    const f16* const pixel = input.data + input.offset(source);
#pragma unroll 1
    for (int channel = first; channel < first + CHANNELS; ++channel) {
      const i64 chunk = ((i64)band * TAPS + tap) * CHUNKS + (channel - skipped) / 32;
      sum = fmaf(to_float(pixel[channel]), to_float(weights[(chunk * 32 + row) * 32 + (channel - skipped) % 32]), sum);
    }
  }
  return sum;
}

/// `weights` is [band, tap, chunk, 4, lane].
extern "C" __global__ void __launch_bounds__(128)
    run(SPACE pixels, Window window, Input input, const Fragments* all_weights, BIAS bias, Result result) {
  let_next_start();
  const int lane = threadIdx.x % 32, band = blockIdx.x % bands;
  const u32 first_pixel = (blockIdx.x / bands * (blockDim.x / 32) + threadIdx.x / 32) * (TILES * 16);
  const int first_packet = band * 32 / FILTERS * CHANNELS / 8 + lane % 4;
  const Spot phases = Window::phase(blockIdx.y);
  Result::At places[2 * TILES];
#pragma unroll
  for (int i = 0; i < 2 * TILES; ++i) {
    pixels.locate(min(first_pixel + 8 * i + lane / 4, pixels.count - 1), places[i]);
    places[i][1] = first_packet;
  }
  const Fragments* const weights = all_weights + (i64)band * (TAPS * CHUNKS * 128) + lane;
  wait_for_previous();
  if (first_pixel >= pixels.count) return;

  float sums[TILES][4][4] = {};
#pragma unroll(TRANSPOSED || CHUNKS > 1 ? 1 : TILES == 1 ? 9 : 3)
  for (int tap = 0; tap < TAPS; ++tap) {
    Spot shift;
    if (!window.reach(tap, phases, shift)) continue;
    Offset offsets[2 * TILES];
    bool inside[2 * TILES];
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
      Result::At source = places[i];
      inside[i] = window.to_input(shift, source);
      offsets[i] = input.offset(source);
    }
#pragma unroll(TILES == 1 ? 4 : 2)
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      Input::Lanes cells[2 * TILES];
#pragma unroll
      for (int i = 0; i < 2 * TILES; ++i) {
        cells[i] = input.load_if(inside[i] && first_packet + 4 * chunk < all_channels / 8, offsets[i] + 32 * chunk);
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const Fragments b = weights[((tap * CHUNKS + chunk) * 4 + n) * 32];
#pragma unroll
        for (int i = 0; i < 2 * TILES; ++i) {
          const int pair = i / TILES * 2;
          const u32 *upper = cells[i % TILES * 2].words + pair, *lower = cells[i % TILES * 2 + 1].words + pair;
          const u32 a[4] = {upper[0], lower[0], upper[1], lower[1]};
          multiply_halves(sums[i % TILES][n], a, b.at[pair], b.at[pair + 1]);
        }
      }
    }
  }
  // All of a pixel's sums meet the same inputs, so one of them shows whether any was not finite.
  u32 spoilt = 0;
#pragma unroll
  for (int i = 0; i < 2 * TILES; ++i) spoilt |= (u32) !(fabsf(sums[i / 2][0][i % 2 * 2]) < maths::infinity()) << i;
#pragma unroll 1
  for (; spoilt != 0; spoilt &= spoilt - 1) {
    const int line = __ffs(spoilt) - 1;
    Result::At place;
    pixels.locate(min(first_pixel + 8 * line + lane / 4, pixels.count - 1), place);
#pragma unroll 1
    for (int own = 0, filter = band * 32 + lane % 4 * 8; own < 8 && filter < all_filters; ++own, ++filter) {
      const float sum = exact_sum(window, phases, input, (const f16*)all_weights, place, filter);
#pragma unroll
      for (int i = 0; i < 16 * TILES; ++i) {
        if (i == 8 * line + own) sums[i / 16][i % 8 / 2][i / 8 % 2 * 2 + i % 2] = sum;
      }
    }
  }
#pragma unroll
  for (int first = 0; first < 8; first += Result::lanes) {
    const int packet = (band * 32 + lane % 4 * 8 + first) / Result::lanes;
    if (packet >= all_filters / Result::lanes) return;
    const auto added = bias.load(Position<1>{{packet}});
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
      float values[Result::lanes];
#pragma unroll
      for (int k = 0; k < Result::lanes; ++k)
        values[k] = sums[i / 2][(first + k) / 2][i % 2 * 2 + (first + k) % 2] + added[k];
      Result::At target = places[i];
      target[1] = packet;
      if (window.to_output(phases, target) && first_pixel + 8 * i + lane / 4 < pixels.count)
        result.store(target, values);
    }
  }
}
