// Files that come with models, in their frameworks' own formats.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// An ONNX TensorProto, such as the input_0.pb of a test_data_set folder.
FERRULE_API Tensor read_onnx_tensor(const std::string& path);

/// The class numbers and names in the text of TensorFlow's label_map.pbtxt or Caffe's labelmap.prototxt.
FERRULE_API std::vector<std::pair<std::int64_t, std::string>> parse_label_map(std::string_view text);

}  // namespace ferrule
