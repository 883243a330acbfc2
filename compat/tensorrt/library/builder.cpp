// IBuilder, its configuration and its profiles.
#include <algorithm>

#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

struct ProfileObject final : nv::IOptimizationProfile, std::enable_shared_from_this<ProfileObject> {
  Profile shapes;
  ProfileValues values;
  ShapeValues lent;
};

struct ConfigObject final : nv::IBuilderConfig {
  /// Programs fill a profile in after they have added it, too.
  std::vector<std::shared_ptr<const ProfileObject>> profiles;
  std::shared_ptr<const ProfileObject> calibration_profile;
  nv::ITimingCache cache;
};

std::shared_ptr<const ProfileObject> shared(const nv::IOptimizationProfile* profile) {
  if (profile == nullptr) refuse(ErrorCode::invalid_argument, "the profile is null", "get one from the builder");
  return static_cast<const ProfileObject*>(profile)->shared_from_this();
}

Calibrator to_calibrator(nv::IInt8Calibrator* face) {
  Calibrator calibrator{.algorithm = static_cast<int>(face->getAlgorithm()),
                        .batch = std::max(face->getBatchSize(), 1)};
  calibrator.next_batch = [face](const std::vector<std::string>& inputs) {
    std::vector<const char*> names;
    for (const std::string& name : inputs) names.push_back(name.c_str());
    std::vector<void*> addresses(names.size());
    if (!face->getBatch(addresses.data(), names.data(), static_cast<int>(names.size()))) addresses.clear();
    return addresses;
  };
  calibrator.read_cache = [face] {
    std::size_t length = 0;
    const auto* const content = static_cast<const char*>(face->readCalibrationCache(length));
    return content != nullptr ? std::string(content, length) : std::string();
  };
  calibrator.write_cache = [face](const std::string& cache) {
    face->writeCalibrationCache(cache.data(), cache.size());
  };
  return calibrator;
}

Monitor to_monitor(nv::IProgressMonitor* face) {
  return {
      .start = [face](const std::string& phase, const std::string& parent,
                      int steps) { face->phaseStart(phase.c_str(), parent.empty() ? nullptr : parent.c_str(), steps); },
      .step = [face](const std::string& phase, int step) { return face->stepComplete(phase.c_str(), step); },
      .finish = [face](const std::string& phase) { face->phaseFinish(phase.c_str()); }};
}

void add_options(const nv::detail::BuildOptions& options, int era, BuildSettings& settings) {
  settings.flags.merge(flag_names("BuilderFlag", options.getFlags(), era));
  if (options.getInt8Calibrator() != nullptr) settings.calibrator = to_calibrator(options.getInt8Calibrator());
  if (options.getEngineCapability() == nv::EngineCapability::kSAFETY) settings.flags.insert("SAFETY_SCOPE");
  const auto is_for_dla = [](const auto& entry) { return entry.first.first == "DeviceType" && entry.second == 1; };
  settings.wants_dla = settings.wants_dla || options.getDefaultDeviceType() == nv::DeviceType::kDLA ||
                       options.getEngineCapability() == nv::EngineCapability::kDLA_STANDALONE ||
                       std::ranges::any_of(options.common->numbers, is_for_dla);
}

struct BuilderObject final : nv::IBuilder {
  explicit BuilderObject(int release) : era(release) {}

  BuildSettings settings_for(const nv::INetworkDefinition* network, const nv::IBuilderConfig* face) const {
    BuildSettings settings{
        .name = network->getName(), .max_batch = getMaxBatchSize(), .allocator = to_allocator(getGpuAllocator())};
    add_options(*this, era, settings);
    const auto* const config = static_cast<const ConfigObject*>(maybe_null(face));
    if (config == nullptr) return settings;
    add_options(*config, era, settings);
    settings.optimisation_level = config->getBuilderOptimizationLevel();
    for (const auto& profile : config->profiles) {
      settings.profiles.push_back(profile->shapes);
      settings.profile_values.push_back(profile->values);
    }
    if (config->calibration_profile) settings.calibration_profile = config->calibration_profile->shapes;
    if (config->getProgressMonitor() != nullptr) settings.monitor = to_monitor(config->getProgressMonitor());
    if (config->getAlgorithmSelector() != nullptr) ignore("an algorithm selector", "it is never called");
    return settings;
  }

