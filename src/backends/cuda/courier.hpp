#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/runtime/device.hpp"

namespace ferrule::cuda {

/// Moves host tensors to and from the GPU. The driver copies ordinary memory through a pinned buffer on one core,
/// at a fraction of the bus's rate. So a large tensor goes through pinned buffers of ours, on several.
class Courier {
 public:
  explicit Courier(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  void send(const Tensor& source, void* target, Handle stream);
  /// It may return before `target` is written; waiting for the stream finishes it.
  void fetch(const void* source, const Tensor& target, Handle stream);

 private:
  struct Tray {
    std::shared_ptr<void> memory;
    /// Follows the last copy that used it.
    std::shared_ptr<void> event;
  };

  /// How many threads should share the tensor, each with two trays. 0 leaves it to the driver.
  std::size_t hire(const Tensor& tensor);
  /// Runs `work` on each of the threads, with a stream whose work counts as that of `stream`.
  void share(std::size_t threads, Handle stream, const std::function<void(std::size_t, Handle)>& work);

  std::shared_ptr<Device> device_;
  /// Stands in for cudaStreamPerThread, which on the other threads would mean their own streams.
  std::shared_ptr<void> side_stream_;
  std::shared_ptr<void> handover_;
  std::vector<Tray> trays_;
};

}  // namespace ferrule::cuda
