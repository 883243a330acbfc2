#pragma once

#include <map>
#include <memory>
#include <optional>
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

/// A layer of a model that a custom operator computes instead, from the layer's inputs.
struct CustomLayer {
  std::string operation;
  LayerAttributes attributes;
};

/// `weights` reads the layer's stored weights. Giving nothing leaves the layer as it is.
using LayerReplacer = std::function<std::optional<CustomLayer>(
    const std::string& name, const LayerAttributes& attributes, const std::function<std::vector<Tensor>()>& weights)>;

struct ImportOptions {
  /// The caffemodel of a prototxt.
  std::string weights;
  /// Fills in missing weights, for timing. The engine is marked.
  bool random_weights = false;
  /// Shapes for inputs whose rank the file does not state. The empty name means the only input.
  Shapes shapes;
  Log log;
  /// Asked about each layer of a Caffe model, and each unknown one of a UFF model.
  LayerReplacer replace_layer;
};

/// A tensor inside a Network. The default tests false, and stands for an optional input that is left out.
class Value {
 public:
  explicit operator bool() const { return network_ != nullptr; }
  friend auto operator<=>(const Value&, const Value&) = default;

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

/// One layer of a model, with the tensors that it shares with others. Its weights are not among them.
struct LayerInfo {
  std::string name;
  /// As the model's format spells it.
  std::string type;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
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
  /// The same, as weights that `Engine::refit` knows by this name.
  Value constant(const Tensor& tensor, const std::string& name);
  /// Adds an ONNX operator, such as `Gemm`, or a custom one. A fault in it is thrown at once.
  std::vector<Value> add(const std::string& operation, const std::vector<Value>& inputs,
                         const LayerOptions& options = {});
  /// ONNX's Conv, with weights [K, C / group, kernel...].
  Value conv(const Value& x, const Tensor& weights, const Tensor& bias = {}, const LayerOptions& options = {});
  /// [N, C] to [N, K], with weights [K, C].
  Value dense(const Value& x, const Tensor& weights, const Tensor& bias = {});
  Value relu(const Value& x);
  /// Fills `body`, a network of its own in which `inputs` stand for what is passed in, and gives its results.
  using Body = std::function<std::vector<Value>(Network& body, const std::vector<Value>& inputs)>;
  /// Runs one of two branches, which take `captures`.
  std::vector<Value> add_if(const Value& condition, const std::vector<Value>& captures, const Body& then_branch,
                            const Body& else_branch);
  /// Runs `body` at most `trips` times while its condition holds; either may be left out. It takes the trip's number,
  /// the condition, the carried values and the captures, and gives the next condition, the next carried values, and
  /// any values to stack. The results are the last carried values, and then each stack.
  std::vector<Value> add_loop(const Value& trips, const Value& condition, const std::vector<Value>& carried,
                              const std::vector<Value>& captures, const Body& body);
  /// Adds a copy of a layer that reads other inputs, and gives its outputs.
  std::vector<Value> add_copy(const LayerInfo& layer, const std::vector<Value>& inputs);
  /// Keeps what lies between the layer's inputs and outputs in FP32, whatever the precision.
  void keep_fp32(const LayerInfo& layer);
  /// Adds an output.
  void output(const std::string& name, const Value& value);

  /// Any tensor of the network, by name.
  Value find(const std::string& name) const;
  std::vector<std::string> tensor_names() const;
  TensorType type(const Value& value) const;
  /// Each comes after those that it reads from.
  std::vector<LayerInfo> layers() const;
  /// Copies of the named weights that the outputs need.
  Tensors weights() const;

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
