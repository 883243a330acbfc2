#pragma once

#include "ferrule/surface.hpp"

namespace ferrule::vision {

/// Throws unless its planes fit each other.
void check_surface(const Surface& surface);

/// With 16 fractional bits, but for `black`. Mirrors `Yuv` in prepare_frames.cuh.
struct YuvWeights {
  std::int32_t black, luma, red_v, green_u, green_v, blue_u;
};
YuvWeights yuv_weights(const Surface& surface);

/// A view of a plane [height, width, channels] as a viewer shows it. `orientation` is as EXIF numbers it.
Tensor upright_view(const Tensor& plane, unsigned orientation);

}  // namespace ferrule::vision
