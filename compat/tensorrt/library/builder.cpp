// IBuilder, its configuration and its profiles.
#include <algorithm>

#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

struct ProfileObject final : nv::IOptimizationProfile, std::enable_shared_from_this<ProfileObject> {
  using Face = nv::IOptimizationProfile;
  Profile shapes;
  Reporter reporter;
};

struct ConfigObject final : nv::IBuilderConfig {
  using Face = nv::IBuilderConfig;
  nv::BuilderFlags flags = 0;
  bool wants_dla = false;
  int level = BuildSettings{}.optimisation_level;
  /// Programs fill a profile in after they have added it, too.
  std::vector<std::shared_ptr<const ProfileObject>> profiles;
  nv::ITimingCache cache;
  Reporter reporter;
};

constexpr nv::BuilderFlags bit(nv::BuilderFlag flag) { return 1U << static_cast<int>(flag); }

struct BuilderObject final : nv::IBuilder {
  using Face = nv::IBuilder;
  static constexpr int first_explicit_era = 10;

  nv::BuilderFlags tf32_bit() const { return 1U << (era >= first_explicit_era ? 6 : 7); }

  nv::INetworkDefinition* create(Definition::Batch batch) const {
    return new NetworkObject(std::make_shared<NetworkState>(batch, era < first_explicit_era, reporter));
  }

  /// The builder's own modes and the configuration's add up.
  std::shared_ptr<Plan> build(const nv::INetworkDefinition* network, const nv::IBuilderConfig* face) const {
    const auto* config = static_cast<const ConfigObject*>(maybe_null(face));
    const nv::BuilderFlags all = flags | (config != nullptr ? config->flags : 0);
    // BF16 is chosen for its range, which TF32 has and FP16 lacks.
    BuildSettings settings{.fp16 = (all & bit(nv::BuilderFlag::kFP16)) != 0,
                           .int8 = (all & bit(nv::BuilderFlag::kINT8)) != 0,
                           .tf32 = (all & (tf32_bit() | bit(nv::BuilderFlag::kBF16))) != 0,
                           .wants_dla = wants_dla || (config != nullptr && config->wants_dla),
                           .gpu_fallback = (all & bit(nv::BuilderFlag::kGPU_FALLBACK)) != 0,
                           .max_batch = max_batch};
    if (config != nullptr) {
      settings.optimisation_level = config->level;
      for (const auto& profile : config->profiles) settings.profiles.push_back(profile->shapes);
    }
    return state_of(network)->definition.build(settings);
  }

  int era = 0;
  int max_batch = 1;
  nv::BuilderFlags flags = 0;
  bool wants_dla = false;
  std::vector<std::shared_ptr<ProfileObject>> profiles;
  Reporter reporter;
};

std::size_t position_of(nv::OptProfileSelector select) {
  return static_cast<std::size_t>(std::clamp(static_cast<int>(select), 0, 2));
}

}  // namespace
}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;

IBuilder* detail::createBuilder(ILogger& logger, int32_t era) noexcept {
  auto* const builder = new BuilderObject;
  builder->era = era;
  builder->reporter = Reporter(maybe_null(&logger));
  return builder;
}

INetworkDefinition* IBuilder::createNetwork() noexcept {
  return attempt<BuilderObject, INetworkDefinition*>(
      this, __func__, nullptr, [](auto& self) { return self.create(Definition::Batch::implicit); });
}

INetworkDefinition* IBuilder::createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
  return attempt<BuilderObject, INetworkDefinition*>(this, __func__, nullptr, [&](auto& self) {
    constexpr int last_implicit_onnx_era = 6;
    if (flags != 0 || self.era >= self.first_explicit_era) return self.create(Definition::Batch::explicit_);
    return self.create(self.era <= last_implicit_onnx_era ? Definition::Batch::implicit
                                                          : Definition::Batch::implicit_unless_onnx);
  });
}

