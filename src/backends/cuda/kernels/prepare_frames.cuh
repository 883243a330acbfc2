// From frames of any size and layout to rows of a network's input, in one pass: a thread makes one pixel. The
// arithmetic is that of vision/resize.cpp and vision/surface.cpp, so both devices give the same bytes.
#include "common.cuh"

enum Filter { bilinear, bicubic, linear };
enum Element { element_f32, element_f16, element_u8 };

// These mirror the structs of vision/frame_device.cpp. Steps are in elements.
struct Yuv {
  int black, luma, red_v, green_u, green_v, blue_u;
};
struct Frame {
  const u8* pixels;
  /// Null unless `pixels` are luma.
  const u8* chroma;
  i64 steps[3], chroma_steps[3];
  int height, width, resized_height, resized_width, top, left;
  Yuv yuv;
};
struct Job {
  void* target;
  i64 image_step, row_step, column_step, channel_step;
  int height, width, channels, element, filter, is_reversed, margin;
  float mean[3], scale[3];
  Frame frames[16];
};

constexpr int block_width = 32, block_height = 8;

struct Colour {
  int at[3];
};

DEVICE int to_byte(int value) { return min(max(value, 0), 255); }

DEVICE Colour read(const Frame& frame, int y, int x, bool as_grey) {
  const u8* pixel = frame.pixels + y * frame.steps[0] + x * frame.steps[1];
  Colour colour;
  if (frame.chroma == nullptr) {
    colour = Colour{{pixel[0], pixel[frame.steps[2]], pixel[2 * frame.steps[2]]}};
  } else {
    const u8* chroma = frame.chroma + y / 2 * frame.chroma_steps[0] + x / 2 * frame.chroma_steps[1];
    const Yuv& yuv = frame.yuv;
    const int luma = (pixel[0] - yuv.black) * yuv.luma + 32768;
    const int u = chroma[0] - 128, v = chroma[frame.chroma_steps[2]] - 128;
    colour = Colour{{to_byte((luma + yuv.red_v * v) >> 16), to_byte((luma + yuv.green_u * u + yuv.green_v * v) >> 16),
                     to_byte((luma + yuv.blue_u * u) >> 16)}};
  }
  if (!as_grey) return colour;
  const int grey = (colour.at[0] * 19595 + colour.at[1] * 38470 + colour.at[2] * 7471 + 32768) >> 16;
  return Colour{{grey, grey, grey}};
}

/// Two neighbouring source samples, and the second's weight out of 1 << bits.
struct Pair {
  int first, second, weight;

  DEVICE Pair(int index, int from, int to, int bits) {
    const double at = fmin(fmax((index + 0.5) * ((double)from / to) - 0.5, 0.0), from - 1.0);
    first = (int)at;
    weight = (int)round((at - first) * (1 << bits));
    second = weight == 0 ? first : first + 1;
  }
};

/// OpenCV's filter, which does not smooth.
DEVICE Colour blend(const Frame& frame, int y, int x, bool as_grey) {
  constexpr int down_bits = 8, across_bits = 14, bits = down_bits + across_bits;
  const Pair down(y, frame.height, frame.resized_height, down_bits);
  const Pair across(x, frame.width, frame.resized_width, across_bits);
  const Colour corners[4] = {
      read(frame, down.first, across.first, as_grey), read(frame, down.second, across.first, as_grey),
      read(frame, down.first, across.second, as_grey), read(frame, down.second, across.second, as_grey)};
  Colour colour;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int left = corners[0].at[c] * ((1 << down_bits) - down.weight) + corners[1].at[c] * down.weight;
    const int right = corners[2].at[c] * ((1 << down_bits) - down.weight) + corners[3].at[c] * down.weight;
    colour.at[c] = (left * ((1 << across_bits) - across.weight) + right * across.weight + (1 << (bits - 1))) >> bits;
  }
  return colour;
}

/// The run of source samples behind one target sample, in Pillow's filters.
struct Taps {
  static constexpr int bits = 22;
  int first, count;
  bool is_cubic;
  double centre, spread, total;

