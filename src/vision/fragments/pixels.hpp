// From a frame's bytes to a network's input: colours, resampling and normalisation.
#pragma once

#include "vision/fragments/host_device.hpp"

namespace ferrule {
namespace fragments {

struct Rgb {
  int at[3];
};

HOST_DEVICE int to_byte(int level) { return clamped(level, 0, 255); }

/// With 16 fractional bits, but for `black`.
struct YuvWeights {
  int black, luma, red_v, green_u, green_v, blue_u;
};

HOST_DEVICE Rgb rgb_of(const YuvWeights& weights, int y, int u, int v) {
  const int grey = (y - weights.black) * weights.luma + 32768;
  const int red = weights.red_v * (v - 128);
  const int green = weights.green_u * (u - 128) + weights.green_v * (v - 128);
  const int blue = weights.blue_u * (u - 128);
  return Rgb{{to_byte((grey + red) >> 16), to_byte((grey + green) >> 16), to_byte((grey + blue) >> 16)}};
}

/// The luma of ITU-R BT.601.
HOST_DEVICE int grey_of(int red, int green, int blue) {
  return (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16;
}

enum class Filter : unsigned char { bilinear, bicubic, linear };

// OpenCV's linear filter does not smooth. It blends down and then across, and rounds once.
constexpr int down_bits = 8;
constexpr int across_bits = 14;

/// The two source samples behind sample `index` of `to`, and the second's weight out of 1 << Bits.
template <int Bits>
struct Pair {
  HOST_DEVICE Pair(int index, int from, int to) {
    const double at = clamped((index + 0.5) * (static_cast<double>(from) / to) - 0.5, 0.0, from - 1.0);
    first = static_cast<int>(at);
    weight = static_cast<unsigned short>(round((at - first) * (1 << Bits)));
    second = weight == 0 ? first : first + 1;
  }

  /// `Sum` may hold several samples side by side.
  template <class Sum>
  HOST_DEVICE Sum blend(Sum a, Sum b) const {
    return a * static_cast<unsigned short>((1 << Bits) - weight) + b * weight;
  }

  int first, second;
  unsigned short weight;
};

HOST_DEVICE int blended_level(unsigned sum) {
  return static_cast<int>((sum + (1U << (down_bits + across_bits - 1))) >> (down_bits + across_bits));
}

/// The run of source samples behind sample `index` of `to`, in Pillow's filters. Models are trained on Pillow's pixels,
/// and this gives the same ones: across and then down, in fixed point, with 8 bits between.
class Taps {
 public:
  static constexpr int bits = 22;

  HOST_DEVICE Taps(int index, int from, int to, Filter filter) : is_cubic_(filter == Filter::bicubic) {
    const double step = static_cast<double>(from) / to;
    spread_ = greater(step, 1.0);
    centre_ = (index + 0.5) * step;
    const double reach = is_cubic_ ? 2 * spread_ : spread_;
    first = static_cast<int>(greater(floor(centre_ - reach + 0.5), 0.0));
    count = lesser(static_cast<int>(floor(centre_ + reach + 0.5)), from) - first;
    for (int tap = 0; tap < count; ++tap) total_ += response(tap);
  }

  HOST_DEVICE int weight(int tap) const { return static_cast<int>(round(response(tap) / total_ * (1 << bits))); }
  /// From the sum of the samples times their weights.
  static HOST_DEVICE int level(int sum) { return to_byte((sum + (1 << (bits - 1))) >> bits); }

  int first, count;

 private:
  HOST_DEVICE double response(int tap) const {
    const double x = fabs((first + tap - centre_ + 0.5) / spread_);
    if (!is_cubic_) return greater(0.0, 1 - x);
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
  }

  bool is_cubic_;
  double centre_, spread_, total_ = 0;
};

/// The level of a letterbox's margins.
constexpr int margin_grey = 114;

/// `Levels` is a float, or a vector of them.
template <class Levels>
HOST_DEVICE Levels normalised(Levels levels, float mean, float scale) {
  return (levels - mean) * scale;
}

}  // namespace fragments
}  // namespace ferrule
