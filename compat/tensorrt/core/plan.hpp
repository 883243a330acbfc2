// An engine with what TensorRT's interface adds to it: ordered bindings, an implicit batch and profiles.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "core/plugin_layer.hpp"
#include "ferrule/engine.hpp"

namespace ferrule::tensorrt {

struct Binding {
  std::string name;
  bool is_input = false;
  /// As the caller's buffer holds it. The shape leaves out an implicit batch, and an extent that may vary is -1.
  TensorType type;
  /// The engine's name for it.
  std::string inner_name;
  /// If the model wants an input's axes in another order: the buffer's axis for each of the model's, batch included.
  Integers order;
  /// An input whose values decide shapes, or an output that was marked for shapes.
  bool is_shape = false;
  /// Whether its buffer is host memory on any device.
  bool is_on_host = false;
};

/// For each input, its least, usual and greatest shape.
using Profile = std::map<std::string, std::array<Shape, 3>, std::less<>>;

/// The same for the values of shape inputs. They limit nothing.
using ProfileValues = std::map<std::string, std::array<Integers, 3>, std::less<>>;

/// Weights that a program gave to a layer.
struct LayerWeights {
  std::string inner_name;
  /// From setWeightsName, or empty.
  std::string name;
  std::string layer;
  /// The layer's property.
  std::string key;
};

/// It travels in the engine's metadata, so that the file is an ordinary Ferrule engine.
struct Interface {
  /// Inputs come first.
  std::vector<Binding> bindings;
  std::vector<Profile> profiles;
  /// The greatest implicit batch; 0 if the batch is explicit.
  std::int64_t max_batch = 0;
  std::string name;
  /// Whether the shape of an output may depend on data.
  bool counts_data = true;
  std::vector<ProfileValues> profile_values;
  /// Of a refittable engine.
  std::vector<LayerWeights> weights;

  /// The shape that the engine sees when the caller gives `shape`.
  Shape inner_shape(const Binding& input, const Shape& shape, std::int64_t batch) const;
  Metadata to_metadata() const;
};

class Plan {
 public:
  /// Makes an engine's IPlugin again, or gives null.
  using OldPluginFactory = std::function<std::shared_ptr<Plugin>(const std::string& layer, std::string_view bytes)>;

  /// It terminates `old_plugins` when it goes.
  Plan(Engine engine, Log log, std::vector<std::shared_ptr<PluginLayer>> old_plugins = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();
  static std::shared_ptr<Plan> load(std::string_view bytes, const LoadOptions& options,
                                    const OldPluginFactory& factory = {});

  Engine engine() const;
  /// Gives the engine these weights. `refits` counts the calls.
  void refit(const Tensors& weights);
  unsigned refits() const { return refits_; }
  const Log& log() const { return log_; }
  const Interface& interface() const { return interface_; }
  const std::vector<Binding>& bindings() const { return interface_.bindings; }
  bool is_implicit() const { return interface_.max_batch > 0; }
  Memory memory() const { return memory_; }

  /// Each profile has its own copy of the bindings, numbered after those of the one before.
  int profile_count() const;
  int binding_count() const { return profile_count() * static_cast<int>(bindings().size()); }
  /// These throw an error that lists the bindings.
  const Binding& binding(int index) const;
  int index_of(std::string_view name) const;
  const std::string& binding_name(int index) const;
  /// `which` is 0, 1 or 2 for the least, usual and greatest.
  Shape profile_shape(int index, int profile, int which) const;
  /// Empty if the profile gives none.
  Integers profile_values(int index, int profile, int which) const;
  /// The first name that `index_of` did not know. Programs go on with -1, and fail later for want of a buffer.
  std::string first_unknown_name() const;

 private:
  std::string list_bindings() const;

  Engine engine_;
  Log log_;
  Interface interface_;
  Memory memory_;
  std::vector<std::string> names_;
  std::vector<std::shared_ptr<PluginLayer>> old_plugins_;
  std::atomic<unsigned> refits_ = 0;
  /// Guards the engine, and what follows.
  mutable Mutex mutex_;
  mutable std::string first_unknown_name_;
};

}  // namespace ferrule::tensorrt
