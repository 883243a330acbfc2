// The layers that pad their input and slide a window over it.
#include <algorithm>
#include <utility>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

/// TensorRT's PaddingMode.
enum class Padding : std::uint8_t { round_down, round_up, same_upper, same_lower, caffe_round_down, caffe_round_up };

struct Window {
  Window(const Layer& layer, std::string_view size)
      : kernel(layer.integers(size)),
        strides(layer.integers("stride")),
        dilations(size == "window_size" ? Integers(kernel.size(), 1) : layer.integers("dilation")),
        before(layer.integers("pre_padding")),
        after(layer.integers("post_padding")) {
    layer.option("padding_mode");
    mode = static_cast<Padding>(layer.integer("padding_mode"));
    for (const Integers* list : {&strides, &dilations, &before, &after}) {
      if (list->size() == kernel.size()) continue;
      refuse(ErrorCode::invalid_argument,
             text("the window has ", kernel.size(), " axes, and its stride, dilation or padding has ", list->size()),
             "give each one number for each axis");
    }
  }

  bool is_same() const { return mode == Padding::same_upper || mode == Padding::same_lower; }
  /// Caffe has one padding for both sides.
  void mirror_for_caffe() {
    if (mode >= Padding::caffe_round_down) after = before;
  }
  /// With this much more padding, rounding down gives the size that rounding up gave.
  void round_up() {
    for (std::size_t i = 0; i < after.size(); ++i) after[i] += strides[i] - 1;
  }

  LayerAttributes attributes() const {
    LayerAttributes all;
    all["kernel_shape"] = kernel;
    all["strides"] = strides;
    if (is_same()) {
      all.emplace("auto_pad", mode == Padding::same_upper ? "SAME_UPPER" : "SAME_LOWER");
    } else {
      Integers pads = before;
      pads.insert(pads.end(), after.begin(), after.end());
      all["pads"] = pads;
    }
    return all;
  }

  Integers kernel;
  Integers strides;
  Integers dilations;
  Integers before;
  Integers after;
  Padding mode;
};

/// Zeros round the last axes.
Value padded(const Layer& layer, const Value& x, const Integers& before, const Integers& after) {
  Integers amounts;
  for (const Integers* last : {&before, &after}) {
    amounts.resize(amounts.size() +
                   static_cast<std::size_t>(std::max<std::int64_t>(layer.rank_of(x) - std::ssize(*last), 0)));
    amounts.insert(amounts.end(), last->begin(), last->end());
  }
  return layer.add("Pad", {x, layer.list(amounts)});
}

/// Applies `slide` to [N, C, image]. TensorRT takes any number of axes for the N, and none for pooling.
Value over_images(const Layer& layer, const Window& window, const std::function<Value(const Value&)>& slide) {
  const std::int64_t kept = std::ssize(window.kernel) + 1;
  if (layer.rank() == kept + 1 || layer.rank() < kept) return slide(layer.x());
  const Value y =
      slide(layer.add("Reshape", {layer.x(), layer.concat({layer.list({-1}), layer.extents(layer.x(), -kept)})}));
  return layer.add("Reshape", {y, layer.concat({layer.extents(layer.x(), 0, -kept), layer.extents(y, 1)})});
}

Value pool(const Layer& layer, Window window, Value x, bool is_average) {
  bool counts_padding = is_average && layer.integer("average_count_excludes_padding") == 0;
  // ONNX's ceil_mode is Caffe's, which drops a last window that starts past the input. This mode keeps it.
  if (window.mode == Padding::round_up) {
    if (std::exchange(counts_padding, false)) {
      x = padded(layer, x, window.before, window.after);
      window.before = window.after = Integers(window.kernel.size(), 0);
    }
    window.round_up();
  }
  LayerAttributes attributes = window.attributes();
  if (window.mode == Padding::caffe_round_up) attributes["ceil_mode"] = 1;
  if (counts_padding) attributes["count_include_pad"] = 1;
  return layer.add(is_average ? "AveragePool" : "MaxPool", {x}, attributes);
}

Values convolve(const Layer& layer, const Window& window, bool is_transposed) {
  const std::int64_t outputs = layer.integer("num_output_maps");
  const std::int64_t groups = std::max<std::int64_t>(layer.integer("num_groups"), 1);
  Integers extents = is_transposed ? Integers{-1, outputs / groups} : Integers{outputs, -1};
  extents.insert(extents.end(), window.kernel.begin(), window.kernel.end());
  LayerAttributes attributes = window.attributes();
  attributes["group"] = groups;
  attributes["dilations"] = window.dilations;
  const Value kernel = layer.weights("kernel", extents);
  if (!kernel) refuse(ErrorCode::missing_weights, "the layer has no kernel", "check that the weights were loaded");
  const Value bias = layer.weights("bias", {outputs});
  return {over_images(layer, window, [&](const Value& x) {
    return layer.add(is_transposed ? "ConvTranspose" : "Conv", {x, kernel, bias}, attributes);
  })};
}

}  // namespace

Values convolution(const Layer& layer) {
  Window window(layer, "kernel_size");
  window.mirror_for_caffe();
  if (window.mode == Padding::round_up || window.mode == Padding::caffe_round_up) window.round_up();
  return convolve(layer, window, false);
}

/// Nothing is rounded. Unlike ONNX's, its SAME padding is never negative, so a small kernel gives a shorter result.
Values deconvolution(const Layer& layer) {
  Window window(layer, "kernel_size");
  for (std::size_t i = 0; window.is_same() && i < window.kernel.size(); ++i) {
    const auto narrowed = [](std::int64_t value) { return std::clamp<std::int64_t>(value, 0, INT32_MAX); };
    const std::int64_t total =
        narrowed(1 + narrowed(window.dilations[i]) * narrowed(window.kernel[i] - 1) - window.strides[i]);
    window.before[i] = window.mode == Padding::same_upper ? total / 2 : total - total / 2;
    window.after[i] = total - window.before[i];
  }
  window.mode = Padding::round_down;
  return convolve(layer, window, true);
}

Values pooling(const Layer& layer) {
  const std::string type = layer.option("type");
  Window window(layer, "window_size");
  window.mirror_for_caffe();
  return {over_images(layer, window, [&](const Value& x) {
    if (type != "MAX_AVERAGE_BLEND") return pool(layer, window, x, type == "AVERAGE");
    const double share = layer.real("blend_factor");
    return layer.add("Add", {layer.add("Mul", {pool(layer, window, x, false), layer.scalar(1 - share)}),
                             layer.add("Mul", {pool(layer, window, x, true), layer.scalar(share)})});
  })};
}

Values padding(const Layer& layer) {
  return {padded(layer, layer.x(), layer.integers("pre_padding"), layer.integers("post_padding"))};
}

}  // namespace ferrule::tensorrt
