#pragma once

#include <array>
#include <string_view>

#include "backends/cuda/runtime/device.hpp"

namespace ferrule::cuda {

/// Checks the tensors of one run. A wrong pointer would fault in a kernel, which ends CUDA for the whole process.
/// Needs the device's Scope.
class PointerCheck {
 public:
  explicit PointerCheck(const Device& device) : ordinal_(device.properties().ordinal) {}

  /// Throws if a tensor that is said to be on the GPU is not, in whole, on this one. `role` is "input" or "output".
  void operator()(const Tensor& tensor, std::string_view role, std::size_t index);

 private:
  int ordinal_;
  /// The last allocations that passed. Frameworks carve many tensors from one, and those need no call of the driver.
  std::array<std::span<const char>, 4> passed_;
};

/// Whether CUDA allocated or registered the address, which for host memory means that it is pinned.
bool is_known_to_cuda(const void* address);

}  // namespace ferrule::cuda
