#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/attributes.hpp"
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

/// A tensor inside a Network. The default tests false, and stands for an optional input that is left out.
class Value {
 public:
  explicit operator bool() const { return network_ != nullptr; }

 private:
  friend class Network;
  std::shared_ptr<const void> network_;
  std::int32_t id_ = -1;
};

struct LayerOptions {
  /// Names the layer and its first output; output 1 is `NAME:1`. By default it is made from the operator's name.
  std::string name;
  LayerAttributes attributes;
  int outputs = 1;
  /// The version of ONNX's operator set that defines the operator.
  int opset = 21;
};

/// A network before it is built. Copies share it. While one thread changes it, no other may use it.
class FERRULE_API Network {
 public:
  Network();

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// Worked out for these input shapes, without building. They list only the inputs that the outputs need.
  std::vector<TensorInfo> inputs(const Shapes& shapes) const;
  std::vector<TensorInfo> outputs(const Shapes& shapes) const;
  /// Makes these tensors, which may be any of the model's, the outputs.
  void select_outputs(const std::vector<std::string>& names);
  /// The format and what wrote it, for people.
  std::string format() const;
  Metadata metadata() const;

  /// Adds an input. An extent that may vary is `unknown_extent`.
  Value input(const std::string& name, const TensorType& type);
  /// Copies the elements of a host tensor.
  Value constant(const Tensor& tensor);
  /// Adds an ONNX operator, such as `Gemm`, or a custom one. A fault in it is thrown at once.
  std::vector<Value> add(const std::string& operation, const std::vector<Value>& inputs,
                         const LayerOptions& options = {});
  /// ONNX's Conv, with weights [K, C / group, kernel...].
  Value conv(const Value& x, const Tensor& weights, const Tensor& bias = {}, const LayerOptions& options = {});
  /// [N, C] to [N, K], with weights [K, C].
  Value dense(const Value& x, const Tensor& weights, const Tensor& bias = {});
  Value relu(const Value& x);
  /// Adds an output.
  void output(const std::string& name, const Value& value);

  /// Any tensor of the network, by name.
  Value find(const std::string& name) const;
  std::vector<std::string> tensor_names() const;
  TensorType type(const Value& value) const;

 private:
  friend struct Access;
  struct State;
  Value value_of(std::int32_t id) const;
  std::int32_t id_of(const Value& value) const;

  std::shared_ptr<State> state_;
};

/// Reads a model in any format; its content tells which.
FERRULE_API Network import_model(const std::string& path, const ImportOptions& options = {});
FERRULE_API Network import_model_bytes(std::string_view bytes, const ImportOptions& options = {});

}  // namespace ferrule