  std::shared_ptr<Plan> build(const nv::INetworkDefinition* network, const nv::IBuilderConfig* config) const {
    Definition& definition = state_of(network)->definition;
    return definition.build(settings_for(network, config));
  }

  int era;
  std::vector<std::shared_ptr<ProfileObject>> profiles;
};

std::size_t position_of(nv::OptProfileSelector select) {
  return static_cast<std::size_t>(std::clamp(static_cast<int>(select), 0, 2));
}

}  // namespace
}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;

IBuilder* detail::createBuilder(ILogger& logger, int32_t era) noexcept {
  return make<BuilderObject>(Reporter(maybe_null(&logger)), era);
}

void detail::BuildOptions::reset() noexcept {
  attempt<BuildOptions>(this, __func__, [&](BuildOptions& self) {
    common->numbers.clear();
    if (auto* const config = dynamic_cast<ConfigObject*>(&self)) config->profiles.clear();
  });
}

INetworkDefinition* IBuilder::createNetwork() noexcept {
  return attempt<BuilderObject, INetworkDefinition*>(this, __func__, nullptr, [&](auto& self) {
    return new NetworkObject({.narrows_int64 = self.era < 10}, 0, common->reporter);
  });
}

INetworkDefinition* IBuilder::createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
  return attempt<BuilderObject, INetworkDefinition*>(this, __func__, nullptr, [&](auto& self) {
    const Names names = flag_names("NetworkDefinitionCreationFlag", flags, self.era);
    return new NetworkObject(Definition::traits_for(self.era, names), flags, common->reporter);
  });
}

IBuilderConfig* IBuilder::createBuilderConfig() noexcept {
  return attempt<BuilderObject, IBuilderConfig*>(this, __func__, nullptr, [&](auto& self) {
    constexpr int first_tf32_era = 7;
    auto* const config = make<ConfigObject>(common->reporter);
    if (self.era >= first_tf32_era) config->setFlags(1U << enumerator_number("BuilderFlag", "TF32", self.era));
    return config;
  });
}

IOptimizationProfile* IBuilder::createOptimizationProfile() noexcept {
  return attempt<BuilderObject, IOptimizationProfile*>(this, __func__, nullptr, [&](auto& self) {
    return self.profiles.emplace_back(make<ProfileObject>(common->reporter)).get();
  });
}

ICudaEngine* IBuilder::buildCudaEngine(INetworkDefinition& network) noexcept {
  return attempt<BuilderObject, ICudaEngine*>(this, __func__, nullptr, [&](auto& self) {
    return make<EngineObject>(common->reporter, self.build(&network, nullptr));
  });
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return attempt<BuilderObject, ICudaEngine*>(this, __func__, nullptr, [&](auto& self) {
    return make<EngineObject>(common->reporter, self.build(&network, &config));
  });
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return attempt<BuilderObject, IHostMemory*>(this, __func__, nullptr, [&](auto& self) {
    return make_host_memory(self.build(&network, &config)->engine().save_bytes());
  });
}

bool IBuilder::buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept {
  return attempt<BuilderObject>(this, __func__, [&](auto& self) {
    const std::string bytes = self.build(&network, &config)->engine().save_bytes();
    for (std::int64_t done = 0; done < std::ssize(bytes);) {
      const std::int64_t written = writer.write(bytes.data() + done, std::ssize(bytes) - done);
      if (written <= 0)
        ferrule::tensorrt::refuse(ferrule::ErrorCode::file_access, "the writer takes no more of the engine",
                                  "check that there is room");
      done += written;
    }
  });
}

