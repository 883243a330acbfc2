// The plugins of C++ programs, as the core sees them.
#pragma once

#include "library/objects.hpp"

namespace ferrule::tensorrt {

/// Each gives null for null.
std::shared_ptr<Plugin> borrow(nv::IPlugin* plugin);
std::shared_ptr<Plugin> own(nv::IPluginV2* plugin);
std::shared_ptr<Plugin> own(nv::IPluginV3* plugin);
std::shared_ptr<Plugin> clone_of(nv::IPluginV2* plugin);
std::shared_ptr<Plugin> clone_of(nv::IPluginV3* plugin);

/// Copies their data.
Fields fields_of(const nv::PluginFieldCollection* collection);

/// Null unless it is one of the built-in plugins.
const StockLayer* as_stock(const nv::IPluginV2* plugin);
std::vector<nv::IPluginCreator*> make_stock_creators();

}  // namespace ferrule::tensorrt