IBuilderConfig* IBuilder::createBuilderConfig() noexcept {
  return attempt<BuilderObject, IBuilderConfig*>(this, __func__, nullptr, [](auto& self) {
    constexpr int first_tf32_era = 7;
    auto* const config = new ConfigObject;
    config->flags = self.era >= first_tf32_era ? self.tf32_bit() : 0;
    config->reporter = self.reporter;
    return config;
  });
}

IOptimizationProfile* IBuilder::createOptimizationProfile() noexcept {
  return attempt<BuilderObject, IOptimizationProfile*>(this, __func__, nullptr, [](auto& self) {
    self.profiles.push_back(std::make_shared<ProfileObject>());
    self.profiles.back()->reporter = self.reporter;
    return self.profiles.back().get();
  });
}

ICudaEngine* IBuilder::buildCudaEngine(INetworkDefinition& network) noexcept {
  return attempt<BuilderObject, ICudaEngine*>(
      this, __func__, nullptr, [&](auto& self) { return make_engine(self.build(&network, nullptr), self.reporter); });
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return attempt<BuilderObject, ICudaEngine*>(
      this, __func__, nullptr, [&](auto& self) { return make_engine(self.build(&network, &config), self.reporter); });
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return attempt<BuilderObject, IHostMemory*>(this, __func__, nullptr, [&](auto& self) {
    return make_host_memory(self.build(&network, &config)->engine().save_bytes());
  });
}

void IBuilder::setMaxBatchSize(int32_t size) noexcept {
  attempt<BuilderObject>(this, __func__, [&](auto& self) { self.max_batch = size; });
}

int32_t IBuilder::getMaxBatchSize() const noexcept {
  return attempt<BuilderObject>(this, __func__, 0, [](auto& self) { return self.max_batch; });
}

void IBuilder::setDefaultDeviceType(DeviceType type) noexcept {
  attempt<BuilderObject>(this, __func__, [&](auto& self) { self.wants_dla = type == DeviceType::kDLA; });
}

void IBuilder::setMode(BuilderFlag flag, bool on) noexcept {
  attempt<BuilderObject>(this, "setting a mode",
                         [&](auto& self) { self.flags = on ? self.flags | bit(flag) : self.flags & ~bit(flag); });
}

bool IBuilder::mode(BuilderFlag flag) const noexcept {
  return attempt<BuilderObject>(this, "a mode query", false, [&](auto& self) { return (self.flags & bit(flag)) != 0; });
}

void IBuilderConfig::setFlags(BuilderFlags flags) noexcept {
  attempt<ConfigObject>(this, __func__, [&](auto& self) { self.flags = flags; });
}

BuilderFlags IBuilderConfig::getFlags() const noexcept {
  return attempt<ConfigObject>(this, __func__, 0U, [](auto& self) { return self.flags; });
}

int32_t IBuilderConfig::addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
  return attempt<ConfigObject>(this, __func__, -1, [&](auto& self) {
    if (profile == nullptr)
      refuse(ferrule::ErrorCode::invalid_argument, "the profile is null", "get one from the builder");
    self.profiles.push_back(static_cast<const ProfileObject*>(profile)->shared_from_this());
    return static_cast<int>(self.profiles.size()) - 1;
  });
}

int32_t IBuilderConfig::getNbOptimizationProfiles() const noexcept {
  return attempt<ConfigObject>(this, __func__, 0, [](auto& self) { return static_cast<int>(self.profiles.size()); });
}

void IBuilderConfig::setDefaultDeviceType(DeviceType type) noexcept {
  attempt<ConfigObject>(this, __func__, [&](auto& self) { self.wants_dla = type == DeviceType::kDLA; });
}

void IBuilderConfig::setBuilderOptimizationLevel(int32_t level) noexcept {
  attempt<ConfigObject>(this, __func__, [&](auto& self) { self.level = level; });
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

}  // namespace nvinfer1
