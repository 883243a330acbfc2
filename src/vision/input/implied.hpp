// What other tools' metadata says of a model's input.
#pragma once

#include "vision/input/settings.hpp"

namespace ferrule::vision {

/// `settings`, with its empty fields taken from what Ultralytics' exporter or ONNX's image denotations put in a model's
/// metadata. The mean and the scale count as one field.
Preprocessing with_implied(const Preprocessing& settings, const Metadata& metadata, const TensorInfo& input);

/// Ultralytics' `imgsz`, or no size.
Size noted_size(const Metadata& metadata);
bool is_rt_detr(const Metadata& metadata);

}  // namespace ferrule::vision
