// Turning TensorProtos into constants.
#pragma once

#include <string>

#include "graph/weight_file.hpp"
#include "import/onnx/element_type.hpp"

namespace ferrule::onnx {

struct StoredTensor {
  Constant constant;
  const ElementType* type = nullptr;
};

class TensorReader {
 public:
  /// External data is looked for beside `model_path`, which is empty for a model in memory.
  TensorReader(std::string model_path, bool may_invent) : model_path_(std::move(model_path)), may_invent_(may_invent) {}

  StoredTensor dense(std::string_view message);
  StoredTensor sparse(std::string_view message);
  /// Whether random values took the place of a missing file.
  bool has_invented() const { return has_invented_; }

 private:
  struct Message;
  static Message parse(std::string_view message);
  Constant external(const Message& tensor, const ElementType& type, const Shape& shape);

  std::string model_path_;
  bool may_invent_;
  bool has_invented_ = false;
  WeightFile weights_;
  /// Bytes that the file describes without holding them.
  std::int64_t inflated_bytes_ = 0;
};

}  // namespace ferrule::onnx
