// IRuntime, ICudaEngine and its inspector.
#include <algorithm>

#include "core/inspector.hpp"
#include "library/plugins.hpp"

namespace ferrule::tensorrt {
namespace {

struct RuntimeObject final : nv::IRuntime {};

struct InspectorObject final : nv::IEngineInspector {
  explicit InspectorObject(std::shared_ptr<Plan> shared) : plan(std::move(shared)) {}

  /// Programs ask for each layer in turn.
  const std::vector<StepInfo>& steps() {
    const Shapes now = shapes_in(getExecutionContext());
    if (now != shapes) listed = steps_of(*plan, now);
    shapes = now;
    return listed;
  }

  std::shared_ptr<Plan> plan;
  std::optional<Shapes> shapes;
  std::vector<StepInfo> listed;
  std::string answer;
};

/// `read` fills a buffer, and gives how much it has read.
std::string read_all(const std::function<std::int64_t(char*, std::int64_t)>& read) {
  constexpr std::int64_t piece = 1 << 20;
  std::string bytes;
  for (std::int64_t got = 1; got > 0;) {
    const std::size_t done = bytes.size();
    bytes.resize(done + piece);
    got = read(&bytes[done], piece);
    bytes.resize(done + static_cast<std::size_t>(std::clamp<std::int64_t>(got, 0, piece)));
  }
  return bytes;
}

}  // namespace
}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;
using detail::Extents;

IRuntime* createInferRuntime(ILogger& logger) noexcept { return make<RuntimeObject>(Reporter(maybe_null(&logger))); }

IRuntime* IRuntime::loadRuntime(const char* /*path*/) noexcept {
  return attempt<IRuntime, IRuntime*>(this, __func__, nullptr,
                                      [&](auto&) { return make<RuntimeObject>(common->reporter); });
}

ICudaEngine* IRuntime::deserializeCudaEngine(const void* blob, std::size_t size, IPluginFactory* factory) noexcept {
  return attempt<IRuntime, ICudaEngine*>(this, __func__, nullptr, [&](auto&) {
    const std::string_view bytes(static_cast<const char*>(blob), blob != nullptr ? size : 0);
    if (const std::string earlier = Reporter::last_failure(); bytes.empty() && !earlier.empty()) {
      ferrule::tensorrt::refuse(ferrule::ErrorCode::wrong_format, "the engine has no bytes",
                                text("mend this earlier failure: ", earlier));
    }
    const auto remake = [factory](const std::string& layer, std::string_view data) {
      return borrow(factory != nullptr ? factory->createPlugin(layer.c_str(), data.data(), data.size()) : nullptr);
    };
    const ferrule::LoadOptions options{
        .device = default_device(), .log = common->reporter.log(), .allocator = to_allocator(getGpuAllocator())};
    return make<EngineObject>(common->reporter, Plan::load(bytes, options, remake));
  });
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReader& reader) noexcept {
  const std::string bytes = read_all([&](char* to, int64_t count) { return reader.read(to, count); });
  return deserializeCudaEngine(bytes.data(), bytes.size());
}

ICudaEngine* IRuntime::deserializeCudaEngine(IStreamReaderV2& reader) noexcept {
  const std::string bytes = read_all([&](char* to, int64_t count) { return reader.read(to, count, nullptr); });
  return deserializeCudaEngine(bytes.data(), bytes.size());
}

IHostMemory* ICudaEngine::serialize() const noexcept {
  if (maybe_null(this) == nullptr) Reporter::exit_for_null(__func__);
  return attempt<EngineObject, IHostMemory*>(
      this, __func__, nullptr, [](auto& self) { return make_host_memory(self.plan->engine().save_bytes()); });
}

IEngineInspector* ICudaEngine::createEngineInspector() const noexcept {
  return attempt<EngineObject, IEngineInspector*>(
      this, __func__, nullptr, [&](auto& self) { return make<InspectorObject>(common->reporter, self.plan); });
}

const char* IEngineInspector::getLayerInformation(int32_t index, LayerInformationFormat format) const noexcept {
  return attempt<InspectorObject>(this, __func__, "", [&](auto& self) {
    return (self.answer = describe_layer(self.steps(), index, format == LayerInformationFormat::kJSON)).c_str();
  });
}

const char* IEngineInspector::getEngineInformation(LayerInformationFormat format) const noexcept {
  return attempt<InspectorObject>(this, __func__, "", [&](auto& self) {
    return (self.answer = describe_engine(*self.plan, self.steps(), format == LayerInformationFormat::kJSON)).c_str();
  });
}

