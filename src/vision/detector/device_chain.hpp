#pragma once

#include <memory>

#include "base/fork.hpp"
#include "vision/detector/detector_input.hpp"
#include "vision/heads/box_selector.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::vision {

/// Runs a detector on a GPU: the frames' preparation, the network and, for a YOLO, the choice of boxes follow each
/// other on one stream. Any thread may use it.
class DeviceChain {
 public:
  /// The device must be able to fill the input. Without a `selector`, all the outputs come back.
  DeviceChain(Engine engine, std::shared_ptr<const FrameDevice> device, DetectorInput input, InputLayout layout,
              std::shared_ptr<const BoxSelector> selector);

  /// Stands in for Detector::prepare.
  void prepare(const Surface& frame, Tensors& inputs) const;
  /// Whether `prepare` made these.
  static bool takes(const Tensors& inputs);
  /// Whether two of those come to one size.
  static bool can_join(const Tensors& one, const Tensors& other);
  /// Runs them as one batch, and gives each one's outputs.
  std::vector<Tensors> run(std::span<const Tensors> inputs) const;

 private:
  /// For batches of one shape. The addresses stay the same from run to run.
  struct Buffers {
    Tensors inputs;
    /// Empty if their shapes depend on data.
    Tensors outputs;
    BoxSelector::Workspace workspace;
  };

  /// What one run needs for itself.
  struct Lane {
    /// By the batch, the height and the width.
    std::map<std::array<std::int64_t, 3>, Buffers> buffers;
    Context context;
    /// It comes last, so that its work ends before the buffers go.
    std::shared_ptr<void> stream;
  };

  std::vector<Tensors> run_network(std::span<const PlacedFrame> frames) const;
  const Buffers& buffers_for(Lane& lane, std::int64_t rows, Size size) const;
  std::vector<Tensors> run_and_select(Lane& lane, std::span<const PlacedFrame> frames) const;
  Tensors results_of(const Buffers& buffers, std::int64_t image) const;

  Engine engine_;
  std::shared_ptr<const FrameDevice> device_;
  DetectorInput input_;
  InputLayout layout_;
  std::shared_ptr<const BoxSelector> selector_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace ferrule::vision
