#include "core/properties.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace ferrule::tensorrt {
namespace {

using Reals = std::vector<double>;

constexpr std::string_view filter =
    "stride padding pre_padding post_padding padding_mode kernel_size dilation num_output_maps num_groups kernel bias";
constexpr auto properties = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"activation", "type alpha beta"},
    {"concatenation", "axis"},
    {"constant", "shape weights"},
    {"convolution", filter},
    {"deconvolution", filter},
    {"elementwise", "op"},
    {"fully_connected", "num_output_channels kernel bias"},
    {"gather", "axis"},
    {"lrn", "window_size alpha beta k"},
    {"matrix_multiply", "op0 op1"},
    {"padding", "pre_padding post_padding"},
    {"pooling", "stride padding pre_padding post_padding padding_mode type window_size average_count_excludes_padding"},
    {"reduce", "op axes keep_dims"},
    {"resize", "shape scales resize_mode coordinate_transformation nearest_rounding"},
    {"scale", "mode shift scale power channel_axis"},
    {"shuffle", "first_transpose reshape_dims second_transpose"},
    {"slice", "start shape stride"},
    {"softmax", "axes"},
    {"topk", "op k axes"},
    {"unary", "op"},
});

constexpr auto fixed_defaults = std::to_array<std::pair<std::string_view, double>>({
    {"average_count_excludes_padding", 1},
    {"coordinate_transformation", 1},  // asymmetric
    {"nearest_rounding", 2},           // floor
    {"num_groups", 1},
    {"padding_mode", 0},
    {"resize_mode", 0},
});

/// Alpha and beta for each ActivationType. TensorRT states none, so these are those of ONNX's operators.
constexpr auto activation_defaults = std::to_array<std::array<double, 2>>(
    {{}, {}, {}, {0.01, 0}, {1, 0}, {1.67326319, 1.05070102}, {}, {1, 1}, {}, {0.2, 0.5}, {1, 1}, {1, 0}});

Reals given(const DefinedLayer& layer, std::string_view key) {
  const auto found = layer.settings.find(key);
  const auto* values = found != layer.settings.end() ? std::get_if<Reals>(&found->second) : nullptr;
  return values != nullptr ? *values : Reals{};
}

double activation_default(const DefinedLayer& layer, std::string_view key) {
  const Reals type = given(layer, "type");
  if (type.empty() || type[0] < 0 || type[0] >= activation_defaults.size()) return 0;
  return activation_defaults.at(static_cast<std::size_t>(type[0]))[key == "alpha" ? 0 : 1];
}

}  // namespace

std::vector<std::string> properties_of(std::string_view kind) {
  std::vector<std::string> names;
  for (const auto& [owner, listed] : properties) {
    if (owner != kind) continue;
    for (const auto name : std::views::split(listed, ' ')) names.emplace_back(name.begin(), name.end());
  }
  return names;
}

Reals numbers_of(const DefinedLayer& layer, std::string_view key, int batch_axes,
                 const std::function<int()>& input_rank) {
  if (Reals values = given(layer, key == "padding" ? "pre_padding" : key); !values.empty()) return values;
  for (const auto& [name, value] : fixed_defaults) {
    if (name == key) return {value};
  }
  const std::size_t sides = given(layer, layer.kind == "pooling" ? "window_size" : "kernel_size").size();
  if (key == "stride" || key == "dilation") return Reals(sides, 1);
  if (key.ends_with("padding")) return Reals(sides, 0);
  if (layer.kind == "activation") return {activation_default(layer, key)};
  // The channels are the third axis from the end.
  if (layer.kind == "softmax") return {static_cast<double>(1 << std::max(input_rank() - 3, 0))};
  if (layer.kind == "concatenation") return {std::max(input_rank() - 3.0, 0.0)};
  // TensorRT has no scale layer of fewer axes, and there the channels follow an explicit batch.
  if (key == "channel_axis") return {std::max(input_rank() - 3.0, batch_axes == 0 && input_rank() > 1 ? 1.0 : 0.0)};
  if (!key.ends_with("_transpose")) return {};
  Reals order(Shape::max_rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace ferrule::tensorrt