bool IBuilder::isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept {
  return attempt<BuilderObject>(
      this, __func__, [&](auto& self) { state_of(&network)->definition.check(self.settings_for(&network, &config)); });
}

int32_t IBuilderConfig::addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
  return attempt<ConfigObject>(this, __func__, -1, [&](auto& self) {
    self.profiles.push_back(shared(profile));
    return static_cast<int>(self.profiles.size()) - 1;
  });
}

int32_t IBuilderConfig::getNbOptimizationProfiles() const noexcept {
  return attempt<ConfigObject>(this, __func__, 0, [](auto& self) { return static_cast<int>(self.profiles.size()); });
}

bool IBuilderConfig::setCalibrationProfile(const IOptimizationProfile* profile) noexcept {
  return attempt<ConfigObject>(this, __func__, [&](auto& self) { self.calibration_profile = shared(profile); });
}

const IOptimizationProfile* IBuilderConfig::getCalibrationProfile() noexcept {
  return attempt<ConfigObject, const IOptimizationProfile*>(this, __func__, nullptr,
                                                            [](auto& self) { return self.calibration_profile.get(); });
}

const ITimingCache* IBuilderConfig::getTimingCache() const noexcept {
  return attempt<ConfigObject, ITimingCache*>(this, __func__, nullptr, [](auto& self) { return &self.cache; });
}

IHostMemory* ITimingCache::serialize() const noexcept { return make_host_memory({}); }

bool IOptimizationProfile::setShape(const char* name, OptProfileSelector select,
                                    const detail::Extents& shape) noexcept {
  return attempt<ProfileObject>(this, "setDimensions", [&](auto& self) {
    self.shapes[text_or_empty(name)][position_of(select)] = to_shape(shape);
  });
}

detail::Extents IOptimizationProfile::shape(const char* name, OptProfileSelector select) const noexcept {
  return attempt<ProfileObject>(this, "getDimensions", no_extents, [&](auto& self) {
    const auto found = self.shapes.find(text_or_empty(name));
    return found != self.shapes.end() ? to_extents(found->second[position_of(select)]) : no_extents;
  });
}

bool IOptimizationProfile::setShapeValuesV2(const char* name, OptProfileSelector select, const int64_t* values,
                                            int32_t count) noexcept {
  return values != nullptr && count >= 0 && attempt<ProfileObject>(this, __func__, [&](auto& self) {
           self.values[text_or_empty(name)][position_of(select)].assign(values, values + count);
         });
}

bool IOptimizationProfile::setShapeValues(const char* name, OptProfileSelector select, const int32_t* values,
                                          int32_t count) noexcept {
  return values != nullptr && count >= 0 &&
         setShapeValuesV2(name, select, Integers(values, values + count).data(), count);
}

int32_t IOptimizationProfile::getNbShapeValues(const char* name) const noexcept {
  return attempt<ProfileObject>(this, __func__, -1, [&](auto& self) {
    const auto found = self.values.find(text_or_empty(name));
    return found != self.values.end() ? static_cast<int>(found->second[1].size()) : -1;
  });
}

const int64_t* IOptimizationProfile::getShapeValuesV2(const char* name, OptProfileSelector select) const noexcept {
  return attempt<ProfileObject, const int64_t*>(this, __func__, nullptr, [&](auto& self) {
    const auto found = self.values.find(text_or_empty(name));
    return found != self.values.end() ? found->second[position_of(select)].data() : nullptr;
  });
}

const int32_t* IOptimizationProfile::getShapeValues(const char* name, OptProfileSelector select) const noexcept {
  return attempt<ProfileObject, const int32_t*>(this, __func__, nullptr, [&](auto& self) {
    const auto found = self.values.find(text_or_empty(name));
    return found != self.values.end() ? self.lent.narrow(found->second[position_of(select)]) : nullptr;
  });
}

}  // namespace nvinfer1
