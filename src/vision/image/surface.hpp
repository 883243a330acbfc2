#pragma once

#include "ferrule/surface.hpp"
#include "vision/fragments/pixels.hpp"

namespace ferrule::vision {

/// Throws unless its planes fit each other.
void check_surface(const Surface& surface);

fragments::YuvWeights yuv_weights(const Surface& surface);

/// A view of a plane [height, width, channels] as a viewer shows it. `orientation` is as EXIF numbers it.
Tensor upright_view(const Tensor& plane, unsigned orientation);

}  // namespace ferrule::vision
