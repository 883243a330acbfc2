#include "import/detection/plugins.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.hpp"
#include "import/detection/boxes.hpp"
#include "import/spelling.hpp"
#include "ops/reshape.hpp"

namespace ferrule {
namespace {

/// Converters attach other attributes too, which TensorRT ignores. One that is nearly a parameter's name is a slip.
void refuse_slips(const PluginParameters& values) {
  // clang-format off
  static const std::vector<std::string> known = {
      "aspectRatios", "axis", "backgroundLabelId", "background_class", "box_coding", "caffeSemantics", "class_agnostic",
      "clipBoxes", "codeType", "confSigmoid", "confidenceThreshold", "featureMapShapes", "ignoreBatch", "inputOrder",
      "iouThreshold", "iou_threshold", "isBatchAgnostic", "isNormalized", "keepTopK", "maxSize", "max_output_boxes",
      "minSize", "nmsThreshold", "numClasses", "numLayers", "scoreBits", "scoreThreshold", "score_activation",
      "score_threshold", "shareLocation", "topK", "variance", "varianceEncodedInTarget"};
  // clang-format on
  for (const auto& [name, value] : values) {
    if (std::ranges::find(known, name) != known.end()) continue;
    const std::optional<std::string> meant = resembling(name, known);
    if (!meant || values.contains(*meant)) continue;
    fail(ErrorCode::invalid_model, join("the plugin has no parameter ", quote(name)),
         join("did you mean ", quote(*meant), "?"));
  }
}

/// Typed access. A parameter with no fallback is required.
class Parameters {
 public:
  explicit Parameters(const PluginParameters& values) : values_(values) { refuse_slips(values); }

  Reals reals(std::string_view name, const std::optional<Reals>& fallback = {}) const {
    const auto found = values_.find(name);
    if (found != values_.end()) return found->second;
    if (fallback) return *fallback;
    fail(ErrorCode::invalid_model, join("the plugin's parameter ", quote(name), " is missing"), "add it to the node");
  }

  double real(std::string_view name, std::optional<double> fallback = {}) const {
    const Reals values = reals(name, fallback ? std::optional(Reals{*fallback}) : std::nullopt);
    if (values.size() == 1) return values[0];
    fail(ErrorCode::invalid_model, join("the parameter ", quote(name), " has ", values.size(), " values"), "give one");
  }

  Integers integers(std::string_view name, const std::optional<Reals>& fallback = {}) const {
    Integers values;
    for (const double value : reals(name, fallback)) values.push_back(whole(name, value));
    return values;
  }

  std::int64_t integer(std::string_view name, std::optional<double> fallback = {}) const {
    return whole(name, real(name, fallback));
  }
  bool flag(std::string_view name, bool fallback) const { return real(name, fallback ? 1 : 0) != 0; }

 private:
  static std::int64_t whole(std::string_view name, double value) {
    if (std::abs(value) <= std::numeric_limits<std::int32_t>::max() && value == std::floor(value)) {
      return static_cast<std::int64_t>(value);
    }
    fail(ErrorCode::invalid_model, join("the parameter ", quote(name), " is ", value), "give a 32-bit whole number");
  }

