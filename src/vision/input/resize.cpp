// The host's loops for the filters of fragments/pixels.hpp. They work a row at a time, so that they are vectorised.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/cores.hpp"
#include "base/thread_pool.hpp"
#include "vision/input/resize.hpp"

namespace ferrule::vision {
namespace {

using fragments::Taps;
using DownPair = fragments::Pair<fragments::down_bits>;
using AcrossPair = fragments::Pair<fragments::across_bits>;

/// The run of source samples behind one target sample.
struct Run {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::size_t first_weight = 0;
};

struct Axis {
  std::vector<Run> runs;
  std::vector<std::int32_t> weights;
};

Axis make_axis(std::int64_t from, std::int64_t to, Filter filter) {
  Axis axis;
  for (int i = 0; i < to; ++i) {
    const Taps taps(i, static_cast<int>(from), static_cast<int>(to), filter);
    axis.runs.push_back({taps.first, taps.count, axis.weights.size()});
    for (int tap = 0; tap < taps.count; ++tap) axis.weights.push_back(taps.weight(tap));
  }
  return axis;
}

template <int Channels>
void resample_row(const std::uint8_t* source, const Axis& axis, std::uint8_t* target) {
  for (const Run taps : axis.runs) {
    std::array<std::int32_t, Channels> sums{};
    const std::uint8_t* pixel = source + taps.first * Channels;
    const std::int32_t* weights = axis.weights.data() + taps.first_weight;
    for (std::int64_t j = 0; j < taps.count; ++j, pixel += Channels) {
#pragma GCC unroll 3
      for (int c = 0; c < Channels; ++c) sums[c] += pixel[c] * weights[j];
    }
#pragma GCC unroll 3
    for (int c = 0; c < Channels; ++c) *target++ = Taps::level(sums[c]);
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
    const Run taps = axis.runs[y];
    std::ranges::fill(sums, 0);
    for (std::int64_t j = 0; j < taps.count; ++j) {
      const std::int32_t weight = axis.weights[taps.first_weight + j];
      const std::uint8_t* source = image.row(taps.first + j);
      for (std::int32_t& sum : sums) sum += *source++ * weight;
    }
    std::ranges::transform(sums, result.row(y), [](std::int32_t sum) { return Taps::level(sum); });
  }
  return result;
}

/// Their positions are multiplied by `step`.
template <class Pair>
std::vector<Pair> make_pairs(std::int64_t from, std::int64_t to, int step) {
  std::vector<Pair> pairs;
  pairs.reserve(to);
  for (int i = 0; i < to; ++i) {
    Pair& pair = pairs.emplace_back(i, static_cast<int>(from), static_cast<int>(to));
    pair.first *= step;
    pair.second *= step;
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
void blend_rows(const Pixels& image, std::span<const DownPair> down, std::span<const AcrossPair> across,
                std::uint16_t* __restrict mixed, std::uint8_t* corner, std::int64_t pitch) {
  const std::int64_t count = image.width * Channels;
  for (const DownPair rows : down) {
    std::uint8_t* __restrict target = std::exchange(corner, corner + pitch);
    const std::uint8_t* upper = image.row(rows.first);
    const std::uint8_t* lower = image.row(rows.second);
    for (std::int64_t i = 0; i < count; ++i) mixed[i] = rows.blend<std::uint16_t>(upper[i], lower[i]);
    for (const AcrossPair& pair : across) {
      const std::uint16_t* first = mixed + pair.first;
      const std::uint16_t* second = mixed + pair.second;
      if constexpr (Channels == 3) {
        const std::uint64_t both = pair.blend(red_and_blue(first), red_and_blue(second));
        target[0] = fragments::blended_level(static_cast<unsigned>(both));
        target[2] = fragments::blended_level(both >> 32);
      }
      target[Channels / 2] = fragments::blended_level(pair.blend<unsigned>(first[Channels / 2], second[Channels / 2]));
      target += Channels;
    }
  }
}

/// Where the factor is odd and whole, as from 1920 to 640, each pixel is one of the image's.
template <int Channels>
void pick_rows(const Pixels& image, std::span<const DownPair> down, std::span<const AcrossPair> across,
               std::uint16_t* /*mixed*/, std::uint8_t* corner, std::int64_t pitch) {
  for (const DownPair rows : down) {
    std::uint8_t* target = std::exchange(corner, corner + pitch);
    const std::uint8_t* source = image.row(rows.first);
    for (const AcrossPair& pair : across)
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
  const auto down = make_pairs<DownPair>(image.height, height, 1);
  const auto across = make_pairs<AcrossPair>(image.width, width, static_cast<int>(image.channels));
  auto blend = image.channels == 3 ? blend_rows<3> : blend_rows<1>;
  const auto is_whole = [](const auto& pair) { return pair.weight == 0; };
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
