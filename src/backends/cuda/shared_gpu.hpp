#pragma once

#include "base/gpu.hpp"

namespace ferrule::cuda {

class Device;

/// The device as code outside this back end may use it.
std::shared_ptr<Gpu> share_gpu(std::shared_ptr<Device> device);

}  // namespace ferrule::cuda
