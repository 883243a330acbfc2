#pragma once

#include <string>
#include <vector>

#include "ferrule/engine.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::vision {

/// A detector's image input, and the inputs that follow from the image's size: DETR's `pixel_mask` and RT-DETR's
/// `orig_target_sizes`.
struct DetectorInput {
  /// Throws if the model has any other input.
  explicit DetectorInput(const std::vector<TensorInfo>& inputs);

  /// 0 for a side that is open.
  Size size() const;
  /// Gives each open side a length, if `size` has one.
  void fill_size(Size size);
  /// Of all the inputs, for a batch of `rows`.
  Shapes shapes(std::int64_t rows) const;
  /// Adds the other inputs to the prepared images, unless they are there from images of that size.
  void complete(Tensors& inputs, std::int64_t rows = 1) const;

  TensorInfo image;
  std::vector<TensorInfo> others;
};

}  // namespace ferrule::vision
