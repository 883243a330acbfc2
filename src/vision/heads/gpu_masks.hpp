#pragma once

#include <list>

#include "base/fork.hpp"
#include "base/gpu.hpp"
#include "vision/heads/instances.hpp"

namespace ferrule::vision {

/// Makes masks from prototypes that are on the GPU, so that only the masks come back. Any thread may use it.
class GpuMasks {
 public:
  explicit GpuMasks(std::shared_ptr<Gpu> gpu);

  /// `planes` is [1, prototypes, height, width], perhaps with its channels last in memory. `weights` has a row for each
  /// of `found`. False if a value is not finite.
  bool make(const Outputs& outputs, const Tensor& planes, std::span<const float> weights,
            std::span<Detection> found) const;
  Gpu& gpu() const { return *gpu_; }

 private:
  /// The image's size, the planes', and the placement. A video's frames all have the same.
  using Key = std::array<double, 10>;

  /// A Sample for each column of the image and then for each row, on the GPU.
  Tensor samples_for(const Outputs& outputs, Size planes) const;
  bool make_group(const Outputs& outputs, const Tensor& planes, const float* weights, std::span<Detection> found) const;

  std::shared_ptr<Gpu> gpu_;
  std::vector<Gpu::Kernel> kernels_;
  mutable Mutex mutex_;
  /// The newest come first.
  mutable std::list<std::pair<Key, Tensor>> samples_;
};

}  // namespace ferrule::vision
