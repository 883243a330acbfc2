#include "import/caffe/prototxt.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ferrule::caffe {
namespace {

struct V1Type {
  std::string_view enumerator;
  std::string_view name;
};

/// In the order of their numbers.
// clang-format off
constexpr auto v1_types = std::to_array<V1Type>({
    {"NONE", "None"}, {"ACCURACY", "Accuracy"}, {"BNLL", "BNLL"}, {"CONCAT", "Concat"}, {"CONVOLUTION", "Convolution"},
    {"DATA", "Data"}, {"DROPOUT", "Dropout"}, {"EUCLIDEAN_LOSS", "EuclideanLoss"}, {"FLATTEN", "Flatten"},
    {"HDF5_DATA", "HDF5Data"}, {"HDF5_OUTPUT", "HDF5Output"}, {"IM2COL", "Im2col"}, {"IMAGE_DATA", "ImageData"},
    {"INFOGAIN_LOSS", "InfogainLoss"}, {"INNER_PRODUCT", "InnerProduct"}, {"LRN", "LRN"},
    {"MULTINOMIAL_LOGISTIC_LOSS", "MultinomialLogisticLoss"}, {"POOLING", "Pooling"}, {"RELU", "ReLU"},
    {"SIGMOID", "Sigmoid"}, {"SOFTMAX", "Softmax"}, {"SOFTMAX_LOSS", "SoftmaxWithLoss"}, {"SPLIT", "Split"},
    {"TANH", "TanH"}, {"WINDOW_DATA", "WindowData"}, {"ELTWISE", "Eltwise"}, {"POWER", "Power"},
    {"SIGMOID_CROSS_ENTROPY_LOSS", "SigmoidCrossEntropyLoss"}, {"HINGE_LOSS", "HingeLoss"},
    {"MEMORY_DATA", "MemoryData"}, {"ARGMAX", "ArgMax"}, {"THRESHOLD", "Threshold"}, {"DUMMY_DATA", "DummyData"},
    {"SLICE", "Slice"}, {"MVN", "MVN"}, {"ABSVAL", "AbsVal"}, {"SILENCE", "Silence"},
    {"CONTRASTIVE_LOSS", "ContrastiveLoss"}, {"EXP", "Exp"}, {"DECONVOLUTION", "Deconvolution"}});
// clang-format on

std::string type_of(const TextField& layer) {
  if (layer.name == "layers" && layer.has("layer")) {
    layer.refuse("the layer is in Caffe's V0 syntax of 2013", "convert the file with Caffe's upgrade_net_proto_text");
  }
  const std::string& type = layer.required("type").as_text();
  for (std::size_t number = 0; number < v1_types.size(); ++number) {
    if (type == v1_types[number].enumerator || type == std::to_string(number))
      return std::string(v1_types[number].name);
  }
  return type;
}

/// Extents of 0 and less are how converters say that the caller chooses.
Shape shape_from(Integers extents) {
  std::ranges::replace_if(extents, [](std::int64_t extent) { return extent < 1; }, unknown_extent);
  const Shape shape(extents);
  shape.count();
  return shape;
}

std::vector<DeclaredInput> pair_up(const TextField& owner, const std::vector<std::string>& names,
                                   const std::vector<Shape>& shapes) {
  if (shapes.size() > 1 && shapes.size() != names.size()) {
    owner.refuse(join("there are ", shapes.size(), " shapes for the inputs ", quote_all(names)),
                 "give one shape for each input");
  }
  std::vector<DeclaredInput> inputs;
  inputs.reserve(names.size());
  for (const std::string& name : names) {
    inputs.push_back({name, shapes.empty() ? Shape::unranked() : shapes[inputs.size() % shapes.size()]});
  }
  return inputs;
}

std::vector<Shape> shapes_of(const TextField& owner, std::string_view field) {
  std::vector<Shape> shapes;
  for (const TextField* shape : owner.all(field)) shapes.push_back(shape_from(shape->integers("dim")));
  return shapes;
}

struct State {
  std::int64_t level = 0;
  std::vector<std::string> stages;
};

bool matches(const TextField& rule, const State& state) {
  const auto is_active = [&](const std::string& stage) { return std::ranges::binary_search(state.stages, stage); };
  return rule.choice("phase", {"TRAIN", "TEST"}, 1) == 1 && rule.integer("min_level", state.level) <= state.level &&
         rule.integer("max_level", state.level) >= state.level && std::ranges::all_of(rule.texts("stage"), is_active) &&
         std::ranges::none_of(rule.texts("not_stage"), is_active);
}

bool is_active(const TextField& layer, const State& state) {
  const auto holds = [&](const TextField* rule) { return matches(*rule, state); };
  return layer.has("include") ? std::ranges::any_of(layer.all("include"), holds)
                              : std::ranges::none_of(layer.all("exclude"), holds);
}

}  // namespace

std::vector<DeclaredInput> network_inputs(const TextField& net) {
  const std::vector<std::string> names = net.texts("input");
  if (names.empty()) return {};
  const TextField& first = *net.all("input").front();
  std::vector<Shape> shapes = shapes_of(net, "input_shape");
  const Integers extents = net.integers("input_dim");
  if (shapes.empty() && !extents.empty()) {
    if (extents.size() != 4 * names.size()) {
      first.refuse(join("there are ", extents.size(), " `input_dim` values for the inputs ", quote_all(names)),
                   "give four for each input: batch, channels, height and width");
    }
    for (auto at = extents.begin(); at != extents.end(); at += 4) shapes.push_back(shape_from({at, at + 4}));
  }
  return pair_up(first, names, shapes);
}

std::vector<DeclaredInput> layer_inputs(const LayerText& layer) {
  if (layer.type == "Input") {
    return pair_up(*layer.text, layer.tops, shapes_of(layer.text->message("input_param"), "shape"));
  }
  if (layer.type != "MemoryData" || layer.tops.empty()) return {};
  const TextField& param = layer.text->message("memory_data_param");
  return {{layer.tops[0], shape_from({param.integer("batch_size"), param.integer("channels"), param.integer("height"),
                                      param.integer("width")})}};
}

std::vector<LayerText> active_layers(const TextField& net) {
  State state{.level = net.message("state").integer("level"), .stages = net.message("state").texts("stage")};
  state.stages.emplace_back("deploy");
  std::ranges::sort(state.stages);
  std::vector<LayerText> layers;
  for (const TextField& field : net.fields) {
    if ((field.name != "layer" && field.name != "layers") || !is_active(field, state)) continue;
    layers.push_back({&field, field.text("name"), type_of(field), field.texts("bottom"), field.texts("top")});
  }
  return layers;
}

bool serves_training(const LayerText& layer) {
  if (layer.type == "Python") {
    const std::string name = layer.text->message("python_param").text("layer");
    return name == "ClusterGroundtruth" || name == "ScoreDetections" || name == "mAP";
  }
  return layer.type.ends_with("Loss") || layer.type == "Accuracy" || layer.type == "DetectionEvaluate" ||
         layer.type == "HDF5Output";
}

bool reads_data(const LayerText& layer) {
  return layer.type.ends_with("Data") && layer.bottoms.empty() && layer.type != "DummyData";
}

}  // namespace ferrule::caffe
