// A plugin as a Ferrule custom operator.
#pragma once

#include <list>
#include <span>

#include "base/fork.hpp"
#include "core/plugin.hpp"

namespace ferrule::tensorrt {

/// The operator of a plugin that a program added itself. Its attributes hold the plugin's type, version and bytes.
inline constexpr const char* plugin_operator = "TensorRT_plugin";
/// The operator has at least this many outputs, of which those that a plugin lacks are dummies, and then a workspace.
inline constexpr int least_outputs = 8;

/// One layer's plugin, and the clones of it that are ready for certain shapes. Any thread may use it.
class PluginLayer {
 public:
  PluginLayer(std::shared_ptr<Plugin> plugin, std::size_t shape_inputs);
  PluginLayer(const PluginLayer&) = delete;
  PluginLayer& operator=(const PluginLayer&) = delete;
  ~PluginLayer();

  Plugin& plugin() const { return *plugin_; }
  /// They follow the other inputs.
  std::size_t shape_inputs() const { return shape_inputs_; }
  /// How many inputs it was last given.
  std::size_t input_count() const { return input_count_; }
  /// For `plugin_operator`.
  LayerAttributes attributes(const std::string& layer, bool prefers_half);
  /// These two are known once the layer has been added to a network.
  Integers size_outputs(std::size_t output) const;
  bool has_size_outputs() const;

  /// The tensors' own types if the plugin takes them, and else the nearest that it does.
  std::vector<DType> input_dtypes(std::span<const TensorType> inputs, bool prefers_half);
  /// The plugin's outputs, and its workspace.
  std::vector<TensorType> infer(std::span<const TensorType> inputs);
  void launch(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream);
  /// An old plugin has its bytes only once it is configured and initialised.
  void serialise_for(std::span<const TensorType> inputs, bool prefers_half);
  /// Terminates the plugins that are initialised.
  void release();

 private:
  struct Instance {
    std::shared_ptr<Plugin> plugin;
    /// What it was last configured with. For a plugin that does not see the batch, that is the greatest.
    PluginPorts ports;
    bool is_initialised = false;
  };

  [[noreturn]] void refuse_plugin(const std::string& problem, std::string hint) const;
  std::vector<Shape> shown_shapes(std::span<const TensorType> inputs) const;
  PluginPorts ports_for(Plugin& plugin, std::span<const TensorType> inputs);
  Instance& instance_for(std::span<const TensorType> inputs, PluginPorts& ports);
  static void initialise(Instance& instance);

  std::shared_ptr<Plugin> plugin_;
  std::size_t shape_inputs_;
  std::size_t input_count_ = 0;
  std::string old_bytes_;
  std::vector<Integers> size_outputs_;
  /// The newest first.
  std::list<Instance> instances_;
  /// The last launch's inputs, and what they gave.
  std::vector<TensorType> launched_;
  PluginPorts launched_ports_;
  WorkMutex mutex_;
};

/// While it lives, it is asked first for the plugin of each layer that this thread adds, parses or loads. It also makes
/// every creator's name an operator that models may use.
class PluginScope {
 public:
  /// Null leaves the layer to the registry.
  using Source = std::function<std::shared_ptr<PluginLayer>(const LayerAttributes&)>;

  explicit PluginScope(Source source = {}, int outputs = 1);
  PluginScope(const PluginScope&) = delete;
  PluginScope& operator=(const PluginScope&) = delete;
  ~PluginScope();

  struct State;

 private:
  std::shared_ptr<State> state_;
  std::shared_ptr<State> outer_;
};

/// Makes a creator's name an operator that models may use.
void register_as_operator(const std::string& name);
/// Empty or 0 if the attribute is absent, or of another type.
std::int64_t integer_of(const LayerAttributes& attributes, std::string_view key);
std::string text_of(const LayerAttributes& attributes, std::string_view key);
/// An attribute as a field of this PluginFieldType. For an unknown type, numbers have 32 bits.
Field field_of(const std::string& name, const LayerAttribute& attribute, int type);

}  // namespace ferrule::tensorrt
