#pragma once

#include "ops/window.hpp"

namespace ferrule {

/// Inputs: data [N, C, spatial...], weights [K, C / groups, kernel...] and an optional bias [K].
struct Conv {
  static constexpr std::string_view name = "Conv";
  Window window;
  std::int64_t groups = 1;

  std::vector<WindowAxis> axes(const Shape& input, const Shape& weights) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Inputs: data [N, C, spatial...], weights [C, K / groups, kernel...], an optional bias [K], and optionally the
/// output's spatial extents, which then decide the pads (`window.padding` says which end takes an odd one).
struct ConvTranspose {
  static constexpr std::string_view name = "ConvTranspose";
  static constexpr std::uint32_t shape_inputs = 0b1000;
  Window window;
  std::int64_t groups = 1;
  Integers output_padding;

  /// Here input `i` adds to output `i * stride - pad_begin + k * dilation`. `wanted` may be empty.
  std::vector<WindowAxis> axes(const Shape& input, const Shape& weights, const Integers& wanted) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Adds up overlapping blocks into an image. Inputs: the blocks [N, C * taps, windows], the image's spatial extents,
/// and those of a block.
struct Col2Im {
  static constexpr std::string_view name = "Col2Im";
  static constexpr std::uint32_t shape_inputs = 0b110;
  Window window;

  /// As those of a ConvTranspose: the inputs are the windows.
  std::vector<WindowAxis> axes(const Integers& image, const Integers& block) const;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
