#pragma once

#include <cstdlib>

#include "backends/cuda/backend.hpp"
#include "ferrule/error.hpp"

namespace ferrule::testing {

/// Null if this machine has no GPU with that tier. An empty name means the card's own.
inline std::shared_ptr<Backend> gpu_backend(const char* tier) {
  setenv("FERRULE_CUDA_TIER", tier, 1);  // NOLINT(concurrency-mt-unsafe)
  try {
    return cuda::make_backend(std::nullopt);
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::no_device) throw;
    return nullptr;
  }
}

}  // namespace ferrule::testing
