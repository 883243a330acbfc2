// Preparing frames on a GPU.
#pragma once

#include <span>

#include "base/gpu.hpp"
#include "vision/image/surface.hpp"
#include "vision/input/input_layout.hpp"

namespace ferrule::vision {

/// A frame in the GPU's memory, and where it goes in an input.
struct PlacedFrame {
  Surface surface;
  Geometry geometry;
};

/// An engine's GPU, with the kernel that reads frames. Any thread may use it.
class FrameDevice {
 public:
  explicit FrameDevice(std::shared_ptr<Gpu> gpu);
  /// Null for an engine on the CPU. Also, with a note, where the kernel can be neither compiled nor found in the cache.
  static std::shared_ptr<const FrameDevice> open(const Engine& engine, const Log& log = {});

  const std::shared_ptr<Gpu>& gpu() const { return gpu_; }

  /// Whether `place` and `fill` can make this input. If not, a Preprocessor must.
  static bool can_fill(const InputLayout& layout);
  /// A frame on the host is sent to the GPU, so the caller may write over it afterwards.
  PlacedFrame place(const Surface& frame, const InputLayout& layout) const;
  /// Starts filling a dense batch on the GPU. The frames all come to its size, and must stay until `stream` has passed.
  void fill(const Tensor& batch, std::span<const PlacedFrame> frames, const InputLayout& layout, Stream stream) const;
  /// Fills a new one, and waits.
  Tensor batch(std::span<const PlacedFrame> frames, const InputLayout& layout) const;

  /// The image that a frame on this GPU shows, on the host.
  Tensor fetch_image(const Surface& frame) const;

 private:
  void check_readable(const Surface& frame) const;
  /// Keeps the order of its channels in memory.
  Tensor send(const Tensor& plane) const;

  std::shared_ptr<Gpu> gpu_;
  Gpu::Kernel prepare_;
};

/// The image that a frame shows, on the host. `device` may be null if the frame is there already.
Tensor host_image(const Surface& frame, const FrameDevice* device);

}  // namespace ferrule::vision
