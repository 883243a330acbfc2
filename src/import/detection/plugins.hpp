// TensorRT's detection plugins, whichever format names them.
#pragma once

#include <map>
#include <span>

#include "import/builder.hpp"

namespace ferrule {

/// A plugin's numeric parameters by their plain names, such as `topK`. A single number is a list of one.
using PluginParameters = std::map<std::string, Reals, std::less<>>;

struct Plugin {
  std::string_view name;
  /// Gives every output, batch axis first.
  ValueIds (*lower)(Builder& builder, const ValueIds& inputs, const PluginParameters& parameters);
};

/// - FlattenConcat_TRT gives [N, total, 1, 1].
/// - GridAnchor_TRT and GridAnchorRect_TRT ignore their inputs, and give [1, 2, values, 1] for each layer.
/// - NMS_TRT takes its inputs in any shape whose first axis is the batch (or 1, for the priors). It gives the rows
///   [N, 1, keepTopK, 7] and the int32 count [N, 1, 1, 1].
/// - BatchedNMS_TRT, BatchedNMSDynamic_TRT and EfficientNMS_TRT give the count, boxes, scores and classes.
std::span<const Plugin> tensorrt_plugins();
/// Null if there is none of that name.
const Plugin* find_tensorrt_plugin(std::string_view name);

}  // namespace ferrule
