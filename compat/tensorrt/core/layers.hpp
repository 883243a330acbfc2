// TensorRT's layers as ONNX operators.
#pragma once

#include "core/definition.hpp"

namespace ferrule::tensorrt {

struct Lowering {
  Network& network;
  const DefinedLayer& layer;
  std::vector<Value> inputs;
  /// 1 if the values have a batch axis that the layer's axes and shapes leave out, else 0.
  int batch_axes = 0;
  /// Gives a free name for each operator.
  std::function<std::string()> next_name;
};

/// Throws for an unknown kind.
int output_count(const std::string& kind);
/// Its number in TensorRT's LayerType.
int type_number(const std::string& kind);
/// Throws unless asking for the type `wanted`, of a result of the type `found`, is only a matter of precision.
void check_output_type(DType found, DType wanted);
std::vector<Value> lower_layer(Lowering lowering);

}  // namespace ferrule::tensorrt
