// The layers that a build may quantise, and their weights.
#pragma once

#include "engine/calibration/statistics.hpp"
#include "passes/codes.hpp"

namespace ferrule {

using Layers = std::vector<NodeId>;
using Observations = std::map<ValueId, Statistics>;

/// In order, the convolutions and matrix products with constant weights that are not pinned and match no `keep_float`
/// pattern. `codes` is int8 or FP8.
Layers find_layers(const Graph& graph, DType codes, std::span<const std::string> keep_float);
/// A GPU fuses a depthwise convolution with the 1x1 ones beside it, if they have one type. This leaves out the layers
/// of each such block that `layers` has only part of.
Layers whole_blocks(const Graph& graph, Layers layers);
/// The axis of a layer's input that runs over its channels.
int input_channel_axis(const Op& layer);

/// A layer's weights in FP32, with the channels that each one joins.
class Weights {
 public:
  Weights(const Graph& graph, const Node& layer);

  std::int64_t inputs() const { return inputs_; }
  std::int64_t outputs() const { return outputs_; }
  /// Calls `visit(input channel, output channel, weight)` on each, in the order of memory.
  template <class Visit>
  void for_each(const Visit& visit) const {
    const float* weight = floats_.values<const float>().data();
    const Shape& shape = floats_.shape();
    const std::int64_t taps = floats_.count() / shape[0] / shape[1];
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      const std::int64_t first = row / (shape[0] / groups_) * shape[1];
      for (std::int64_t column = first; column < first + shape[1]; ++column) {
        for (std::int64_t tap = 0; tap < taps; ++tap)
          visit(rows_are_outputs_ ? column : row, rows_are_outputs_ ? row : column, *weight++);
      }
    }
  }
  const Tensor& floats() const { return floats_; }

 private:
  Tensor floats_;
  bool rows_are_outputs_;
  std::int64_t groups_ = 1;
  std::int64_t inputs_ = 0;
  std::int64_t outputs_ = 0;
};

/// The layer's bias, or zeros.
Reals bias_of(const Graph& graph, const Node& layer, std::int64_t channels);

struct QuantisedWeights {
  StoredWeights weights;
  /// It may be absent.
  Constant bias;
};
/// Codes with a scale for each output channel. With the statistics of the layer's input, the bias takes back the mean
/// error that rounding the weights causes. Nothing if a weight is not finite.
std::optional<QuantisedWeights> quantise_weights(const Graph& graph, const Node& layer, DType codes,
                                                 const Statistics* input);

}  // namespace ferrule
