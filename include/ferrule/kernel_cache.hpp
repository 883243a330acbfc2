// The per-user cache of compiled GPU kernels. A machine that is given it needs only the NVIDIA driver.
#pragma once

#include <cstdint>
#include <string>

#include "ferrule/export.hpp"

namespace ferrule::kernel_cache {

struct Summary {
  std::string folder;
  std::int64_t kernels = 0;
  std::int64_t bytes = 0;
};

FERRULE_API Summary show();
/// These three give the kernels that they removed, wrote or added.
FERRULE_API Summary clear();
FERRULE_API Summary export_to(const std::string& path);
FERRULE_API Summary import_from(const std::string& path);

}  // namespace ferrule::kernel_cache
