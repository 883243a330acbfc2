#include "library/plugins.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

namespace ferrule::tensorrt {
namespace {

/// PluginPorts as the headers take them.
struct ShownPorts {
  explicit ShownPorts(const PluginPorts& ports) {
    for (std::size_t i = 0; i < ports.types.size(); ++i)
      all.push_back({to_data_type(ports.types[i].dtype), to_extents(ports.types[i].shape), to_extents(ports.most[i])});
    tensors = {all.data(), ports.inputs, static_cast<int>(all.size()) - ports.inputs, ports.batch};
  }

  std::vector<nv::detail::PluginTensor> all;
  nv::detail::PluginTensors tensors{};
};

/// A handle of cuBLAS or cuDNN, if the code that holds `address` links that library and has a GPU.
std::shared_ptr<void> library_handle(const void* address, const char* create, const char* destroy) {
  Dl_info info{};
  void* const library = dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  const auto make_handle =
      reinterpret_cast<int (*)(void**)>(dlsym(library != nullptr ? library : RTLD_DEFAULT, create));
  const auto free_handle =
      reinterpret_cast<int (*)(void*)>(dlsym(library != nullptr ? library : RTLD_DEFAULT, destroy));
  void* handle = nullptr;
  if (make_handle == nullptr || free_handle == nullptr || make_handle(&handle) != 0) return nullptr;
  return {handle, free_handle};
}

/// What all the interfaces answer in the same way.
class Bridged : public Plugin {
 public:
  explicit Bridged(nv::detail::Plugin* face) : face_(face) { traits.sees_batch = face->ferruleSeesBatch(); }

  std::vector<DType> output_dtypes(const std::vector<DType>& inputs) override {
    std::vector<nv::detail::PluginTensor> all(inputs.size() + static_cast<std::size_t>(traits.outputs));
    for (std::size_t i = 0; i < inputs.size(); ++i) all[i].type = to_data_type(inputs[i]);
    nv::detail::PluginTensors tensors{all.data(), static_cast<int>(inputs.size()), traits.outputs, 1};
    check(face_->ferruleOutputTypes(tensors), "give the types of its outputs");
    std::vector<DType> outputs;
    for (std::size_t i = inputs.size(); i < all.size(); ++i) outputs.push_back(to_dtype(all[i].type));
    return outputs;
  }

  std::vector<PluginOutputShape> output_shapes(const std::vector<Shape>& inputs, int shape_inputs) override {
    nv::IExprBuilder builder;
    std::vector<nv::DimsExprs> given;
    for (const Shape& shape : inputs) {
      nv::DimsExprs& shown = given.emplace_back(nv::DimsExprs{shape.rank(), {}});
      for (int axis = 0; axis < shape.rank(); ++axis)
        shown.d[axis] = builder.make({shape[axis] >= 0, shape[axis], -1, false});
    }
    std::vector<nv::DimsExprs> found(static_cast<std::size_t>(traits.outputs), nv::DimsExprs{-1, {}});
    nv::detail::PluginShapes shapes{given.data(),   static_cast<int>(given.size()) - shape_inputs,
                                    shape_inputs,   found.data(),
                                    traits.outputs, &builder};
    check(face_->ferruleOutputShapes(shapes), "give the shapes of its outputs");
    std::vector<PluginOutputShape> outputs;
    for (const nv::DimsExprs& each : found) outputs.push_back(shape_of(each, builder.guessed));
    return outputs;
  }

  bool supports(const PluginPorts& ports) override { return face_->ferruleSupports(ShownPorts(ports).tensors); }
  void configure(const PluginPorts& ports) override {
    check(face_->ferruleConfigure(ShownPorts(ports).tensors), "be configured");
  }
  std::size_t workspace(const PluginPorts& ports) override {
    return face_->ferruleWorkspace(ShownPorts(ports).tensors);
  }
  int enqueue(const PluginPorts& ports, void** addresses, void* workspace, Stream stream) override {
    return face_->ferruleEnqueue(ShownPorts(ports).tensors, addresses, workspace, static_cast<cudaStream_t>(stream));
  }
  void* object() const override { return face_; }

 protected:
  void check(bool has_worked, std::string_view task) const {
    if (has_worked) return;
    refuse(ErrorCode::unsupported, text("the plugin ", in_quotes(traits.type), " failed to ", task),
           "check its inputs and its fields against what it takes");
  }

