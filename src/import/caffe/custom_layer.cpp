#include "import/caffe/custom_layer.hpp"

#include <algorithm>

namespace ferrule::caffe {
namespace {

using Values = std::vector<const TextField*>;

/// With no schema, a field's type is told from how it is written.
LayerAttribute setting_of(const Values& values) {
  const auto all_spelt_with = [&](std::string_view letters) {
    return std::ranges::all_of(values, [&](const TextField* field) {
      return field->kind == TextField::Kind::word && field->value.find_first_not_of(letters) == std::string::npos &&
             field->value.find_first_of("0123456789.-") == 0;
    });
  };
  Integers integers;
  Reals reals;
  if (all_spelt_with("0123456789-")) {
    for (const TextField* field : values) integers.push_back(field->as_integer());
  } else if (all_spelt_with("0123456789-+.eEf")) {
    for (const TextField* field : values) reals.push_back(field->as_real());
  } else if (values.size() > 1) {
    values[1]->refuse("a custom operator takes no list of texts", "join them into one string");
  } else if (values[0]->kind == TextField::Kind::word && (values[0]->value == "true" || values[0]->value == "false")) {
    integers.push_back(values[0]->as_bool() ? 1 : 0);
  } else {
    return values[0]->as_text();
  }
  return custom_setting(integers, reals);
}

}  // namespace

ValueIds lower_custom(Custom custom, Builder& b, WeightSource& source, const TextField& layer, ValueIds bottoms) {
  std::map<std::string, Values> fields;
  for (const TextField& block : layer.fields) {
    if (!block.name.ends_with("_param")) continue;
    for (const TextField& field : block.fields) {
      if (field.kind != TextField::Kind::message) fields[field.name].push_back(&field);
      for (const TextField& inner : field.fields) {
        if (inner.kind != TextField::Kind::message) fields[join(field.name, ".", inner.name)].push_back(&inner);
      }
    }
  }
  for (const auto& [name, values] : fields) custom.settings[name] = setting_of(values);
  LayerWeights weights(source, layer);
  for (const Blob& blob : weights.stored()) {
    bottoms.push_back(b.graph().add_constant(weights.next({.role = "weights", .shape = blob.shape})));
  }
  return add_custom(b, custom, std::move(bottoms));
}

std::optional<Custom> replacement_for(const ImportOptions& options, WeightSource& source, const std::string& name,
                                      const TextField& layer) {
  return find_replacement(options, name, {}, [&] {
    LayerWeights weights(source, layer);
    std::vector<Tensor> tensors;
    for (const Blob& blob : weights.stored())
      tensors.push_back(weights.next({.role = "weights", .shape = blob.shape}).tensor());
    return tensors;
  });
}

}  // namespace ferrule::caffe
