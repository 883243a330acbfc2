// Where an image's pixels go in an input. The host and the GPU both prepare images by it.
#pragma once

#include "vision/input/image_axes.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::vision {

/// The image is resized, and its corner then lies at (top, left) of the input.
struct Geometry {
  Size resized;
  Size input;
  std::int64_t top = 0;
  std::int64_t left = 0;
  /// The one scale of both sides, where that is not what `resized` gives.
  std::optional<double> scale;
};

struct InputLayout {
  /// Throws if the settings do not suit the input.
  InputLayout(const TensorInfo& declared, const Preprocessing& preprocessing);

  std::int64_t channels() const;
  bool is_planar() const { return axes.channel < axes.height; }
  /// Reads only the image's type.
  Geometry geometry(const Tensor& image) const;
  Placement placement(const Tensor& image) const;
  /// Of a batch of `rows` images that have come to `size`.
  Shape shape(std::int64_t rows, Size size) const;
  /// Gives the number of images in `batch`. Throws unless this one can be among them.
  std::int64_t check_fits(const Tensor& image, const Shape& batch) const;

  TensorInfo input;
  ImageAxes axes;
  Settings settings;
};

}  // namespace ferrule::vision