 private:
  PluginOutputShape shape_of(const nv::DimsExprs& found, bool is_guessed) const {
    check(found.nbDims >= 0 && found.nbDims <= Shape::max_rank, "give an output from 0 to 8 axes");
    PluginOutputShape output;
    for (const nv::IDimensionExpr* expression : std::span(found.d, static_cast<std::size_t>(found.nbDims))) {
      check(expression != nullptr, "give every extent of an output");
      const nv::detail::PluginExtent& extent = expression->extent;
      check(!extent.is_derived, "use a size tensor as an extent by itself, as Ferrule needs");
      output.shape.push_back(extent.is_known && !is_guessed ? extent.value : unknown_extent);
      output.size_outputs.push_back(extent.size_output);
    }
    return output;
  }

  nv::detail::Plugin* face_;
};

template <class Interface>
std::string bytes_of(Interface& plugin) {
  std::string bytes(plugin.getSerializationSize(), 0);
  plugin.serialize(bytes.data());
  return bytes;
}

class OldPlugin final : public Bridged {
 public:
  explicit OldPlugin(nv::IPlugin* plugin) : Bridged(plugin), plugin_(plugin) {
    traits = {.type = "IPlugin", .outputs = plugin->getNbOutputs(), .is_old = true, .era = 5};
  }

  std::shared_ptr<Plugin> clone() override { return nullptr; }
  void initialise() override { check(plugin_->initialize() == 0, "initialise"); }
  void terminate() override { plugin_->terminate(); }
  std::string serialise() override { return bytes_of(*plugin_); }

 private:
  nv::IPlugin* plugin_;
};

class PluginV2 final : public Bridged {
 public:
  /// Some plugins give themselves as their clone, which is then not this one's to destroy.
  explicit PluginV2(nv::IPluginV2* plugin, bool is_owned = true)
      : Bridged(plugin), plugin_(plugin), is_owned_(is_owned) {
    constexpr int first_long_version = 100000;
    traits.type = text_or_empty(plugin->getPluginType());
    traits.version = text_or_empty(plugin->getPluginVersion());
    traits.outputs = plugin->getNbOutputs();
    traits.era = (plugin->getTensorRTVersion() & 0xffffff) >= first_long_version ? 10 : 8;
  }
  ~PluginV2() override {
    if (is_owned_) plugin_->destroy();
  }

  std::shared_ptr<Plugin> clone() override { return clone_of(plugin_); }
  void initialise() override {
    const void* const code = *reinterpret_cast<void* const*>(plugin_);  // its virtual table
    check(plugin_->initialize() == 0, "initialise");
    cudnn_ = library_handle(code, "cudnnCreate", "cudnnDestroy");
    cublas_ = library_handle(code, "cublasCreate_v2", "cublasDestroy_v2");
    plugin_->ferruleAttach(static_cast<cudnnContext*>(cudnn_.get()), static_cast<cublasContext*>(cublas_.get()));
  }
  void terminate() override {
    plugin_->ferruleDetach();
    plugin_->terminate();
  }
  std::string serialise() override { return bytes_of(*plugin_); }

 private:
  nv::IPluginV2* plugin_;
  bool is_owned_;
  std::shared_ptr<void> cudnn_;
  std::shared_ptr<void> cublas_;
};

/// The plugin answers the builder's questions, and the clone that it attaches to a context runs.
class PluginV3 final : public Bridged, nv::IPluginResourceContext {
 public:
  explicit PluginV3(std::unique_ptr<nv::IPluginV3> plugin) : Bridged(plugin.get()), plugin_(std::move(plugin)) {
    const auto* const core =
        static_cast<nv::IPluginV3OneCore*>(plugin_->getCapabilityInterface(nv::PluginCapabilityType::kCORE));
    check(core != nullptr && plugin_->ferruleBuild() != nullptr && plugin_->ferruleRuntime() != nullptr,
          "give all three capabilities");
    traits.type = text_or_empty(core->getPluginName());
    traits.version = text_or_empty(core->getPluginVersion());
    traits.space = text_or_empty(core->getPluginNamespace());
    traits.outputs = plugin_->ferruleBuild()->getNbOutputs();
    for (int output = 0; output < traits.outputs; ++output)
      check(plugin_->ferruleBuild()->getAliasedInput(output) < 0, "do without getAliasedInput, which Ferrule lacks");
  }

