// The registry of C++ creators, which the core reads too.
#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "NvInferPlugin.h"
#include "library/plugins.hpp"

namespace ferrule::tensorrt {
namespace {

/// Fields as a creator takes them. It points into them.
struct ShownFields {
  explicit ShownFields(const Fields& fields) {
    for (const Field& field : fields) {
      all.emplace_back(field.name.c_str(), field.bytes ? field.bytes->data() : nullptr,
                       static_cast<nv::PluginFieldType>(field.type), field.length);
    }
    collection = {static_cast<int>(all.size()), all.data()};
  }

  std::vector<nv::PluginField> all;
  nv::PluginFieldCollection collection{};
};

/// Their data are left out, since creators leave rubbish there.
Fields names_of(const nv::PluginFieldCollection* declared) {
  Fields fields;
  for (int i = 0; declared != nullptr && i < declared->nbFields; ++i) {
    const nv::PluginField& field = declared->fields[i];
    fields.push_back({text_or_empty(field.name), static_cast<int>(field.type), field.length});
  }
  return fields;
}

struct Creator final : PluginCreator {
  Creator(nv::IPluginCreatorInterface& given, std::string_view registered_space) : face(&given) {
    makes_v3 = text_or_empty(given.getInterfaceInfo().kind).ends_with("V3ONE");
    name = text_or_empty(makes_v3 ? v3().getPluginName() : v2().getPluginName());
    version = text_or_empty(makes_v3 ? v3().getPluginVersion() : v2().getPluginVersion());
    space = makes_v3 && registered_space.empty() ? text_or_empty(v3().getPluginNamespace()) : registered_space;
  }

  nv::IPluginCreator& v2() const { return *static_cast<nv::IPluginCreator*>(face); }
  nv::IPluginCreatorV3One& v3() const { return *static_cast<nv::IPluginCreatorV3One*>(face); }

  Fields field_names() override { return names_of(makes_v3 ? v3().getFieldNames() : v2().getFieldNames()); }

  std::shared_ptr<Plugin> create(const std::string& layer, const Fields& fields) override {
    const ShownFields shown(fields);
    if (makes_v3) return own(v3().createPlugin(layer.c_str(), &shown.collection, nv::TensorRTPhase::kBUILD));
    return own(v2().createPlugin(layer.c_str(), &shown.collection));
  }

  std::shared_ptr<Plugin> deserialise(const std::string& layer, std::string_view bytes) override {
    if (!makes_v3) return own(v2().deserializePlugin(layer.c_str(), bytes.data(), bytes.size()));
    const Fields fields = decode_fields(bytes);
    const ShownFields shown(fields);
    std::unique_ptr<nv::IPluginV3> plugin(
        v3().createPlugin(layer.c_str(), &shown.collection, nv::TensorRTPhase::kRUNTIME));
    // An engine asks for shapes again at each new size, which a plugin for running alone cannot answer.
    return plugin && plugin->ferruleBuild() == nullptr ? create(layer, fields) : own(plugin.release());
  }

  nv::IPluginCreatorInterface* face;
  bool is_stock = false;
};

struct Registry final : nv::IPluginRegistry {
  Registry() {
    for (nv::IPluginCreator* stock : make_stock_creators())
      creators.emplace_back(std::make_shared<Creator>(*stock, ""))->is_stock = true;
    list();
  }

  void list() {
    all.clear();
    all_v2.clear();
    for (const auto& creator : creators) {
      all.push_back(creator->face);
      if (!creator->makes_v3) all_v2.push_back(&creator->v2());
    }
  }

  std::shared_ptr<Creator> find(const char* name, const char* version, const char* space) {
    const std::scoped_lock lock(mutex);
    return best_match(creators, text_or_empty(name), text_or_empty(version), text_or_empty(space));
  }

  WorkMutex mutex;
  std::vector<std::shared_ptr<Creator>> creators;
  std::vector<nv::IPluginCreatorInterface*> all;
  std::vector<nv::IPluginCreator*> all_v2;
  /// Each with the number of its users.
  std::map<std::string, std::pair<std::unique_ptr<nv::IPluginResource>, int>> resources;
};

/// Never destroyed, since creators with static storage leave it at exit.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// An engine with plugins may also be loaded through Ferrule's own API.
[[maybe_unused]] const bool has_operator = (register_as_operator(plugin_operator), true);

}  // namespace
}  // namespace ferrule::tensorrt

