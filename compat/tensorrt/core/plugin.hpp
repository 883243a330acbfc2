// A plugin and its creator, in whichever language and for whichever of TensorRT's interfaces they were written.
#pragma once

#include <memory>

#include "core/support.hpp"
#include "ferrule/attributes.hpp"

namespace ferrule::tensorrt {

struct Field {
  std::string name;
  /// A PluginFieldType.
  int type = 0;
  /// In elements.
  int length = 0;
  /// Null data is nothing.
  std::optional<std::string> bytes;
};
using Fields = std::vector<Field>;

/// Of a PluginFieldType. Text and unknown types are bytes.
DType field_dtype(int type);
/// How an IPluginV3's fields lie in an engine.
std::string encode_fields(const Fields& fields);
Fields decode_fields(std::string_view bytes);

/// `operation` is a DimensionOperation. Nothing for a division by zero or an overflow.
std::optional<std::int64_t> combine_extents(int operation, std::int64_t first, std::int64_t second);

/// A plugin's inputs and then its outputs. For a plugin that does not see the batch, the shapes leave it out.
struct PluginPorts {
  std::vector<TensorType> types;
  /// The greatest shapes that it is made ready for.
  std::vector<Shape> most;
  int inputs = 0;
  int batch = 1;

  friend bool operator==(const PluginPorts&, const PluginPorts&) = default;
};

struct PluginOutputShape {
  /// An extent that depends on data is its bound.
  Shape shape;
  /// For each axis, the output that gives its extent, or -1.
  Integers size_outputs;
};

/// Its methods throw if the plugin reports a failure.
class Plugin {
 public:
  struct Traits {
    std::string type;
    std::string version;
    std::string space;
    int outputs = 1;
    bool sees_batch = false;
    /// An IPlugin: the program owns it, it has no clones, and a factory makes it again.
    bool is_old = false;
    /// The release that it was written for.
    int era = 10;
  };

  Plugin() = default;
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  virtual ~Plugin() = default;

  virtual std::shared_ptr<Plugin> clone() = 0;
  virtual std::vector<DType> output_dtypes(const std::vector<DType>& inputs) = 0;
  /// The values of a shape input come as a shape too. Any extent may be unknown.
  virtual std::vector<PluginOutputShape> output_shapes(const std::vector<Shape>& inputs, int shape_inputs) = 0;
  virtual bool supports(const PluginPorts& ports) = 0;
  /// Before `initialise`, and for a plugin that sees the batch, again whenever the shapes change.
  virtual void configure(const PluginPorts& ports) = 0;
  virtual void initialise() = 0;
  virtual void terminate() = 0;
  virtual std::size_t workspace(const PluginPorts& ports) = 0;
  virtual int enqueue(const PluginPorts& ports, void** addresses, void* workspace, Stream stream) = 0;
  virtual std::string serialise() = 0;
  /// The program's own object, in the terms of the language that made this one.
  virtual void* object() const = 0;

  Traits traits;
};

class PluginCreator {
 public:
  PluginCreator() = default;
  PluginCreator(const PluginCreator&) = delete;
  PluginCreator& operator=(const PluginCreator&) = delete;
  virtual ~PluginCreator() = default;

  virtual Fields field_names() = 0;
  /// These give null if the creator does.
  virtual std::shared_ptr<Plugin> create(const std::string& layer, const Fields& fields) = 0;
  virtual std::shared_ptr<Plugin> deserialise(const std::string& layer, std::string_view bytes) = 0;

  std::string name;
  std::string version;
  std::string space;
  bool makes_v3 = false;
};
using PluginCreators = std::vector<std::shared_ptr<PluginCreator>>;

/// The registry: the creators that were added here, and those of the C++ library if the process has loaded it.
PluginCreators plugin_creators();
/// False if there is one of that name, version and namespace.
bool add_creator(std::shared_ptr<PluginCreator> creator);
bool remove_creator(const PluginCreator* creator);
/// An empty version or namespace suits any, and an exact match comes first. Null if there is none.
template <class Creator>
std::shared_ptr<Creator> best_match(const std::vector<std::shared_ptr<Creator>>& creators, std::string_view name,
                                    std::string_view version, std::string_view space) {
  const auto suits = [](std::string_view wanted, std::string_view own) {
    return wanted.empty() || own.empty() || wanted == own;
  };
  std::shared_ptr<Creator> found;
  for (const auto& creator : creators) {
    if (creator->name != name || !suits(version, creator->version) || !suits(space, creator->space)) continue;
    if (creator->version == (version.empty() ? "1" : version) && creator->space == space) return creator;
    if (!found) found = creator;
  }
  return found;
}
/// Loads a library of plugins for good: TensorRT's, which register themselves, or Ferrule's own.
void* load_plugin_library(const std::string& path);

/// One of NVIDIA's plugins as an operator that Ferrule has.
struct StockLayer {
  std::string operation;
  LayerAttributes attributes;
  int outputs = 1;
};

std::vector<std::string> stock_plugin_names();
StockLayer stock_layer(const std::string& name, const Fields& fields);

}  // namespace ferrule::tensorrt

/// How the C++ library gives its creators to the other copies of this code: that of Python, and that of trtexec. The
/// number changes with the classes above.
extern "C" __attribute__((visibility("default"))) void ferrule_tensorrt_creators_1(
    ferrule::tensorrt::PluginCreators& creators);
/// Registers the creators that a library lists in `getCreators`, if it has that.
extern "C" __attribute__((visibility("default"))) void ferrule_tensorrt_adopt_1(void* library);
