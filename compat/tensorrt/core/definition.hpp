// A network as TensorRT's interface describes it: layers whose settings change after they are added. They become
// Ferrule operators only when a shape is asked for or an engine is built.
#pragma once

#include <deque>

#include "core/plan.hpp"

namespace ferrule::tensorrt {

/// A number or an enumerator is a list of one. An empty tensor means no weights.
using Setting = std::variant<std::vector<double>, Tensor>;
/// By the names of the properties in TensorRT's Python interface, such as `num_groups`.
using Settings = std::map<std::string, Setting, std::less<>>;

struct DefinedTensor {
  std::string name;
  /// The layer that writes it; -1 for an input.
  int layer = -1;
  bool is_input = false;
  /// An input's binding.
  Binding binding;
  /// The type that an output is converted to.
  std::optional<DType> wanted_type;
  Value value;
};

struct DefinedLayer {
  /// Such as `convolution`. A parsed model is one layer, of the kind `model`.
  std::string kind;
  std::string name;
  std::vector<int> inputs;
  std::vector<int> outputs;
  Settings settings;
  /// For the kind `plugin`: the operator and its attributes.
  std::string operation;
  LayerAttributes attributes;
  /// By output, as setOutputType asked.
  std::map<int, DType> output_types;
  bool keeps_fp32 = false;
  /// Whether its outputs' values are up to date.
  bool is_lowered = false;
};

struct BuildSettings {
  std::string device = default_device();
  bool fp16 = false;
  bool int8 = false;
  bool tf32 = false;
  bool wants_dla = false;
  bool gpu_fallback = false;
  std::int64_t max_batch = 1;
  /// TensorRT's level, from 0 to 5.
  int optimisation_level = 3;
  std::vector<Profile> profiles;
  std::vector<std::string> keep_fp32;
  ProgressCallback progress;
};

/// A model's file, or its bytes. With both, the path only says where an ONNX model's external weights are.
struct ModelSource {
  std::string path;
  std::string_view bytes;
};

struct UffInput {
  std::string name;
  /// Without the batch.
  Shape shape;
  bool channels_last = false;
};

/// Tensors and layers go by their positions. Any error but that of a question dooms the network: it is thrown, and
/// thrown again by `build`, because programs ignore results.
class Definition {
 public:
  enum class Batch : std::uint8_t {
    implicit,
    implicit_unless_onnx,  ///< no flags, in an era whose ONNX parser needs the flag: only later programs omit it
    explicit_,
  };
  /// `narrows_int64` shows int64 inputs and outputs as int32, as TensorRT did before release 10.
  Definition(Batch batch, bool narrows_int64, Log log);

  bool is_implicit() const { return batch_ != Batch::explicit_; }
  const Log& log() const { return log_; }
  /// Runs `change`; an error in it dooms the network.
  void dooming(const std::function<void()>& change);

  /// Without weights, they are random.
  void parse_caffe(const ModelSource& deploy, const ModelSource& weights);
  void parse_uff(const ModelSource& source, const std::vector<UffInput>& inputs,
                 const std::vector<std::string>& outputs);
  void parse_onnx(const ModelSource& source);
  /// A tensor of the parsed model. A failure dooms nothing until the missing tensor is used.
  int find(const std::string& name);

  int add_input(const std::string& name, DType dtype, const Shape& shape);
  /// A missing input is -1.
  int add_layer(const std::string& kind, const std::vector<int>& inputs);
  int add_plugin(const std::string& operation, const std::vector<int>& inputs, LayerAttributes attributes, int outputs);
  void set(int layer, const std::string& key, Setting value);
  /// What was set, or else the default.
  std::vector<double> numbers(int layer, std::string_view key);
  void set_output_type(int layer, int output, DType dtype);
  void set_input(int layer, int position, int tensor);
  void mark_output(int tensor);
  void unmark_output(int tensor);
  void set_shape(int input, const Shape& shape);
  void set_type(int tensor, DType dtype);
  /// Bit 0 is the linear format, which is the only one.
  void allow_formats(int tensor, std::uint32_t formats);

  DefinedTensor& tensor(int index);
  DefinedLayer& layer(int index);
  int layer_count() const { return static_cast<int>(layers_.size()); }
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  /// One of a list of inputs or outputs. `role` is for the error.
  int element(const std::vector<int>& list, int index, std::string_view role) const;
  /// The shape leaves out an implicit batch.
  TensorType type(int tensor);

  std::shared_ptr<Plan> build(const BuildSettings& settings);

 private:
  void check_tensor(int index) const;
  int add_tensor(DefinedTensor tensor);
  int append_layer(DefinedLayer layer, int outputs);
  void adopt(Network parsed);
  void mark_uff_outputs(const std::vector<std::string>& names);
  DType shown(DType dtype) const;
  std::string unique_name(const std::string& name);
  void make_input(DefinedTensor& input);
  void invalidate(int layer);
  void lower(int layer);
  Value lowered(int tensor);
  void restore_outputs();
  Shapes inner_shapes(const Profile* profile, std::size_t which, std::int64_t batch);
  void check_profiles(const std::vector<Profile>& profiles);
  std::vector<Binding> bind_outputs(const BuildSettings& settings);
  Engine compile(BuildOptions options, const Shapes& widest);

  Batch batch_;
  bool narrows_int64_;
  Log log_;
  Network network_;
  std::deque<DefinedTensor> tensors_;
  std::deque<DefinedLayer> layers_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::map<std::string, int> found_;
  /// The parsed model's own outputs, which errors about names list.
  std::vector<std::pair<std::string, Value>> model_outputs_;
  /// How often each name has been used in `network_`, which cannot take one back.
  std::map<std::string, int> inner_names_;
  bool has_reshaped_input_ = false;
  /// Whether some layer reads from a later one.
  bool is_out_of_order_ = false;
  std::optional<Error> first_error_;
  std::optional<Error> last_miss_;
};

}  // namespace ferrule::tensorrt
