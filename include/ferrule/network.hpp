#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/options.hpp"
#include "ferrule/tensor.hpp"

namespace ferrule {

struct TensorInfo {
  std::string name;
  TensorType type;
};

using Metadata = std::map<std::string, std::string>;

struct ImportOptions {
  /// The caffemodel of a prototxt.
  std::string weights;
  /// Fills in missing weights, for timing. The engine is marked.
  bool random_weights = false;
  /// Shapes for inputs whose rank the file does not state. The empty name means the only input.
  Shapes shapes;
  Log log;
};

/// A network before it is built. Copies share it.
class FERRULE_API Network {
 public:
  Network();

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// Makes these tensors, which may be any of the model's, the outputs.
  void select_outputs(const std::vector<std::string>& names);
  /// The format and what wrote it, for people.
  std::string format() const;
  Metadata metadata() const;

 private:
  friend struct Access;
  struct State;
  std::shared_ptr<State> state_;
};

/// Reads a model in any format; its content tells which.
FERRULE_API Network import_model(const std::string& path, const ImportOptions& options = {});
FERRULE_API Network import_model_bytes(std::string_view bytes, const ImportOptions& options = {});

}  // namespace ferrule