using namespace ferrule::tensorrt;

void ferrule_tensorrt_creators_1(PluginCreators& creators) {
  const std::scoped_lock lock(registry().mutex);
  for (const auto& creator : registry().creators) {
    if (!creator->is_stock) creators.push_back(creator);
  }
}

nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return &registry(); }

bool initLibNvInferPlugins(void* /*logger*/, const char* /*pluginNamespace*/) { return true; }

namespace nvinfer1 {

bool IPluginRegistry::registerCreator(IPluginCreatorInterface& creator, const char* pluginNamespace) noexcept {
  const std::scoped_lock lock(registry().mutex);
  const auto added = std::make_shared<Creator>(creator, text_or_empty(pluginNamespace));
  for (const auto& earlier : registry().creators) {
    if (earlier->name != added->name || earlier->version != added->version) continue;
    if (earlier->is_stock || earlier->space == added->space) return earlier->is_stock;
  }
  if (added->name.empty()) return false;
  // Some creators keep the pointer.
  if (!added->makes_v3) added->v2().setPluginNamespace(added->space.c_str());
  registry().creators.push_back(added);
  registry().list();
  register_as_operator(added->name);
  return true;
}

bool IPluginRegistry::deregisterCreator(const IPluginCreatorInterface& creator) noexcept {
  const std::scoped_lock lock(registry().mutex);
  const bool was_there =
      std::erase_if(registry().creators, [&](const auto& each) { return each->face == &creator; }) > 0;
  registry().list();
  return was_there;
}

IPluginCreatorInterface* IPluginRegistry::getCreator(const char* name, const char* version,
                                                     const char* pluginNamespace) noexcept {
  const auto found = registry().find(name, version, pluginNamespace);
  return found ? found->face : nullptr;
}

IPluginCreator* IPluginRegistry::getPluginCreator(const char* name, const char* version,
                                                  const char* pluginNamespace) noexcept {
  const auto found = registry().find(name, version, pluginNamespace);
  return found && !found->makes_v3 ? &found->v2() : nullptr;
}

IPluginCreator* const* IPluginRegistry::getPluginCreatorList(int32_t* count) const noexcept {
  const std::scoped_lock lock(registry().mutex);
  if (count != nullptr) *count = static_cast<int32_t>(registry().all_v2.size());
  return registry().all_v2.data();
}

IPluginCreatorInterface* const* IPluginRegistry::getAllCreators(int32_t* count) const noexcept {
  const std::scoped_lock lock(registry().mutex);
  if (count != nullptr) *count = static_cast<int32_t>(registry().all.size());
  return registry().all.data();
}

IPluginRegistry::PluginLibraryHandle IPluginRegistry::loadLibrary(const char* path) noexcept {
  return attempt<IPluginRegistry, void*>(this, __func__, nullptr,
                                         [&](auto&) { return load_plugin_library(text_or_empty(path)); });
}

IPluginResource* IPluginRegistry::acquirePluginResource(const char* key, IPluginResource* resource) noexcept {
  const std::scoped_lock lock(registry().mutex);
  auto& [shared, users] = registry().resources[text_or_empty(key)];
  if (!shared && resource != nullptr) shared.reset(resource->clone());
  if (shared) ++users;
  return shared.get();
}

int32_t IPluginRegistry::releasePluginResource(const char* key) noexcept {
  const std::scoped_lock lock(registry().mutex);
  auto& [shared, users] = registry().resources[text_or_empty(key)];
  if (!shared) return -1;
  return --users > 0 ? 0 : std::exchange(shared, nullptr)->release();
}

}  // namespace nvinfer1

void ferrule_tensorrt_adopt_1(void* library) {
  struct Finder final : nv::ILoggerFinder {
    nv::ILogger* findLogger() override { return nv::getLogger(); }
  };
  static Finder finder;
  if (void* const set = dlsym(library, "setLoggerFinder")) reinterpret_cast<void (*)(nv::ILoggerFinder*)>(set)(&finder);
  void* list = dlsym(library, "getCreators");
  if (list == nullptr) list = dlsym(library, "getPluginCreators");
  std::int32_t count = 0;
  using List = nv::IPluginCreatorInterface* const* (*)(std::int32_t&);
  auto* const* const creators = list != nullptr ? reinterpret_cast<List>(list)(count) : nullptr;
  for (std::int32_t i = 0; i < count; ++i) registry().registerCreator(*creators[i], "");
}