  DEVICE Taps(int index, int from, int to, bool cubic) : is_cubic(cubic), total(0) {
    const double step = (double)from / to;
    spread = fmax(step, 1.0);
    centre = (index + 0.5) * step;
    const double reach = is_cubic ? 2 * spread : spread;
    first = (int)fmax(floor(centre - reach + 0.5), 0.0);
    count = min((int)floor(centre + reach + 0.5), from) - first;
    for (int tap = 0; tap < count; ++tap) total += response(tap);
  }
  DEVICE double response(int tap) const {
    const double x = fabs((first + tap - centre + 0.5) / spread);
    if (!is_cubic) return fmax(0.0, 1 - x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
  }
  DEVICE int weight(int tap) const { return (int)round(response(tap) / total * (1 << bits)); }
};

/// Across, then down, with 8 bits between. The whole block calls it, since each column's threads share its weights.
DEVICE Colour smooth(const Frame& frame, int y, int x, bool is_cubic, bool as_grey) {
  constexpr int shared_taps = 128, half = 1 << (Taps::bits - 1);
  __shared__ int weights[shared_taps][block_width];
  const Taps across(x, frame.width, frame.resized_width, is_cubic);
  for (int tap = threadIdx.y; tap < min(across.count, shared_taps); tap += block_height)
    weights[tap][threadIdx.x] = across.weight(tap);
  __syncthreads();

  const Taps down(y, frame.height, frame.resized_height, is_cubic);
  Colour sum = {{half, half, half}};
  for (int row = 0; row < down.count; ++row) {
    Colour line = {{half, half, half}};
    for (int tap = 0; tap < across.count; ++tap) {
      const int weight = tap < shared_taps ? weights[tap][threadIdx.x] : across.weight(tap);
      const Colour sample = read(frame, down.first + row, across.first + tap, as_grey);
#pragma unroll
      for (int c = 0; c < 3; ++c) line.at[c] += sample.at[c] * weight;
    }
    const int weight = down.weight(row);
#pragma unroll
    for (int c = 0; c < 3; ++c) sum.at[c] += to_byte(line.at[c] >> Taps::bits) * weight;
  }
  return Colour{{to_byte(sum.at[0] >> Taps::bits), to_byte(sum.at[1] >> Taps::bits), to_byte(sum.at[2] >> Taps::bits)}};
}

extern "C" __global__ void __launch_bounds__(block_width* block_height) run(const Job job) {
  const Frame frame = job.frames[blockIdx.y];
  const int tiles_across = (job.width + block_width - 1) / block_width;
  const int column = blockIdx.x % tiles_across * block_width + threadIdx.x;
  const int row = blockIdx.x / tiles_across * block_height + threadIdx.y;
  // A thread in the margin works on the nearest pixel, as others may need its weights.
  const int y = min(max(row - frame.top, 0), frame.resized_height - 1);
  const int x = min(max(column - frame.left, 0), frame.resized_width - 1);
  const bool is_inside = y == row - frame.top && x == column - frame.left, as_grey = job.channels == 1;
  Colour colour = {};
  if (frame.height == frame.resized_height && frame.width == frame.resized_width) {
    colour = read(frame, y, x, as_grey);
  } else if (job.filter != linear) {
    colour = smooth(frame, y, x, job.filter == bicubic, as_grey);
  } else if (is_inside) {
    colour = blend(frame, y, x, as_grey);
  }
  if (row >= job.height || column >= job.width) return;

  const i64 pixel = blockIdx.y * job.image_step + row * job.row_step + column * job.column_step;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    if (c >= job.channels) break;
    const int level = !is_inside ? job.margin : job.is_reversed ? colour.at[2 - c] : colour.at[c];
    const float value = (level - job.mean[c]) * job.scale[c];
    const i64 at = pixel + c * job.channel_step;
    if (job.element == element_f32) ((float*)job.target)[at] = value;
    if (job.element == element_f16) assign(((f16*)job.target)[at], value);
    if (job.element == element_u8) ((u8*)job.target)[at] = (u8)rintf(value);
  }
}
