#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/network.hpp"
#include "graph/graph.hpp"

namespace ferrule {

/// A model as its importer leaves it. Importers rely on the ranks and types of computed values and never on their
/// extents, so the graph stays right when it is given inputs of other sizes.
struct Model {
  /// Its outputs are the declared ones, else the tensors that nothing reads.
  Graph graph;
  /// Every tensor that a caller may ask for, by the model's name for it.
  std::map<std::string, ValueId, std::less<>> tensors;
  /// Where a format names layers apart from their tensors: the tensors that each layer writes.
  std::map<std::string, std::vector<std::string>, std::less<>> layers;
  /// Inputs to which the file gives a default value, and which have become weights.
  std::vector<std::string> defaulted_inputs;
  /// Such as `ONNX, opset 17, written by pytorch 2.1`.
  std::string format;
  /// The file, for errors. Empty for a network made in code.
  std::string source;
  std::map<std::string, std::string> metadata;
  /// The number of layers in the file.
  std::int64_t layer_count = 0;
  bool has_random_weights = false;
};

/// Tells the format from the content.
Model import_file(const std::string& path, const ImportOptions& options);
Model import_bytes(std::string_view bytes, const ImportOptions& options);

}  // namespace ferrule