  const PluginParameters& values_;
};

void expect_inputs(const ValueIds& inputs, std::size_t least, std::size_t most, std::string_view which) {
  if (inputs.size() >= least && inputs.size() <= most) return;
  fail(ErrorCode::invalid_model, join("the plugin has ", inputs.size(), " inputs"), join("connect ", which));
}

ValueIds flatten_concat(Builder& b, const ValueIds& inputs, const PluginParameters& values) {
  const Parameters parameters(values);
  expect_inputs(inputs, 1, inputs.size(), "at least one");
  if (parameters.integer("axis", 1) != 1) {
    fail(ErrorCode::unsupported, join("the axis is ", parameters.integer("axis")), "use axis 1, as every SSD does");
  }
  ValueIds parts;
  for (const ValueId input : inputs) {
    parts.push_back(b.add(MergeAxes{}, {parameters.flag("ignoreBatch", false) ? b.slice(input, 0, 0, 1) : input}));
  }
  return {b.unsqueeze(b.concat(parts, 1), {2, 3})};
}

/// Widths and heights of the anchors of layer `layer`.
Reals anchor_sizes(const Parameters& parameters, std::int64_t layer, std::int64_t layers) {
  const Reals ratios = parameters.reals("aspectRatios");
  if (ratios.size() < 3 || std::ranges::any_of(ratios, [](double ratio) { return !(ratio > 0); })) {
    fail(ErrorCode::invalid_model, "`aspectRatios` must hold at least three numbers above 0",
         "SSDs use 1, 2, 0.5, 3, 0.33");
  }
  const auto scale = [&](std::int64_t k) {
    const double share = static_cast<double>(k) / static_cast<double>(std::max<std::int64_t>(layers - 1, 1));
    return k == layers ? 1 : std::lerp(parameters.real("minSize", 0.2), parameters.real("maxSize", 0.95), share);
  };
  Reals sizes;
  const auto add = [&](double side, double ratio) {
    sizes.insert(sizes.end(), {side * std::sqrt(ratio), side / std::sqrt(ratio)});
  };
  constexpr double smallest_scale = 0.1;
  for (std::size_t i = 0; i < (layer == 0 ? 3 : ratios.size()); ++i) {
    add(layer == 0 && i == 0 ? smallest_scale : scale(layer), ratios[i]);
  }
  if (layer > 0) add(std::sqrt(scale(layer) * scale(layer + 1)), 1);
  return sizes;
}

/// `stride` is the number of entries that `featureMapShapes` has for each layer.
template <std::size_t stride>
ValueIds grid_anchor(Builder& b, const ValueIds& /*inputs*/, const PluginParameters& values) {
  const Parameters parameters(values);
  const Integers sides = parameters.integers("featureMapShapes");
  const std::int64_t layers = parameters.integer("numLayers", 6);
  constexpr std::int64_t most_layers = 64;
  if (layers < 1 || layers > most_layers || sides.size() != static_cast<std::size_t>(layers) * stride) {
    fail(ErrorCode::invalid_model, join("`numLayers` is ", layers, " and `featureMapShapes` is ", sides),
         stride == 1 ? "give one side for each layer" : "give a height and a width for each layer");
  }
  ValueIds outputs;
  for (std::size_t at = 0; at < sides.size(); at += stride) {
    const AnchorGrid grid{.sizes = anchor_sizes(parameters, std::ssize(outputs), layers)};
    const ValueId anchors = b.add(grid, {b.integers({sides[at], sides[at + stride - 1]}), b.integers({1, 1})});
    outputs.push_back(b.unsqueeze(priors_with_variances(b, anchors, parameters.reals("variance")), {3}));
  }
  return outputs;
}

/// What NMS_TRT and BatchedNMS_TRT share.
MulticlassNms per_class_nms(const Parameters& parameters) {
  return {.rows = parameters.integer("keepTopK"),
          .candidates_per_class = parameters.integer("topK"),
          .background_class = parameters.integer("backgroundLabelId", 0),
          .padding_class = -1,
          .pixels = parameters.flag("isNormalized", true) ? MulticlassNms::Pixels::nowhere
                                                          : MulticlassNms::Pixels::areas_and_overlap,
          .clip = MulticlassNms::Clip::output};
}

ValueIds ssd_nms(Builder& b, const ValueIds& inputs, const PluginParameters& values) {
  const Parameters parameters(values);
  expect_inputs(inputs, 3, 3, "the locations, the confidences and the priors");
  const Integers order = parameters.integers("inputOrder", Reals{0, 2, 1});
  if (!std::ranges::is_permutation(order, Integers{0, 1, 2})) {
    fail(ErrorCode::invalid_model, join("`inputOrder` is ", order),
         "give the positions, from 0 to 2, of the locations, the confidences and the priors");
  }
  const std::int64_t code = parameters.integer("codeType", 3);
  if (code < 0 || code > 3) fail(ErrorCode::invalid_model, join("`codeType` is ", code), "use 0 to 3");
  SsdHead head{.locations = inputs[static_cast<std::size_t>(order[0])],
               .confidences = inputs[static_cast<std::size_t>(order[1])],
               .priors = inputs[static_cast<std::size_t>(order[2])],
               .classes = parameters.integer("numClasses"),
               .share_location = parameters.flag("shareLocation", true),
               .apply_sigmoid = parameters.flag("confSigmoid", false),
               .code = static_cast<BoxCode>(code),
               .nms = per_class_nms(parameters)};
  head.use_variances = head.code == BoxCode::tf_centre || !parameters.flag("varianceEncodedInTarget", false);
  head.nms.score_threshold = parameters.real("confidenceThreshold");
  head.nms.iou_threshold = parameters.real("nmsThreshold");
  const ValueIds found = lower_ssd_head(b, head);
  return {found[0], b.unsqueeze(found[1], {1, 2, 3})};
}

ValueIds suppress(Builder& b, const MulticlassNms& nms, ValueId boxes, ValueId scores) {
  ValueIds found = b.add_all(nms, {boxes, b.rank(scores) == 4 ? b.squeeze(scores, {3}) : scores});
  b.graph().set_keep_fp32(b.graph()[found[0]].producer, true);
  return found;
}

ValueId with_class_axis(Builder& b, ValueId boxes) { return b.rank(boxes) == 3 ? b.unsqueeze(boxes, {2}) : boxes; }

template <bool is_dynamic>
ValueIds batched_nms(Builder& b, const ValueIds& inputs, const PluginParameters& values) {
  const Parameters parameters(values);
  expect_inputs(inputs, 2, 2, "the boxes and the scores");
  MulticlassNms nms = per_class_nms(parameters);
  nms.score_threshold = parameters.real("scoreThreshold");
  nms.iou_threshold = parameters.real("iouThreshold");
  if (!parameters.flag("clipBoxes", true)) nms.clip = MulticlassNms::Clip::never;
  if (nms.pixels != MulticlassNms::Pixels::nowhere && !parameters.flag("caffeSemantics", true)) {
    nms.pixels = MulticlassNms::Pixels::areas;
  }
  const ValueIds found = suppress(b, nms, with_class_axis(b, inputs[0]), inputs[1]);
  return {is_dynamic ? b.unsqueeze(found[3], {1}) : found[3], found[0], found[1], b.cast(found[2], b.dtype(found[1]))};
}

/// From (x, y, width, height) about the centre.
ValueId to_corners(Builder& b, ValueId boxes) {
  const ValueId centre = b.slice(boxes, 3, 0, 2);
  const ValueId half = b.binary(Function::mul, b.slice(boxes, 3, 2, 4), 0.5);
  return b.concat({b.binary(Function::sub, centre, half), b.binary(Function::add, centre, half)}, 3);
}

ValueIds efficient_nms(Builder& b, const ValueIds& inputs, const PluginParameters& values) {
  const Parameters parameters(values);
  expect_inputs(inputs, 2, 3, "the boxes, the scores and optionally the anchors");
  const bool is_centred = parameters.flag("box_coding", false);
  const auto corners = [&](ValueId x) { return is_centred ? to_corners(b, x) : x; };
  ValueId boxes = with_class_axis(b, inputs[0]);
  if (inputs.size() == 3) {
    const BoxCode code = is_centred ? BoxCode::centre_size : BoxCode::corner;
    boxes = b.cast(decode_boxes(b, boxes, corners(with_class_axis(b, inputs[2])), ValueId::none, code), b.dtype(boxes));
  } else {
    boxes = corners(boxes);
  }
  const ValueId scores = parameters.flag("score_activation", false) ? b.unary(Function::sigmoid, inputs[1]) : inputs[1];
  constexpr std::int64_t considered = 4096;
  const MulticlassNms nms{.rows = parameters.integer("max_output_boxes"),
                          .candidates = considered,
                          .score_threshold = parameters.real("score_threshold"),
                          .iou_threshold = parameters.real("iou_threshold"),
                          .inclusive = true,
                          .background_class = parameters.integer("background_class", -1),
                          .class_agnostic = parameters.flag("class_agnostic", false)};
  const ValueIds found = suppress(b, nms, boxes, scores);
  return {b.unsqueeze(found[3], {1}), found[0], found[1], found[2]};
}

constexpr auto plugins = std::to_array<Plugin>({
    {"BatchedNMSDynamic_TRT", batched_nms<true>},
    {"BatchedNMS_TRT", batched_nms<false>},
    {"EfficientNMS_TRT", efficient_nms},
    {"FlattenConcat_TRT", flatten_concat},
    {"GridAnchorRect_TRT", grid_anchor<2>},
    {"GridAnchor_TRT", grid_anchor<1>},
    {"NMS_TRT", ssd_nms},
});

}  // namespace

std::span<const Plugin> tensorrt_plugins() { return plugins; }

const Plugin* find_tensorrt_plugin(std::string_view name) {
  const auto* const found = std::ranges::find(plugins, name, &Plugin::name);
  return found != plugins.end() ? found : nullptr;
}

}  // namespace ferrule
