#include "import/custom.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule {

ValueIds add_custom(Builder& builder, const Custom& custom, ValueIds inputs) {
  if (!custom.definition->input_dtypes) return builder.add_all(custom, std::move(inputs));
  Types types(inputs.size(), {DType::f32, Shape::unranked()});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != ValueId::none) types[i] = builder.graph().type(inputs[i]);
  }
  const std::vector<DType> wanted = custom.input_dtypes(types);
  std::map<DType, DType> originals;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == ValueId::none) continue;
    if (is_float(types[i].dtype)) originals.emplace(wanted[i], types[i].dtype);
    inputs[i] = builder.cast(inputs[i], wanted[i]);
  }
  ValueIds outputs = builder.add_all(custom, std::move(inputs));
  for (ValueId& output : outputs) {
    const auto original = originals.find(builder.dtype(output));
    if (original != originals.end()) output = builder.cast(output, original->second);
  }
  return outputs;
}

std::optional<Custom> find_replacement(const ImportOptions& options, const std::string& layer,
                                       const LayerAttributes& attributes,
                                       const std::function<std::vector<Tensor>()>& weights) {
  const std::optional<CustomLayer> chosen =
      options.replace_layer ? options.replace_layer(layer, attributes, weights) : std::nullopt;
  if (!chosen) return std::nullopt;
  std::optional<Custom> custom = Custom::find(chosen->operation);
  if (!custom) {
    fail(ErrorCode::unsupported, join("there is no custom operator ", quote(chosen->operation), " for ", quote(layer)),
         "register it before the model is read");
  }
  custom->settings = chosen->attributes;
  return custom;
}

}  // namespace ferrule
