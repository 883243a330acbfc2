// Separable resampling in fixed point: across, then down, with 8 bits between. Models are trained on Pillow's pixels,
// and this arithmetic gives the same ones.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "base/cores.hpp"
#include "base/thread_pool.hpp"
#include "vision/input/resize.hpp"

namespace ferrule::vision {
namespace {

constexpr int fraction_bits = 22;
constexpr std::int32_t half = 1 << (fraction_bits - 1);

/// The run of source samples behind one target sample.
struct Taps {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::size_t first_weight = 0;
};

struct Axis {
  std::vector<Taps> taps;
  std::vector<std::int32_t> weights;
};

double response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter != Filter::bicubic) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

Axis make_axis(std::int64_t from, std::int64_t to, Filter filter) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double spread = std::max(step, 1.0);
  const double reach = (filter == Filter::bicubic ? 2 : 1) * spread;
  Axis axis;
  for (std::int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const auto first = static_cast<std::int64_t>(std::max(std::floor(centre - reach + 0.5), 0.0));
    const auto last = std::min(static_cast<std::int64_t>(std::floor(centre + reach + 0.5)), from);
    const auto weight = [&](std::int64_t j) {
      return response(filter, (static_cast<double>(j) - centre + 0.5) / spread);
    };
    double total = 0;
    for (std::int64_t j = first; j < last; ++j) total += weight(j);
    axis.taps.push_back({first, last - first, axis.weights.size()});
    for (std::int64_t j = first; j < last; ++j) {
      axis.weights.push_back(static_cast<std::int32_t>(std::lround(weight(j) / total * (1 << fraction_bits))));
    }
  }
  return axis;
}

std::uint8_t to_byte(std::int32_t sum) { return static_cast<std::uint8_t>(std::clamp(sum >> fraction_bits, 0, 255)); }

template <int Channels>
void resample_row(const std::uint8_t* source, const Axis& axis, std::uint8_t* target) {
  for (const Taps taps : axis.taps) {
    std::array<std::int32_t, Channels> sums;
    sums.fill(half);
    const std::uint8_t* pixel = source + taps.first * Channels;
    const std::int32_t* weights = axis.weights.data() + taps.first_weight;
    for (std::int64_t j = 0; j < taps.count; ++j, pixel += Channels) {
#pragma GCC unroll 3
      for (int c = 0; c < Channels; ++c) sums[c] += pixel[c] * weights[j];
    }
#pragma GCC unroll 3
    for (int c = 0; c < Channels; ++c) *target++ = to_byte(sums[c]);
  }
}

Pixels resize_across(const Pixels& image, std::int64_t width, Filter filter) {
  if (width == image.width) return image;
  Pixels result(image.height, width, image.channels);
  const Axis axis = make_axis(image.width, width, filter);
  const auto resample = image.channels == 3 ? resample_row<3> : resample_row<1>;
  for (std::int64_t y = 0; y < image.height; ++y) resample(image.row(y), axis, result.row(y));
  return result;
}

Pixels resize_down(const Pixels& image, std::int64_t height, Filter filter) {
  if (height == image.height) return image;
  Pixels result(height, image.width, image.channels);
  const Axis axis = make_axis(image.height, height, filter);
  std::vector<std::int32_t> sums(image.width * image.channels);
  for (std::int64_t y = 0; y < height; ++y) {
    const Taps taps = axis.taps[y];
    std::ranges::fill(sums, half);
    for (std::int64_t j = 0; j < taps.count; ++j) {
      const std::int32_t weight = axis.weights[taps.first_weight + j];
      const std::uint8_t* source = image.row(taps.first + j);
      for (std::int32_t& sum : sums) sum += *source++ * weight;
    }
    std::ranges::transform(sums, result.row(y), to_byte);
  }
  return result;
}

constexpr int down_bits = 8;
constexpr int across_bits = 14;

/// Two neighbouring source samples, and the second's weight.
struct Pair {
  std::int32_t first = 0;
  std::int32_t second = 0;
  std::uint32_t weight = 0;
};

/// Positions are multiplied by `step`, and the weights of a pair add up to 1 << `bits`.
std::vector<Pair> make_pairs(std::int64_t from, std::int64_t to, std::int64_t step, int bits) {
  std::vector<Pair> pairs(to);
  const double ratio = static_cast<double>(from) / static_cast<double>(to);
  for (std::int64_t i = 0; i < to; ++i) {
    const double at = std::clamp((static_cast<double>(i) + 0.5) * ratio - 0.5, 0.0, static_cast<double>(from - 1));
    const auto first = static_cast<std::int64_t>(at);
    const auto weight = static_cast<std::uint32_t>(std::lround((at - static_cast<double>(first)) * (1 << bits)));
    const std::int64_t second = weight == 0 ? first : first + 1;
    pairs[i] = {static_cast<std::int32_t>(first * step), static_cast<std::int32_t>(second * step), weight};
  }
  return pairs;
}

