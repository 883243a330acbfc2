#pragma once

#include <cstdint>

#include "ferrule/network.hpp"

namespace ferrule::vision {

/// Which axes of an input hold an image's parts; -1 for those it lacks.
struct ImageAxes {
  int batch = -1;
  int channel = -1;
  int height = -1;
  int width = -1;
};

/// Throws if the input cannot hold images. A matrix holds one in each row, and has only a batch axis.
ImageAxes image_axes(const TensorInfo& input);

}  // namespace ferrule::vision
