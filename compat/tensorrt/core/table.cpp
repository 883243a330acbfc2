#include "core/table.hpp"

#include <algorithm>
#include <map>

#include "include/NvInferEnums.h"
#include "include/NvInferLayerTable.h"

namespace ferrule::tensorrt {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

// The lists become text with their numbers as `@ release number before`.
#undef FERRULE_SINCE
#define FERRULE_SINCE(release, number, before) @release number before
#define FERRULE_TEXT(...) #__VA_ARGS__
#define FERRULE_ENUM(Name, ...) Pair{#Name, FERRULE_TEXT(__VA_ARGS__)},
constexpr std::array enumerations = {FERRULE_TENSORRT_ENUMS(FERRULE_ENUM)};

std::vector<std::string> words_of(std::string_view phrase) {
  std::vector<std::string> words = split(phrase, ' ');
  std::erase(words, "");
  return words;
}

/// From `(In input, Weights bias = Weights())`.
std::vector<Parameter> parameters_of(std::string_view list) {
  std::vector<Parameter> parameters;
  for (const std::string& declaration : split(list.substr(1, list.size() - 2), ',')) {
    const std::vector<std::string> words = words_of(declaration);
    parameters.push_back({words[1], words[0] == "In" ? "ITensor" : words[0], words.size() > 3 ? words[3] : ""});
  }
  return parameters;
}

std::string_view kind_of_class(std::string_view name) {
  return std::ranges::find(layer_classes(), name, &LayerClass::name)->kind;
}

}  // namespace

std::vector<std::string> enumeration_names() {
  std::vector<std::string> names;
  for (const auto& [name, list] : enumerations) names.emplace_back(name);
  return names;
}

std::vector<Enumerator> enumerators(std::string_view enumeration, int era) {
  const auto* const found = std::ranges::find(enumerations, enumeration, &Pair::first);
  std::vector<Enumerator> all;
  for (const std::string& entry : split(found != enumerations.end() ? found->second : "", ',')) {
    const std::vector<std::string> words = words_of(entry);
    int number = all.empty() ? 0 : all.back().number + 1;
    if (words.size() == 3) number = words[2][0] == 'k' ? all.back().number : std::stoi(words[2]);
    if (words.size() == 6) number = std::stoi(words[era >= std::stoi(words[3]) ? 4 : 5]);
    all.push_back({words[0].substr(1), number});
  }
  return all;
}

int enumerator_number(std::string_view enumeration, std::string_view name, int era) {
  for (const Enumerator& each : enumerators(enumeration, era)) {
    if (each.name == name) return each.number;
  }
  refuse(ErrorCode::internal, text(enumeration, " has no k", name), "please report this");
}

std::string enumerator_name(std::string_view enumeration, std::int64_t number) {
  for (const Enumerator& each : enumerators(enumeration)) {
    if (each.number == number) return each.name;
  }
  refuse(ErrorCode::invalid_argument, text("there is no ", enumeration, " ", number), "use one of its enumerators");
}

Names flag_names(std::string_view enumeration, std::uint32_t mask, int era) {
  Names names;
  for (const Enumerator& each : enumerators(enumeration, era)) {
    if ((mask >> each.number & 1U) != 0) names.insert(each.name);
  }
  return names;
}

const Property* LayerClass::find(std::string_view key) const {
  // The parameters that are not named after their properties.
  constexpr auto aliases = std::to_array<Pair>({{"axesMask", "axes"},
                                                {"kernel_shape", "kernel_size"},
                                                {"layer_count", "num_layers"},
                                                {"num_outputs", "num_output_channels"},
                                                {"op", "operation"},
                                                {"output_type", "to_type"},
                                                {"window", "window_size"}});
  auto found = std::ranges::find(properties, key, &Property::name);
  const auto* const alias = std::ranges::find(aliases, key, &Pair::first);
  if (found == properties.end() && alias != aliases.end())
    found = std::ranges::find(properties, alias->second, &Property::name);
  return found != properties.end() ? &*found : nullptr;
}

std::span<const LayerClass> layer_classes() {
#define FERRULE_PROPERTY(Name, Type, key, initial) {#key, #Type, #initial},
#define FERRULE_INPUT(Name, key, position) {#key, "ITensor", #position},
#define FERRULE_LAYER(Class, Base, kind, type, ...) {#Class, #kind, #type, {__VA_ARGS__}},
  static const auto* const classes =
      new std::vector<LayerClass>{FERRULE_TENSORRT_LAYERS(FERRULE_LAYER, FERRULE_PROPERTY, FERRULE_INPUT)};
  return *classes;
}

const LayerClass& class_of(std::string_view kind) {
  const auto found = std::ranges::find(layer_classes(), kind, &LayerClass::kind);
  if (found != layer_classes().end()) return *found;
  refuse(ErrorCode::unsupported, text("there is no layer ", in_quotes(kind)), "export the network as ONNX");
}

std::string_view stored_key(const Property& property) {
  return property.name.substr(0, property.name.size() - (property.name.ends_with("_nd") ? 3 : 0));
}

std::span<const AddCall> add_calls() {
  struct Row {
    std::string_view layer_class;
    std::string_view name;
    std::string_view parameters;
  };
  static const auto* const calls = [] {
    auto* const all = new std::vector<AddCall>;
    const auto add = [&](std::string_view owner, std::initializer_list<Row> rows) {
      for (const Row& row : rows)
        all->push_back({owner, row.name, kind_of_class(row.layer_class), parameters_of(row.parameters)});
    };
#define FERRULE_ADD(Class, name, call, parameters, ...) {#Class, #call, #parameters},
    add("network", {FERRULE_TENSORRT_NETWORK_CALLS(FERRULE_ADD)});
    add("loop", {FERRULE_TENSORRT_LOOP_CALLS(FERRULE_ADD)});
    add("conditional", {FERRULE_TENSORRT_CONDITIONAL_CALLS(FERRULE_ADD)});
    return all;
  }();
  return *calls;
}

}  // namespace ferrule::tensorrt
