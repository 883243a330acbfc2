// What calibration remembers of a tensor's values.
#pragma once

#include <cmath>

#include "base/elements.hpp"
#include "ferrule/quantisation.hpp"

namespace ferrule {

class Statistics {
 public:
  struct Channel {
    float low = HUGE_VALF;
    float high = -HUGE_VALF;
    double sum = 0;
    double squares = 0;
  };

  /// `axis` runs over the channels, and may count from the end.
  explicit Statistics(int axis) : axis_(axis) {}

  /// Makes room for a tensor, so that `add` throws nothing.
  void expect(const Shape& shape);
  void add(std::span<const float> values, const Shape& shape);

  int axis() const { return axis_; }
  /// Whether every value was finite, and some were not 0.
  bool is_usable() const;
  /// Empty if their number varied.
  std::span<const Channel> channels() const { return are_uniform_ ? std::span(channels_) : std::span<const Channel>(); }
  /// The values in each channel.
  double count() const { return count_; }
  ValueRange extremes() const;
  /// The range over which 8-bit codes have the least squared error, from rounding and clipping together.
  ValueRange least_error_range() const;

 private:
  int axis_;
  bool are_uniform_ = true;
  double count_ = 0;
  std::vector<Channel> channels_;
  /// Of magnitudes, by their exponent and first digits, so that one pass serves any range.
  std::vector<std::int64_t> histogram_;
};

}  // namespace ferrule
