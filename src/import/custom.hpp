#pragma once

#include "import/builder.hpp"
#include "ops/custom.hpp"

namespace ferrule {

/// For formats that do not tell a number from a list of one: a single value becomes a number.
inline LayerAttribute custom_setting(const Integers& integers, const Reals& reals) {
  if (!reals.empty()) return reals.size() == 1 ? LayerAttribute(reals[0]) : reals;
  return integers.size() == 1 ? LayerAttribute(integers[0]) : integers;
}

/// Adds the node, with the conversions that the operator wants.
ValueIds add_custom(Builder& builder, const Custom& custom, ValueIds inputs);

/// The operator that `options.replace_layer` chooses for a layer, if any.
std::optional<Custom> find_replacement(const ImportOptions& options, const std::string& layer,
                                       const LayerAttributes& attributes,
                                       const std::function<std::vector<Tensor>()>& weights);

}  // namespace ferrule
