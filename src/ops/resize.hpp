#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// Inputs: data; either floating-point scales or integer extents, one for each of `axes`; and, for
/// `Coordinates::crop`, the region's starts and then its ends.
struct Resize {
  static constexpr std::string_view name = "Resize";
  static constexpr std::uint32_t shape_inputs = 0b110;
  enum class Mode : std::uint8_t { nearest, linear, cubic };
  enum class Coordinates : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel,
    crop
  };
  enum class Nearest : std::uint8_t { round_down, round_up, floor, ceil };
  enum class Aspect : std::uint8_t { stretch, not_larger, not_smaller };

  Mode mode = Mode::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Nearest nearest = Nearest::round_down;
  Aspect aspect = Aspect::stretch;
  /// Empty means all.
  Integers axes;
  double cubic_coefficient = -0.75;
  double outside_value = 0;
  bool exclude_outside = false;
  bool antialias = false;
  /// Positions are multiples of a float32 ratio, and cubic ones are rounded to 1/1024 of a pixel.
  bool rounds_as_tensorflow = false;

  /// Every mode is separable. Along one axis, output `o` is the sum over t < `width` of `weights[o * width + t]`
  /// times input `sources[o * width + t]`. A source of -1, which only `crop` gives, makes it `outside_value`.
  struct Taps {
    std::int64_t width = 1;
    std::vector<std::int32_t> sources;
    std::vector<float> weights;
  };
  /// For every axis of `input`; an axis that does not change has no sources. `region` may be absent.
  std::vector<Taps> taps(const Shape& input, const Tensor& target, const Tensor& region) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
