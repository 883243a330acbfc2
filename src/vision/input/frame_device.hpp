// Preparing frames on a GPU.
#pragma once

#include <span>

#include "base/gpu.hpp"
#include "vision/fragments/jobs.hpp"
#include "vision/image/surface.hpp"
#include "vision/input/input_layout.hpp"

namespace ferrule::vision {

/// A frame in the GPU's memory, and where it goes in an input.
struct PlacedFrame {
  Surface surface;
  Geometry geometry;
};

/// Tells a preparation where its frames are. The host writes the first, and the GPU copies that.
struct FrameTable {
  Tensor on_host;
  Tensor on_gpu;

  std::int64_t rows() const { return on_host.shape()[0]; }
  /// The frames must stay until the preparation has run.
  void describe(std::span<const PlacedFrame> frames) const;
};

/// An engine's GPU, with the kernels that read frames. Any thread may use it.
class FrameDevice {
 public:
  explicit FrameDevice(std::shared_ptr<Gpu> gpu);
  /// Null for an engine on the CPU. Also, with a note, where the kernels can be neither compiled nor found in the
  /// cache.
  static std::shared_ptr<const FrameDevice> open(const Engine& engine, const Log& log = {});

  const std::shared_ptr<Gpu>& gpu() const { return gpu_; }

  /// Whether `place` and `preparation` can make this input. If not, a Preprocessor must.
  static bool can_fill(const InputLayout& layout);
  /// A frame on the host is sent to the GPU, so the caller may write over it afterwards.
  PlacedFrame place(const Surface& frame, const InputLayout& layout) const;
  FrameTable frame_table(std::int64_t rows) const;
  /// Fills a dense batch on the GPU from the frames that `table` describes at the time. They all come to its `size`.
  Gpu::Fragment preparation(const FrameTable& table, const Tensor& batch, const InputLayout& layout, Size size) const;
  /// Fills a new batch, and waits.
  Tensor batch(std::span<const PlacedFrame> frames, const InputLayout& layout) const;

  /// The image that a frame on this GPU shows, on the host.
  Tensor fetch_image(const Surface& frame) const;

 private:
  void check_readable(const Surface& frame) const;
  /// Keeps the order of its channels in memory.
  Tensor send(const Tensor& plane) const;

  std::shared_ptr<Gpu> gpu_;
  std::vector<Gpu::Kernel> kernels_;
};

/// As the kernels name it. Nothing for a type that they do not take.
std::optional<fragments::Element> element_of(DType dtype);

/// The image that a frame shows, on the host. `device` may be null if the frame is there already.
Tensor host_image(const Surface& frame, const FrameDevice* device);

}  // namespace ferrule::vision
