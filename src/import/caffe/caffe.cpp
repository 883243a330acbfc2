#include "import/caffe/caffe.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "import/caffe/custom_layer.hpp"
#include "import/caffe/layer.hpp"
#include "import/caffe/prototxt.hpp"
#include "import/caffe/schema.hpp"
#include "import/expansion.hpp"
#include "import/recipes.hpp"

namespace ferrule::caffe {
namespace {

const std::map<std::string_view, const LayerType*>& type_table() {
  static const auto table = [] {
    std::map<std::string_view, const LayerType*> all;
    for (const LayerTypes family : {detection_layers(), elementwise_layers(), index_layers(), normalising_layers(),
                                    recurrent_layers(), shape_layers(), window_layers()}) {
      for (const LayerType& type : family) all.emplace(type.name, &type);
    }
    return all;
  }();
  return table;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool starts_a_solver(std::string_view field) {
  return is_one_of(field, {"net", "train_net", "test_net", "test_iter", "test_interval", "base_lr"});
}

void refuse_other_caffe_files(const Source& source, const ImportOptions& options) {
  const std::string first = first_text_field(source.bytes);
  if (starts_a_solver(first)) {
    fail(ErrorCode::wrong_format, "the file is a Caffe solver, which describes training",
         "name the network's deploy.prototxt");
  }
  if (!first.empty()) return;
  if (!is_caffemodel(source.bytes)) {
    fail(ErrorCode::wrong_format, "the file is a Caffe mean image, not a model",
         "name the deploy.prototxt as the model, and pass this file with --mean");
  }
  const std::string self = source.path.empty() ? "FILE.caffemodel" : source.path;
  if (!options.weights.empty() && !first_text_field(read_file(options.weights)).empty()) {
    fail(ErrorCode::wrong_format, "the prototxt and the caffemodel are swapped",
         join("the prototxt is the model: ", options.weights, " --weights ", self));
  }
  fail(ErrorCode::wrong_format, "the file is a caffemodel, which holds the weights but not the network to deploy",
       join("name its prototxt as the model: deploy.prototxt --weights ", self));
}

/// For the forecast of the tensors that layers expand to.
std::uint64_t kind_of(const LayerText& layer) {
  std::uint64_t kind = hash_combine(hash_text(layer.type, layer.bottoms.size()), layer.tops.size());
  for (const TextField& block : layer.text->fields) {
    if (!block.name.ends_with("_param")) continue;
    for (const TextField& field : block.fields) kind = hash_text(field.value, hash_text(field.name, kind));
  }
  return kind;
}

class Importer {
 public:
  Importer(const TextField& net, const ImportOptions& options)
      : net_(net), options_(options), fields_(net), layers_(active_layers(net)), weights_(options, model_) {}

  Model run() && {
    for (const LayerText& layer : layers_) forecast_.expect(kind_of(layer));
    add_network_inputs();
    for (const LayerText& layer : layers_) add_layer(layer);
    add_outputs();
    if (!dropped_.empty() && options_.log) {
      options_.log(Severity::note, join("dropped the layers that serve only for training: ", quote_all(dropped_)));
    }
    fields_.warn(options_.log);
    model_.layer_count = std::ssize(layers_);
    model_.format = net_.has("layers") ? "Caffe, V1 syntax" : "Caffe";
    if (weights_.file() != nullptr) model_.format += join(", weights written by ", weights_.file()->flavour);
    return std::move(model_);
  }

 private:
  void add_network_inputs() {
    const std::vector<DeclaredInput> declared = network_inputs(net_);
    input_count_ = declared.size();
    for (const LayerText& layer : layers_) input_count_ += layer_inputs(layer).size();
    for (const DeclaredInput& input : declared) add_input(input);
  }

  /// An InnerProduct's weights depend on the image's size, so random ones are made for the size that is given.
  void add_input(const DeclaredInput& input) {
    if (!input_names_.insert(input.name).second) {
      fail(ErrorCode::invalid_model, join("the input ", quote(input.name), " is declared twice"), "remove one of them");
    }
    Shape shape = input.shape;
    if (const Shape* given = given_shape(options_, input.name, input_count_ == 1)) {
      if (!shape.has_rank()) shape = *given;
      const bool invents_weights = options_.random_weights && weights_.file() == nullptr;
      for (int axis = 1; axis < shape.rank() && shape.rank() == given->rank(); ++axis) {
        if ((axis >= 2 && invents_weights) || !is_known(shape[axis])) shape[axis] = (*given)[axis];
      }
    }
    b_.name(input.name, model_.graph.add_input(input.name, {DType::f32, shape}));
  }

  void add_layer(const LayerText& layer) {
    std::vector<std::string>& blobs = model_.layers[layer.name];
    blobs.insert(blobs.end(), layer.tops.begin(), layer.tops.end());
    if (const std::vector<DeclaredInput> inputs = layer_inputs(layer); !inputs.empty()) {
      fields_.check_layer(*layer.text, layer.type == "Input" ? "input_param" : "memory_data_param");
      for (const DeclaredInput& input : inputs) add_input(input);
      return;
    }
    if (serves_training(layer)) {
      dropped_.push_back(layer.name);
      return;
    }
    for (const std::string& bottom : layer.bottoms) unread_.erase(bottom);
    if (layer.tops.empty()) {
      if (layer.type != "Silence") layer.text->refuse(join("layer ", quote(layer.name), " has no top"), "add one");
      return;
    }
    const ValueIds tops = lower(layer);
    for (std::size_t i = 0; i < layer.tops.size(); ++i) {
      b_.name(layer.tops[i], tops[i]);
      // The tops of a data layer are no results, even if only a loss reads them.
      if (!reads_data(layer)) unread_[layer.tops[i]] = written_++;
    }
  }

  ValueIds lower(const LayerText& layer) {
    const Origin origin{
        .names = {layer.name.empty() ? layer.tops[0] : layer.name}, .kind = layer.type, .line = layer.text->line};
    ValueIds bottoms;
    for (const std::string& bottom : layer.bottoms) {
      if (!model_.tensors.contains(bottom)) {
        return b_.lower(origin, bottoms, layer.tops.size(), [&]() -> ValueIds { refuse_bottom(bottom); });
      }
      bottoms.push_back(model_.tensors.at(bottom));
    }
    if (reads_data(layer)) {
      return b_.lower(origin, {}, layer.tops.size(), [&]() -> ValueIds {
        fail(ErrorCode::invalid_model, "the network reads a training set, so this is not a prototxt for deployment",
             "use the model's deploy.prototxt, or replace this layer with an Input layer");
      });
    }
    if (const std::optional<Custom> custom = replacement_for(options_, weights_, layer.name, *layer.text))
      return b_.lower(origin, bottoms, layer.tops.size(), [&] { return add_custom(b_, *custom, bottoms); });
    const auto found = type_table().find(layer.type);
    if (found == type_table().end()) {
      const std::optional<Custom> custom = Custom::find(layer.type);
      if (!custom) return b_.unknown(origin, bottoms, layer.tops.size());
      return b_.lower(origin, bottoms, layer.tops.size(),
                      [&] { return lower_custom(*custom, b_, weights_, *layer.text, bottoms); });
    }
    return b_.lower(origin, bottoms, layer.tops.size(), [&] { return lower_as(*found->second, layer, bottoms); });
  }

  ValueIds lower_as(const LayerType& type, const LayerText& text, const ValueIds& bottoms) {
    if (bottoms.size() < type.least_bottoms || bottoms.size() > type.most_bottoms) {
      const bool too_few = bottoms.size() < type.least_bottoms;
      fail(ErrorCode::invalid_model, join("the layer has ", bottoms.size(), " bottoms"),
           too_few ? join("give it at least ", type.least_bottoms) : join("give it at most ", type.most_bottoms));
    }
    fields_.check_layer(*text.text, type.param);
    const TextField absent{.line = text.text->line, .column = text.text->column, .name = std::string(type.param)};
    Layer layer{.b = b_,
                .source = weights_,
                .text = *text.text,
                .param = text.text->has(type.param) ? text.text->message(type.param) : absent,
                .bottoms = bottoms,
                .tops = text.tops.size(),
                .weights = {weights_, *text.text}};
    const std::size_t first_node = model_.graph.node_capacity();
    const std::size_t first_value = model_.graph.value_capacity();
    ValueIds tops = type.lower(layer);
    forecast_.record(kind_of(text), model_.graph.value_capacity() - first_value);
    layer.weights.check_all_taken();
    if (type.needs_fp32) keep_fp32_from(b_, first_node);
    return tops;
  }

  [[noreturn]] void refuse_bottom(const std::string& bottom) {
    std::string hint = "declare it as an input, or correct its name";
    // Looking for a slip reads every name, so a file full of them gets that help only for the first few.
    constexpr int most_searches = 16;
    if (const auto layer = model_.layers.find(bottom); layer != model_.layers.end() && !layer->second.empty()) {
      hint = join("that is a layer's name, and a bottom names a blob, such as its top ", quote(layer->second[0]));
    } else if (searches_++ < most_searches) {
      std::vector<std::string> names;
      for (const auto& [name, value] : model_.tensors) names.push_back(name);
      const std::vector<std::string> near = nearest_names(bottom, names);
      if (!near.empty()) hint = join("did you mean ", quote_all(near), "?");
    }
    fail(ErrorCode::unknown_name, join("the bottom ", quote(bottom), " is no input and no earlier layer's top"), hint);
  }

  void add_outputs() {
    std::map<std::int64_t, std::string> in_order;
    for (const auto& [name, position] : unread_) in_order[position] = name;
    for (const auto& [position, name] : in_order) model_.graph.add_output(name, model_.tensors.at(name));
    if (in_order.empty()) {
      fail(ErrorCode::invalid_model, "the prototxt has no layer that gives a result in phase TEST",
           "name the network's deploy.prototxt, and check that the file is whole");
    }
  }

  const TextField& net_;
  const ImportOptions& options_;
  FieldChecker fields_;
  std::vector<LayerText> layers_;
  Model model_;
  Builder b_{model_};
  WeightSource weights_;
  std::size_t input_count_ = 0;
  std::set<std::string> input_names_;
  /// The blobs that no layer has read since they were written, and when that was.
  std::map<std::string, std::int64_t> unread_;
  std::int64_t written_ = 0;
  std::vector<std::string> dropped_;
  int searches_ = 0;
  ExpansionForecast forecast_;
};

}  // namespace

bool recognise(std::string_view bytes) {
  const std::string first = first_text_field(bytes);
  if (first.empty()) return is_caffemodel(bytes) || is_mean_file(bytes);
  if (is_one_of(first, {"node", "version", "versions", "library"})) return false;
  return is_one_of(first,
                   {"name", "input", "input_dim", "input_shape", "layer", "layers", "state", "force_backward"}) ||
         first.starts_with("default_") || starts_a_solver(first) || bytes.find("bottom:") != std::string_view::npos;
}

Model import_model(const Source& source, const ImportOptions& options) {
  refuse_other_caffe_files(source, options);
  const TextField net = parse_text_proto(source.bytes, {"layer", "layers"});
  return Importer(net, options).run();
}

std::vector<std::string> layer_types() {
  std::vector<std::string> names = {"Input", "MemoryData"};
  for (const auto& [name, type] : type_table()) names.emplace_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace ferrule::caffe
