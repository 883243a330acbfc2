// The binary half of a Caffe model. Forks reuse field numbers, so only names, types and blobs are read.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::caffe {

struct Blob {
  /// As stated; one axis if the file states none. The old form always has four.
  Shape shape;
  /// As many as `shape` has, in the type they were stored in. It tests false if the file left them out.
  Tensor values;
  bool is_raw = false;
};

Blob read_blob(std::string_view message);

struct Caffemodel {
  /// The blobs of each layer that has any. Several layers may share a name.
  std::map<std::string, std::vector<std::vector<Blob>>, std::less<>> layers;
  /// What wrote it, such as `NVCaffe 0.15`.
  std::string flavour;
  bool has_raw_data = false;
};

bool is_caffemodel(std::string_view bytes);
bool is_mean_file(std::string_view bytes);
Caffemodel read_caffemodel(std::string_view bytes);

}  // namespace ferrule::caffe
