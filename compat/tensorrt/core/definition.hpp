// A network as TensorRT's interface describes it: layers whose settings change after they are added. They become
// Ferrule operators only when a shape is asked for or an engine is built.
#pragma once

#include <deque>

#include "core/build_settings.hpp"
#include "core/plugin_layer.hpp"
#include "core/settings.hpp"

namespace ferrule::tensorrt {

struct DefinedTensor {
  std::string name;
  /// The layer that writes it; -1 for an input.
  int layer = -1;
  bool is_input = false;
  /// An input's. Of an output, only `is_shape` and `is_on_host` count.
  Binding binding;
  /// The type that an output is converted to.
  std::optional<DType> wanted_type;
  std::optional<ValueRange> range;
  /// In a parsed model, the tensor as the file has it.
  Value parsed;
  /// Whether a parsed [N, C] is shown as [N, C, 1, 1], as Caffe's inner products are.
  bool has_unit_image = false;
  /// Whether it follows from constants alone, and so has an implicit batch of 1.
  bool is_constant = false;
};

struct DefinedLayer {
  /// Such as `convolution`. A parsed model's layers are of the kind `parsed`.
  std::string kind;
  std::string name;
  /// An optional one that is not set is -1.
  std::vector<int> inputs;
  std::vector<int> outputs;
  Settings settings;
  /// The loop or conditional at whose boundary it stands, or -1.
  int group = -1;
  LayerInfo parsed;
  /// A plugin's layer has one of these two.
  std::optional<StockLayer> stock;
  std::shared_ptr<PluginLayer> plugin;
  /// By output, as setOutputType asked.
  std::map<int, DType> output_types;
  std::optional<DType> precision;
};

/// A model's file, or its bytes. With both, the path only says where an ONNX model's external weights are.
struct ModelSource {
  std::string path;
  std::string_view bytes;
};

Network import_source(const ModelSource& source, const ImportOptions& options);

/// Whether an ONNX node of this type can be read.
bool is_known_operator(const std::string& type);

struct UffInput {
  std::string name;
  /// Without the batch.
  Shape shape;
  bool channels_last = false;
};

/// A parser's factory: the plugin that takes a layer's place, or null.
using PluginFactory = std::function<std::shared_ptr<Plugin>(const std::string& layer, const LayerAttributes& fields,
                                                            const std::function<std::vector<Tensor>()>& weights)>;

/// Tensors and layers go by their positions. Any error but that of a question dooms the network: it is thrown, and
/// thrown again by `build`, because programs ignore results.
class Definition {
 public:
  enum class Batch : std::uint8_t {
    implicit,
    implicit_unless_onnx,  ///< no flags, in an era whose ONNX parser needs the flag: only later programs omit it
    explicit_,
  };
  struct Traits {
    Batch batch = Batch::implicit;
    /// Shows int64 inputs and outputs as int32, as TensorRT did before release 10.
    bool narrows_int64 = false;
    /// Otherwise narrow floats are widened, and the builder's flags decide the precision.
    bool is_strongly_typed = false;
  };
  /// `flags` are NetworkDefinitionCreationFlags.
  static Traits traits_for(int era, const Names& flags);

  Definition(Traits traits, Log log);

  bool is_implicit() const { return traits_.batch != Batch::explicit_; }
  const Log& log() const { return log_; }
  /// Runs `change`; an error in it dooms the network.
  void dooming(const std::function<void()>& change);

  /// Without weights, they are random.
  void parse_caffe(const ModelSource& deploy, const ModelSource& weights, const PluginFactory& factory = {});
  void parse_uff(const ModelSource& source, const std::vector<UffInput>& inputs,
                 const std::vector<std::string>& outputs, const PluginFactory& factory = {});
  void parse_onnx(const ModelSource& source);
  /// A tensor of the parsed model. A failure dooms nothing until the missing tensor is used.
  int find(const std::string& name);

  int add_input(const std::string& name, DType dtype, const Shape& shape);
  /// A loop or a conditional.
  int add_group() { return groups_++; }
  /// A missing input is -1.
  int add_layer(const std::string& kind, const std::vector<int>& inputs, int group = -1);
  /// `kind` is `plugin`, `plugin_v2` or `plugin_v3`.
  int add_plugin(const std::string& kind, std::vector<int> inputs, const std::vector<int>& shape_inputs,
                 std::shared_ptr<Plugin> plugin);
  int add_stock_plugin(const StockLayer& stock, const std::vector<int>& inputs);
  void set(int layer, const std::string& key, Setting value);
  /// What was set, or else the default.
  Reals numbers(int layer, std::string_view key);
  void set_precision(int layer, std::optional<DType> dtype);
  void set_output_type(int layer, int output, std::optional<DType> dtype);
  void set_input(int layer, int position, int tensor);
  void clear_input(int layer, int position);
  /// False unless a layer has taken weights from there.
  bool name_weights(const void* source, const std::string& name);
  void mark_output(int tensor);
  void mark_shape_output(int tensor);
  void unmark_output(int tensor);
  /// An input that nothing reads is then no binding.
  void remove_tensor(int tensor);
  void set_shape(int input, const Shape& shape);
  void set_type(int tensor, DType dtype);
  /// False, and no change, unless the range is in order and finite.
  bool set_range(int tensor, std::optional<ValueRange> range);
  /// Bit 0 is the linear format, which is the only one.
  void allow_formats(int tensor, std::uint32_t formats);

