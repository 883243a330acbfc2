// Operators that Ferrule does not have. docs/custom-operators.md is the manual.
#pragma once

#include <functional>
#include <span>

#include "ferrule/attributes.hpp"
#include "ferrule/options.hpp"
#include "ferrule/tensor.hpp"

namespace ferrule {

/// Any thread may call its functions, which report a fault by throwing. An input that is left out is empty.
struct CustomOperator {
  using TensorList = std::span<const Tensor>;

  /// As the model spells the layer's type. For ONNX it may be `DOMAIN.TYPE`, or the type alone.
  std::string name;
  int outputs = 1;
  /// The types of the outputs. Every extent is known.
  std::function<std::vector<TensorType>(const LayerAttributes&, std::span<const TensorType> inputs)> infer;
  /// Computes on dense host tensors.
  std::function<void(const LayerAttributes&, TensorList inputs, TensorList outputs)> run;
  /// Optional. Starts the work on dense GPU tensors, on `stream` alone, which may be capturing a CUDA graph.
  std::function<void(const LayerAttributes&, TensorList inputs, TensorList outputs, Stream stream)> launch;
  /// Whether `infer` takes and gives `unknown_extent`.
  bool takes_open_shapes = false;
  /// Optional. The element types that it wants for inputs of these types. Floats are converted there and back.
  std::function<std::vector<DType>(const LayerAttributes&, std::span<const TensorType> inputs)> input_dtypes;
  /// Optional. Gives each layer an operator with state of its own, on the thread that imports or loads the layer.
  std::function<CustomOperator()> instantiate;
};

/// For every later import and load in this process. It replaces an earlier operator of that name.
FERRULE_API void register_operator(CustomOperator custom);
/// Registers the operators of a shared library that implements ferrule/plugin.h, and gives their names.
FERRULE_API std::vector<std::string> load_plugin(const std::string& path);

}  // namespace ferrule
