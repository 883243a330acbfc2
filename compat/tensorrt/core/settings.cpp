#include "core/settings.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>

namespace ferrule::tensorrt {
namespace {

constexpr std::string_view gate_prefix = "gate ";
constexpr double aligned_corners = 0;
constexpr double asymmetric = 1;

/// Alpha and beta for each ActivationType.
constexpr auto activation_defaults = std::to_array<std::array<double, 2>>(
    {{}, {}, {}, {0.01, 0}, {1, 0}, {1.67326319, 1.05070102}, {}, {1, 1}, {}, {0.2, 0.5}, {1, 1}, {1, 0}});

}  // namespace

std::string gate_key(bool is_bias, std::int64_t layer, int gate, bool is_for_input) {
  return text(gate_prefix, enumerator_name("RNNGateType", gate), " of layer ", layer, is_for_input ? " W" : " R",
              is_bias ? " bias" : "");
}

const Property& Settings::property(std::string_view name) const {
  if (class_ == nullptr) {
    refuse(ErrorCode::unsupported, tensorrt::text("a parsed model's layer has no property ", in_quotes(name), " here"),
           "change the model, or add a layer in its place and give that to its readers with setInput");
  }
  if (const Property* found = class_->find(name)) return *found;
  refuse(ErrorCode::invalid_argument, tensorrt::text("a ", class_->kind, " layer has no property ", in_quotes(name)),
         "check the layer's type before casting it");
}

void Settings::set(std::string_view name, Setting value) {
  const std::string key(name.starts_with(gate_prefix) ? name : stored_key(property(name)));
  if (auto* given = std::get_if<Tensor>(&value); given != nullptr && *given) {
    sources_[key] = given->data();
    *given = copy_of(*given);
  }
  if (class_->kind == "resize") {
    if (key == "shape" || key == "scales") erase(key == "shape" ? "scales" : "shape");
    if (key == "align_corners")
      return set("coordinate_transformation", Reals{std::get<Reals>(value) != Reals{0} ? aligned_corners : asymmetric});
  }
  if (key == "padding") values_["pre_padding"] = values_["post_padding"] = value;
  values_[key] = std::move(value);
}

void Settings::erase(std::string_view key) { values_.erase(std::string(key)); }

Reals Settings::default_of(const Property& wanted, int batch_axes, const std::function<int()>& input_rank) const {
  const std::string_view rule = wanted.initial;
  if (rule == "none") return {};
  if (rule.starts_with('k')) return {static_cast<double>(enumerator_number(wanted.type, rule.substr(1)))};
  if (rule == "ones" || rule == "zeros")
    return Reals(numbers(class_->kind == "pooling" ? "window_size" : "kernel_size").size(), rule == "ones" ? 1 : 0);
  if (rule == "channels") return {std::max(input_rank() - 3.0, 0.0)};
  if (rule == "channels_bit") return {static_cast<double>(1 << std::max(input_rank() - 3, 0))};
  if (rule == "scale_channels") return {std::max(input_rank() - 3.0, batch_axes == 0 && input_rank() > 1 ? 1.0 : 0.0)};
  if (rule == "of_activation") {
    const double type = numbers("type").at(0);
    if (type < 0 || type >= activation_defaults.size()) return {0};
    return {activation_defaults.at(static_cast<std::size_t>(type))[wanted.name == "alpha" ? 0 : 1]};
  }
  Reals values(rule == "in_order" ? Shape::max_rank : 1);
  std::iota(values.begin(), values.end(), 0);
  if (rule != "in_order") std::from_chars(rule.data(), rule.data() + rule.size(), values[0]);
  return values;
}

Reals Settings::numbers(std::string_view name, int batch_axes, const std::function<int()>& input_rank) const {
  const Property& wanted = property(name);
  const std::string_view key = stored_key(wanted);
  if (class_->kind == "resize" && key == "align_corners")
    return {numbers("coordinate_transformation") == Reals{aligned_corners} ? 1.0 : 0.0};
  const auto* given = find<Reals>(key == "padding" ? "pre_padding" : key);
  return given != nullptr ? *given : default_of(wanted, batch_axes, input_rank);
}

Tensor Settings::weights(std::string_view key) const {
  if (!key.starts_with(gate_prefix)) property(key);
  const auto* values = find<Tensor>(key);
  return values != nullptr && values->count() > 0 ? *values : Tensor();
}

const std::string& Settings::text(std::string_view key) const {
  static const std::string none;
  const auto* value = find<std::string>(key);
  return value != nullptr ? *value : none;
}

}  // namespace ferrule::tensorrt
