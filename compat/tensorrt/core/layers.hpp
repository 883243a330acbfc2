// TensorRT's layers as ONNX operators.
#pragma once

#include "core/definition.hpp"

namespace ferrule::tensorrt {

struct Lowering {
  Network& network;
  const DefinedLayer& layer;
  int index = 0;
  Definition::Traits traits;
  /// 1 if the values have a batch axis that the layer's axes and shapes leave out, else 0.
  int batch_axes = 0;
  /// Gives a free name for each operator.
  std::function<std::string()> next_name;
  /// For each input its value, its tensor, and its weights if a constant layer gives it. An absent one has none.
  std::vector<Value> inputs;
  std::vector<const DefinedTensor*> tensors;
  std::vector<Tensor> constants;
  /// The inputs without the unit image that a Caffe tensor may be shown with.
  std::vector<Value> plain_inputs;
  /// For an iterator, the number of its loop's trip. Empty for the first.
  Value trip;
};

/// Throws for a kind of layer that such a network cannot have.
void check_kind(const std::string& kind, bool is_implicit, std::size_t inputs);
int output_count(const std::string& kind);
/// With the optional ones.
int most_inputs(const std::string& kind);
/// The input that takes the place of a property, or -1.
int input_position(const std::string& kind, std::string_view key);
/// Whether the input's values decide the shape of an output.
bool is_shape_input(const DefinedLayer& layer, std::size_t position);
/// Whether the values of its outputs depend on those of its inputs, and not only on their shapes.
bool passes_values_on(const DefinedLayer& layer);
/// Whether the shape of an output may depend on data.
bool counts_data(const DefinedLayer& layer);
/// Its number in TensorRT's LayerType. A parsed layer has the nearest.
int type_number(const DefinedLayer& layer);
/// Whether a plugin's layer is to run in FP16 if it can. `first` is its first input.
bool prefers_half(const DefinedLayer& layer, const DefinedTensor& first);
/// The engine's name for a layer's weights.
std::string weights_name(int layer, std::string_view key);
std::vector<Value> lower_layer(Lowering lowering);

}  // namespace ferrule::tensorrt
