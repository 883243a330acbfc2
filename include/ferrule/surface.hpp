// Frames as cameras and video decoders give them. It is in the library ferrule_vision; docs/vision.md is its manual.
#pragma once

#include "ferrule/tensor.hpp"

namespace ferrule::vision {

/// How luma and chroma become red, green and blue.
enum class ColourMatrix : std::uint8_t { bt601, bt709, bt2020 };

/// A frame on the host or on a GPU, with any strides.
struct Surface {
  /// An image; or, with `chroma`, the luma as uint8[height, width, 1].
  Tensor pixels;
  /// For NV12: U and V for each square of four pixels, as uint8[height / 2, width / 2, 2], rounded up.
  Tensor chroma;
  ColourMatrix matrix = ColourMatrix::bt601;
  /// Whether luma runs from 0 to 255 as in JPEG, and not from 16 to 235.
  bool is_full_range = false;
};

/// Views uint8[height * 3 / 2, width], in which the rows of chroma follow those of luma. Both sides are even.
FERRULE_API Surface nv12_surface(const Tensor& planes, ColourMatrix matrix = ColourMatrix::bt601,
                                 bool is_full_range = false);

/// The image that a surface on the host shows.
FERRULE_API Tensor to_image(const Surface& surface);

}  // namespace ferrule::vision