int32_t ICudaEngine::getNbBindings() const noexcept {
  return attempt<EngineObject>(this, __func__, 0, [](auto& self) { return self.plan->binding_count(); });
}

int32_t ICudaEngine::getNbIOTensors() const noexcept {
  return attempt<EngineObject>(this, __func__, 0,
                               [](auto& self) { return static_cast<int>(self.plan->bindings().size()); });
}

int32_t ICudaEngine::getBindingIndex(const char* name) const noexcept {
  return attempt<EngineObject>(this, __func__, -1,
                               [&](auto& self) { return self.plan->index_of(text_or_empty(name)); });
}

const char* ICudaEngine::getBindingName(int32_t index) const noexcept {
  return attempt<EngineObject>(this, __func__, "", [&](auto& self) { return self.plan->binding_name(index).c_str(); });
}

const char* ICudaEngine::getName() const noexcept {
  return attempt<EngineObject>(this, __func__, "", [](auto& self) { return self.plan->interface().name.c_str(); });
}

int32_t ICudaEngine::getMaxBatchSize() const noexcept {
  return attempt<EngineObject>(this, __func__, 0, [](auto& self) {
    return static_cast<int>(std::max<int64_t>(self.plan->interface().max_batch, 1));
  });
}

bool ICudaEngine::hasImplicitBatchDimension() const noexcept {
  return attempt<EngineObject>(this, __func__, false, [](auto& self) { return self.plan->is_implicit(); });
}

int32_t ICudaEngine::getNbOptimizationProfiles() const noexcept {
  return attempt<EngineObject>(this, __func__, 0, [](auto& self) { return self.plan->profile_count(); });
}

int32_t ICudaEngine::getNbLayers() const noexcept {
  return attempt<EngineObject>(this, __func__, 0,
                               [](auto& self) { return static_cast<int>(steps_of(*self.plan).size()); });
}

bool ICudaEngine::isRefittable() const noexcept {
  return attempt<EngineObject>(this, __func__, false,
                               [](auto& self) { return !self.plan->engine().info().refittable_weights.empty(); });
}

int64_t ICudaEngine::getEngineStat(EngineStat stat) const noexcept {
  return attempt<EngineObject, int64_t>(this, __func__, -1, [&](auto& self) {
    return stat == EngineStat::kTOTAL_WEIGHTS_SIZE ? self.plan->engine().plan().weight_bytes : 0;
  });
}

TensorIOMode ICudaEngine::mode(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", TensorIOMode::kNONE, [&](auto& self) {
    return self.binding(index, name).is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  });
}

DataType ICudaEngine::type(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", DataType::kFLOAT,
                               [&](auto& self) { return to_data_type(self.binding(index, name).type.dtype); });
}

int32_t ICudaEngine::elementSize(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", 0, [&](auto& self) {
    return static_cast<int>(size_of(self.binding(index, name).type.dtype));
  });
}

TensorLocation ICudaEngine::location(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", TensorLocation::kDEVICE, [&](auto& self) {
    return self.binding(index, name).is_on_host ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  });
}

bool ICudaEngine::isShape(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", false,
                               [&](auto& self) { return self.binding(index, name).is_shape; });
}

Extents ICudaEngine::shape(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", no_extents,
                               [&](auto& self) { return to_extents(self.binding(index, name).type.shape); });
}

Extents ICudaEngine::profileShape(int32_t index, const char* name, int32_t profile,
                                  OptProfileSelector select) const noexcept {
  return attempt<EngineObject>(this, "a profile query", no_extents, [&](auto& self) {
    return to_extents(self.plan->profile_shape(self.find(index, name), profile, static_cast<int>(select)));
  });
}

const int32_t* ICudaEngine::getProfileTensorValues(const char* name, int32_t profile,
                                                   OptProfileSelector select) const noexcept {
  return attempt<EngineObject, const int32_t*>(this, __func__, nullptr, [&](auto& self) {
    return self.values.narrow(self.plan->profile_values(self.find(-1, name), profile, static_cast<int>(select)));
  });
}

const int64_t* ICudaEngine::getProfileTensorValuesV2(const char* name, int32_t profile,
                                                     OptProfileSelector select) const noexcept {
  return attempt<EngineObject, const int64_t*>(this, __func__, nullptr, [&](auto& self) {
    return self.values.wide(self.plan->profile_values(self.find(-1, name), profile, static_cast<int>(select))).data();
  });
}

}  // namespace nvinfer1