/// In the two halves of a word, so that one product serves both. It reads one sample past the pixel.
std::uint64_t red_and_blue(const std::uint16_t* pixel) {
  std::uint64_t samples = 0;
  std::memcpy(&samples, pixel, sizeof samples);
  return samples & 0x0000ffff0000ffff;
}

/// Detectors take this path for every frame. It goes down first, which reads only the rows that count and is
/// vectorised, and keeps 16 bits between the two directions.
template <int Channels>
void blend_rows(const Pixels& image, std::span<const Pair> down, std::span<const Pair> across,
                std::uint16_t* __restrict mixed, std::uint8_t* corner, std::int64_t pitch) {
  constexpr int bits = down_bits + across_bits;
  constexpr std::uint64_t rounding = 1 << (bits - 1);
  const std::int64_t count = image.width * Channels;
  for (const Pair rows : down) {
    std::uint8_t* __restrict target = std::exchange(corner, corner + pitch);
    const std::uint8_t* upper = image.row(rows.first);
    const std::uint8_t* lower = image.row(rows.second);
    const auto lower_weight = static_cast<std::uint16_t>(rows.weight);
    const auto upper_weight = static_cast<std::uint16_t>((1 << down_bits) - rows.weight);
    for (std::int64_t i = 0; i < count; ++i) mixed[i] = upper[i] * upper_weight + lower[i] * lower_weight;
    for (const Pair& pair : across) {
      const std::uint32_t weight = pair.weight;
      const std::uint32_t rest = (1 << across_bits) - weight;
      const std::uint16_t* first = mixed + pair.first;
      const std::uint16_t* second = mixed + pair.second;
      if constexpr (Channels == 3) {
        const std::uint64_t both =
            red_and_blue(first) * rest + red_and_blue(second) * weight + (rounding << 32 | rounding);
        target[0] = both >> bits;
        target[2] = both >> (32 + bits);
      }
      target[Channels / 2] = (first[Channels / 2] * rest + second[Channels / 2] * weight + rounding) >> bits;
      target += Channels;
    }
  }
}

/// Where the factor is odd and whole, as from 1920 to 640, each pixel is one of the image's.
template <int Channels>
void pick_rows(const Pixels& image, std::span<const Pair> down, std::span<const Pair> across, std::uint16_t* /*mixed*/,
               std::uint8_t* corner, std::int64_t pitch) {
  for (const Pair rows : down) {
    std::uint8_t* target = std::exchange(corner, corner + pitch);
    const std::uint8_t* source = image.row(rows.first);
    for (const Pair& pair : across)
      std::memcpy(std::exchange(target, target + Channels), source + pair.first, Channels);
  }
}

/// Never destroyed, as detectors may outlive every static object. Other cores are left to decode video.
ThreadPool& resizing_pool() {
  static ThreadPool& pool = *new ThreadPool(std::clamp(allowed_cores() / 2, 1, 8));
  return pool;
}

}  // namespace

int resizing_threads() { return resizing_pool().threads(); }

void resize_linear(const Pixels& image, std::int64_t height, std::int64_t width, std::uint8_t* corner,
                   std::int64_t pitch) {
  ThreadPool& pool = resizing_pool();
  const std::vector<Pair> down = make_pairs(image.height, height, 1, down_bits);
  const std::vector<Pair> across = make_pairs(image.width, width, image.channels, across_bits);
  auto blend = image.channels == 3 ? blend_rows<3> : blend_rows<1>;
  const auto is_whole = [](const Pair& pair) { return pair.weight == 0; };
  if (std::ranges::all_of(down, is_whole) && std::ranges::all_of(across, is_whole))
    blend = image.channels == 3 ? pick_rows<3> : pick_rows<1>;
  // A task must not throw, so each thread's row is allocated here.
  const std::int64_t row = image.width * image.channels + 64;
  std::vector<std::uint16_t> rows(row * pool.threads());
  pool.split(height, width, [&](std::int64_t first, std::int64_t last, int thread) {
    blend(image, std::span(down).subspan(first, last - first), across, &rows[row * thread], corner + first * pitch,
          pitch);
  });
}

Pixels resize(const Pixels& image, std::int64_t height, std::int64_t width, Filter filter) {
  check_image_size(height, width);
  if (filter == Filter::linear && (height != image.height || width != image.width)) {
    Pixels result(height, width, image.channels);
    resize_linear(image, height, width, result.row(0), width * image.channels);
    return result;
  }
  return resize_down(resize_across(image, width, filter), height, filter);
}

}  // namespace ferrule::vision