  std::shared_ptr<Plugin> clone() override { return clone_of(plugin_.get()); }
  void initialise() override {
    nv::IPluginV3OneBuild& build = *plugin_->ferruleBuild();
    const int count = build.getNbTactics();
    std::vector<std::int32_t> tactics(static_cast<std::size_t>(std::max(count, 1)));
    check(count <= 0 || build.getValidTactics(tactics.data(), count) == 0, "list its tactics");
    attached_.reset(plugin_->ferruleRuntime()->attachToContext(this));
    check(attached_ && attached_->ferruleRuntime()->setTactic(tactics[0]) == 0, "attach itself to a context");
  }
  void terminate() override { attached_.reset(); }
  int enqueue(const PluginPorts& ports, void** addresses, void* workspace, Stream stream) override {
    const ShownPorts shown(ports);
    if (ports.types != announced_) check(attached_->ferruleChangeShapes(shown.tensors), "take its shapes");
    announced_ = ports.types;
    return attached_->ferruleEnqueue(shown.tensors, addresses, workspace, static_cast<cudaStream_t>(stream));
  }
  std::string serialise() override {
    return encode_fields(fields_of(plugin_->ferruleRuntime()->getFieldsToSerialize()));
  }

 private:
  nv::IGpuAllocator* getGpuAllocator() const override { return nullptr; }
  nv::IErrorRecorder* getErrorRecorder() const override { return nullptr; }

  std::unique_ptr<nv::IPluginV3> plugin_;
  std::unique_ptr<nv::IPluginV3> attached_;
  std::vector<TensorType> announced_;
};

[[noreturn]] void refuse_clone() {
  refuse(ErrorCode::invalid_argument, "a plugin's clone() gave null",
         "let it give a new object with the same settings");
}

}  // namespace

std::shared_ptr<Plugin> borrow(nv::IPlugin* plugin) {
  return plugin != nullptr ? std::make_shared<OldPlugin>(plugin) : nullptr;
}
std::shared_ptr<Plugin> own(nv::IPluginV2* plugin) {
  return plugin != nullptr ? std::make_shared<PluginV2>(plugin) : nullptr;
}

std::shared_ptr<Plugin> own(nv::IPluginV3* plugin) {
  return plugin != nullptr ? std::make_shared<PluginV3>(std::unique_ptr<nv::IPluginV3>(plugin)) : nullptr;
}

std::shared_ptr<Plugin> clone_of(nv::IPluginV2* plugin) {
  if (plugin == nullptr) return nullptr;
  nv::IPluginV2* const copy = plugin->clone();
  if (copy == nullptr) refuse_clone();
  return std::make_shared<PluginV2>(copy, copy != plugin);
}

std::shared_ptr<Plugin> clone_of(nv::IPluginV3* plugin) {
  if (plugin == nullptr) return nullptr;
  nv::IPluginV3* const copy = plugin->clone();
  if (copy == nullptr) refuse_clone();
  return own(copy);
}

Fields fields_of(const nv::PluginFieldCollection* collection) {
  Fields fields;
  for (int i = 0; collection != nullptr && i < collection->nbFields; ++i) {
    const nv::PluginField& given = collection->fields[i];
    Field& field =
        fields.emplace_back(Field{text_or_empty(given.name), static_cast<int>(given.type), std::max(given.length, 0)});
    const std::size_t size =
        given.type == nv::PluginFieldType::kDIMS ? sizeof(nv::Dims64) : size_of(field_dtype(field.type));
    if (given.data != nullptr)
      field.bytes.emplace(static_cast<const char*>(given.data), size * static_cast<std::size_t>(field.length));
  }
  return fields;
}

}  // namespace ferrule::tensorrt

bool nvinfer1::detail::combineExtents(DimensionOperation operation, int64_t first, int64_t second,
                                      int64_t& result) noexcept {
  const std::optional<int64_t> combined =
      ferrule::tensorrt::combine_extents(static_cast<int>(operation), first, second);
  result = combined.value_or(0);
  return combined.has_value();
}
