#include "engine/calibration/statistics.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace ferrule {
namespace {

/// Leaves 5 bits of the mantissa, so bins are 2 to 3% wide.
constexpr int dropped_bits = 18;
constexpr std::size_t bins = std::size_t{1} << (31 - dropped_bits);

std::size_t bin_of(float x) { return (std::bit_cast<std::uint32_t>(x) & 0x7FFFFFFFU) >> dropped_bits; }
double start_of(std::size_t bin) { return std::bit_cast<float>(static_cast<std::uint32_t>(bin << dropped_bits)); }

void add_run(Statistics::Channel& channel, std::span<const float> run) {
  Statistics::Channel own = channel;
  for (const float x : run) {
    own.low = std::min(own.low, x);
    own.high = std::max(own.high, x);
    own.sum += x;
    own.squares += static_cast<double>(x) * x;
  }
  channel = own;
}

}  // namespace

void Statistics::expect(const Shape& shape) {
  const auto count = static_cast<std::size_t>(shape[axis_]);
  are_uniform_ = are_uniform_ && (channels_.empty() || channels_.size() == count);
  channels_.resize(std::max(channels_.size(), count));
  histogram_.resize(bins);
}

void Statistics::add(std::span<const float> values, const Shape& shape) {
  if (values.empty()) return;
  const std::int64_t channels = shape[axis_];
  const auto run =
      static_cast<std::size_t>(extent_product(shape, normalise_axis(axis_, shape.rank()) + 1, shape.rank()));
  for (std::size_t first = 0; first < values.size();) {
    for (std::int64_t c = 0; c < channels; ++c, first += run) add_run(channels_[c], values.subspan(first, run));
  }
  for (const float x : values) ++histogram_[bin_of(x)];
  count_ += static_cast<double>(values.size()) / static_cast<double>(channels);
}

bool Statistics::is_usable() const {
  const auto is_finite = [](const Channel& channel) { return std::isfinite(channel.squares); };
  const auto [low, high] = extremes();
  return std::ranges::all_of(channels_, is_finite) && std::max(-low, high) > 1e-30;
}

ValueRange Statistics::extremes() const {
  ValueRange range;
  for (const Channel& channel : channels_)
    range = {std::min<double>(range.low, channel.low), std::max<double>(range.high, channel.high)};
  return range;
}

ValueRange Statistics::least_error_range() const {
  // Large values decide more than their share: they survive maximum pools and win softmaxes.
  constexpr double weight_of_clipping = 4;
  constexpr std::size_t bins_tried = 128;
  const auto [low, high] = extremes();
  const double steps = low < 0 ? 127 : 255;
  const std::size_t last = bin_of(static_cast<float>(std::max(-low, high)));
  double best_limit = 0;
  double least_error = HUGE_VAL;
  for (std::size_t end = last + 1; end > 1 && end + bins_tried > last; --end) {
    const double limit = start_of(end);
    const double rounding = limit / steps * limit / steps / 12;
    double error = 0;
    for (std::size_t bin = 1; bin <= last; ++bin) {
      if (histogram_[bin] == 0) continue;
      const double middle = (start_of(bin) + start_of(bin + 1)) / 2;
      const double each = bin < end ? std::min(rounding, middle * middle)
                                    : weight_of_clipping * (middle - limit) * (middle - limit) + rounding;
      error += static_cast<double>(histogram_[bin]) * each;
    }
    if (error < least_error) std::tie(least_error, best_limit) = std::pair(error, limit);
  }
  return {std::max(low, -best_limit), std::min(high, best_limit)};
}

}  // namespace ferrule
