#pragma once

#include "graph/op.hpp"

namespace ferrule {

/// One spatial axis of a sliding window. Output `o` reads input `o * stride - pad_begin + k * dilation`.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_begin = 0;
  /// As declared. When sizes round up, the last window may reach further.
  std::int64_t pad_end = 0;
};

/// How a window slides over the spatial axes of [N, C, spatial...]. An empty list means ones, or zeros for pads.
struct Window {
  /// With `same`, the output is the input divided by the stride, and an odd pad goes at the upper or lower end.
  enum class Padding : std::uint8_t { given, same_upper, same_lower };
  /// `up` drops a last window that would start in the end padding. `up_caffe` does so only if there is padding.
  enum class Rounding : std::uint8_t { down, up, up_caffe };

  Integers strides;
  Integers dilations;
  Integers pads_begin;
  Integers pads_end;
  Padding padding = Padding::given;
  Rounding rounding = Rounding::down;

  void fields(Fields& field);
  /// Validates, and works out every spatial axis. Where an extent is unknown, so are that axis's output and pads.
  std::vector<WindowAxis> axes(const Shape& input, std::span<const std::int64_t> kernel) const;
};

}  // namespace ferrule
