// Ferrule's built-in detection plugins, for programs that add them to a network themselves.
#pragma once

#include "library/objects.hpp"

namespace ferrule::tensorrt {

/// What `Definition::add_plugin` takes.
struct PluginLayer {
  std::string operation;
  LayerAttributes attributes;
  int outputs = 1;
};

std::vector<nv::IPluginCreator*> stock_creators();
/// Nothing unless one of those creators made it.
std::optional<PluginLayer> stock_layer(const nv::IPluginV2& plugin);

}  // namespace ferrule::tensorrt