  DefinedTensor& tensor(int index);
  DefinedLayer& layer(int index);
  int layer_count() const { return static_cast<int>(layers_.size()); }
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  /// The outputs that the parsed model declares.
  const std::vector<int>& model_outputs() const { return model_outputs_; }
  /// One of a list of inputs or outputs. `role` is for the error.
  int element(const std::vector<int>& list, int index, std::string_view role) const;
  /// The shape leaves out an implicit batch.
  TensorType type(int tensor);
  /// Whether its values decide a shape.
  bool is_shape_tensor(int tensor);

  /// Throws if a build would fail for what the network holds.
  void check(const BuildSettings& settings);
  std::shared_ptr<Plan> build(const BuildSettings& settings);

 private:
  /// The network itself, or a body that is being made, with the values that its tensors have so far.
  struct Scope {
    Network network;
    std::map<int, Value> values;
    /// Of the tensors that are shown with a unit image, the values without it.
    std::map<int, Value> plain_values;
    /// By loop. Outside its body, a loop's tensors have the values of its first trip.
    std::map<int, Value> trips;
  };
  using Plugins = std::map<std::string, std::shared_ptr<PluginLayer>>;

  void check_tensor(int index) const;
  int add_tensor(DefinedTensor tensor);
  int append_layer(DefinedLayer layer, int outputs);
  DType shown(DType dtype) const;
  DType shown_type(int tensor, DType dtype);
  void invalidate(int layer);
  Shapes inner_shapes(const Profile* profile, std::size_t which, std::int64_t batch);

  // parsers.cpp
  Network import_with(const ModelSource& source, ImportOptions options, const PluginFactory& factory, Plugins& plugins);
  void adopt(Network parsed, const Plugins& plugins = {}, bool has_unit_images = false);
  void adopt_layer(const LayerInfo& info, const std::map<Value, std::string>& names, bool has_unit_images);
  void adopt_plugin(DefinedLayer& adopted, const std::shared_ptr<PluginLayer>& plugin);
  int alias(const std::string& name, const Value& value);
  void mark_uff_outputs(const std::vector<std::string>& names);
  void restore_outputs();

  // scopes.cpp
  std::string unique_name(const std::string& name);
  Value make_input(DefinedTensor& input);
  std::vector<int> needs(int tensor);
  /// Visits each tensor that `root` needs, and then `root`, unless it is done.
  void walk(int root, const std::function<bool(int)>& is_done, const std::function<void(int)>& visit);
  void lower(Scope& scope, int layer);
  Value lowered(Scope& scope, int tensor);
  Value lowered(int tensor) { return lowered(root_, tensor); }

  // control.cpp
  std::vector<int> members(int group, std::string_view kind);
  std::vector<int> results_of(int group);
  /// Whether each tensor that `roots` need depends on the group's inputs.
  std::map<int, bool> insides(int group, const std::vector<int>& roots);
  const std::vector<int>& captures(int group);
  std::vector<Value> values_in(Scope& scope, const std::vector<int>& tensors);
  Scope enter(const Network& body, int group, std::span<const Value> captured);
  int trip_limit(int group, std::string_view kind);
  std::vector<Value> loop_body(int group, Network& body, const std::vector<Value>& inputs);
  void lower_loop(Scope& scope, int group);
  void lower_conditional(Scope& scope, int group);
  void check_outputs_are_outside_loops();

  // build.cpp
  void check_profiles(const std::vector<Profile>& profiles);
  void serialise_old_plugins(std::int64_t max_batch);
  Value with_assertions(Value value);
  Value converted_output(int tensor);
  bool suits(const Profile& profile, std::size_t which);
  std::vector<Binding> bind_outputs(const BuildSettings& settings);
  Interface interface_for(const BuildSettings& settings);
  Engine compile(BuildOptions options, const Shapes& widest);

  // precision.cpp
  std::optional<Precision> keep_declared_precisions();
  std::map<std::string, std::string> shown_names();
  ValueRanges known_ranges(const std::string& cache);
  void write_cache(const Calibrator& calibrator, const Engine& engine);
  bool gather_ranges(const BuildSettings& settings, const Interface& interface, BuildOptions& options);
  void choose_precision(const BuildSettings& settings, const Interface& interface, BuildOptions& options);

  Traits traits_;
  Log log_;
  Scope root_;
  std::deque<DefinedTensor> tensors_;
  std::deque<DefinedLayer> layers_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  int groups_ = 0;
  /// By group. One that is being worked out is nothing.
  std::map<int, std::optional<std::vector<int>>> captures_;
  std::optional<std::set<int>> shape_tensors_;
  std::map<const void*, std::string> weight_names_;
  std::map<Value, int> parsed_tensors_;
  std::map<std::string, int> found_;
  std::vector<int> model_outputs_;
  /// The parsed model's names, which building overwrites in the network.
  std::map<std::string, Value> model_names_;
  /// How often each name has been used in the network, which cannot take one back.
  std::map<std::string, int> inner_names_;
  /// The last layer that has values.
  int last_lowered_ = -1;
  /// Whether a loop or a conditional has. Its outputs depend on all its layers, whatever their order.
  bool has_lowered_group_ = false;
  bool has_reshaped_input_ = false;
  /// Whether some layer reads from a later one.
  bool is_out_of_order_ = false;
  std::optional<Error> first_error_;
  std::optional<Error> last_miss_;
};

}  // namespace ferrule::tensorrt
