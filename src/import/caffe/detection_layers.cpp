// SSD-Caffe's layers, and DetectNet's clustering.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "import/caffe/layer.hpp"
#include "import/detection/boxes.hpp"

namespace ferrule::caffe {
namespace {

/// Those other than 1.
Reals aspect_ratios(const TextField& param) {
  constexpr std::size_t most_ratios = 256;
  Reals ratios = {1};
  for (const double ratio : param.reals("aspect_ratio")) {
    if (!(ratio > 0) || ratios.size() > most_ratios) param.refuse("the aspect ratios must be few and above 0");
    if (std::ranges::any_of(ratios, [&](double other) { return std::abs(ratio - other) < 1e-6; })) continue;
    ratios.push_back(ratio);
    if (param.boolean("flip", true)) ratios.push_back(1 / ratio);
  }
  return {ratios.begin() + 1, ratios.end()};
}

Reals prior_sizes(const TextField& param) {
  const Reals smallest = param.reals("min_size");
  const Reals largest = param.reals("max_size");
  if (smallest.empty() || (!largest.empty() && largest.size() != smallest.size())) {
    param.refuse(join("there are ", smallest.size(), " `min_size` and ", largest.size(), " `max_size` values"),
                 "give at least one `min_size`, and a `max_size` for each or for none");
  }
  const Reals ratios = aspect_ratios(param);
  Reals sizes;
  const auto add = [&](double side, double ratio) {
    sizes.insert(sizes.end(), {side * std::sqrt(ratio), side / std::sqrt(ratio)});
  };
  for (std::size_t i = 0; i < smallest.size(); ++i) {
    // SSD-Caffe holds both sizes in integers, and networks were trained against those priors.
    const double side = std::trunc(smallest[i]);
    add(side, 1);
    if (!largest.empty()) add(std::sqrt(side * std::trunc(largest[i])), 1);
    for (const double ratio : ratios) add(side, ratio);
  }
  return sizes;
}

ValueIds prior_box(Layer& layer) {
  Builder& b = layer.b;
  const TextField& param = layer.param;
  const AnchorGrid grid{.sizes = prior_sizes(param),
                        .step_y = param.real("step_h", param.real("step")),
                        .step_x = param.real("step_w", param.real("step")),
                        .offset = param.real("offset", 0.5),
                        .clip = param.boolean("clip")};
  const Integers stated = {param.integer("img_h", param.integer("img_size")),
                           param.integer("img_w", param.integer("img_size"))};
  const ValueId image = stated[0] != 0 && stated[1] != 0 ? b.integers(stated) : b.shape_of(layer.bottoms[1], 2);
  const ValueId anchors = b.add(grid, {b.shape_of(layer.x(), 2), image});
  return {priors_with_variances(b, anchors, param.has("variance") ? param.reals("variance") : Reals{0.1})};
}

ValueIds detection_output(Layer& layer) {
  const TextField& param = layer.param;
  const TextField& nms = param.message("nms_param");
  const auto limit = [](std::int64_t stated) { return std::max(stated, MulticlassNms::no_limit); };
  if (!param.boolean("normalized_bbox", true)) {
    fail(ErrorCode::unsupported, "`normalized_bbox` is false", "use priors that are fractions of the image");
  }
  const SsdHead head{
      .locations = layer.bottoms[0],
      .confidences = layer.bottoms[1],
      .priors = layer.bottoms[2],
      .classes = layer.positive("num_classes"),
      .share_location = param.boolean("share_location", true),
      .use_variances = !param.boolean("variance_encoded_in_target"),
      .code = static_cast<BoxCode>(param.choice("code_type", {"", "CORNER", "CENTER_SIZE", "CORNER_SIZE"}, 1) - 1),
      .nms = {.rows = limit(param.integer("keep_top_k", -1)),
              .candidates_per_class = limit(nms.integer("top_k", -1)),
              .score_threshold = param.real("confidence_threshold", std::numeric_limits<float>::lowest()),
              .iou_threshold = nms.real("nms_threshold", 0.3),
              .eta = nms.real("eta", 1),
              .background_class = limit(param.integer("background_label_id")),
              .padding_class = -1,
              .order_corners = false,
              .clip = param.boolean("clip") ? MulticlassNms::Clip::before : MulticlassNms::Clip::never}};
  // TensorRT's copy of the layer has the count as a second top.
  const ValueIds found = lower_ssd_head(layer.b, head);
  return {found[0], layer.b.unsqueeze(found[1], {1, 2, 3})};
}

Reals cluster_settings(const TextField& param) {
  const TextField& field = param.required("param_str");
  Reals numbers;
  for (std::string_view rest = field.as_text(); rest.find_first_not_of(", \t") != std::string_view::npos;) {
    rest.remove_prefix(rest.find_first_not_of(", \t"));
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), numbers.emplace_back());
    constexpr double largest = 1e6;
    if (error != std::errc() || !(numbers.back() >= 0 && numbers.back() <= largest)) {
      numbers.clear();
      break;
    }
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
  }
  if (numbers.size() < 7 || numbers.size() > 8 || numbers[2] < 1 || std::min(numbers[0], numbers[1]) < numbers[2]) {
    field.refuse(join("`param_str` is ", quote(field.value)),
                 "write: image width, image height, stride, coverage threshold, group threshold, eps, least height, "
                 "classes");
  }
  return numbers;
}

ValueIds python(Layer& layer) {
  if (layer.param.text("layer") != "ClusterDetections" || layer.bottoms.size() != 2) {
    std::string outputs;
    for (const std::string& bottom : layer.text.texts("bottom")) outputs += join(" --output ", quote(bottom));
    fail(ErrorCode::unsupported,
         join("the outputs need the Python layer ", quote(layer.param.text("layer")), " of module ",
              quote(layer.param.text("module")), ", which only Caffe can run"),
         outputs.empty() ? "replace it with an Input layer"
                         : join("stop before it with", outputs, ", and do its work in your own program"));
  }
  const Reals settings = cluster_settings(layer.param);
  const auto whole = [&](std::size_t index) { return static_cast<std::int64_t>(settings[index]); };
  const std::int64_t columns = whole(0) / whole(2);
  const std::int64_t rows = whole(1) / whole(2);
  // DIGITS cuts the rows to both sides of the stated grid, and leaves the columns alone. A grid that cuts nothing
  // from the declared map only repeats its size.
  const Shape& map = layer.b.graph().shape(layer.bottoms[0]);
  const bool cuts = map.rank() != 4 || !is_known(map[2]) || map[2] > std::min(rows, columns);
  const ClusterBoxes cluster{.classes = static_cast<std::int64_t>(layer.tops),
                             .cell_width = whole(0) / columns,
                             .cell_height = whole(1) / rows,
                             .grid_rows = cuts ? std::min(rows, columns) : -1,
                             .coverage_threshold = settings[3],
                             .group_threshold = whole(4),
                             .epsilon = settings[5],
                             .least_height = whole(6)};
  return layer.b.add_all(cluster, layer.bottoms);
}

constexpr auto types = std::to_array<LayerType>({
    {"DetectionOutput", "detection_output_param", detection_output, 3, 4},
    {"PriorBox", "prior_box_param", prior_box, 2, 2},
    {"Python", "python_param", python, 0, LayerType::any, true},
});

}  // namespace

LayerTypes detection_layers() { return types; }

}  // namespace ferrule::caffe
