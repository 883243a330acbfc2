#pragma once

#include <string>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// The image in a Caffe mean file (.binaryproto), as float32 [channels, height, width].
FERRULE_API Tensor read_caffe_mean(const std::string& path);

}  // namespace ferrule
