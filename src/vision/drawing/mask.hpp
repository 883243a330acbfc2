#pragma once

#include <span>

#include "ferrule/vision.hpp"

namespace ferrule::vision {

/// The position of the first of a run's outputs that is a segmentation of its `rows` images. Throws, naming them, if
/// there is none or if they are a detector's.
std::size_t find_segmentation(std::span<const TensorInfo> outputs, std::int64_t rows, const Placement& input);

}  // namespace ferrule::vision
