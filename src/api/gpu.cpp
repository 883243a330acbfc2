#include "api/access.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/cuda/shared_gpu.hpp"

namespace ferrule {

std::shared_ptr<Gpu> gpu_of(const Engine& engine) {
  std::shared_ptr<cuda::Device> device = cuda::device_of(Access::runtime(engine)->backend());
  return device ? cuda::share_gpu(std::move(device)) : nullptr;
}

}  // namespace ferrule
