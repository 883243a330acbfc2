#pragma once

#include "plan/backend.hpp"

namespace ferrule::cuda {

/// Throws ErrorCode::no_device, naming what is missing, if there is no driver or no such GPU, or neither NVRTC nor
/// any cached kernel. Without an ordinal it takes the device of the caller's CUDA context, else device 0.
/// Planning throws the same code if NVRTC is missing and a kernel is not in the cache.
std::shared_ptr<Backend> make_backend(std::optional<int> ordinal,
                                      std::function<std::shared_ptr<void>(std::size_t)> allocator = {});

class Device;
/// Null for a back end of another kind.
std::shared_ptr<Device> device_of(const Backend& backend);

}  // namespace ferrule::cuda
