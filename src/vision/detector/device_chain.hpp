#pragma once

#include <list>
#include <memory>

#include "base/fork.hpp"
#include "vision/detector/detector_input.hpp"
#include "vision/heads/box_selector.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::vision {

/// Runs a detector on a GPU: the frames' preparation, the network and, for a YOLO, the choice of boxes are one plan.
/// Any thread may use it.
class DeviceChain {
 public:
  /// What the GPU does with the network's outputs.
  struct Decoding {
    /// Null to bring the outputs back.
    std::shared_ptr<const BoxSelector> selector;
    /// The output that stays there for masks to be made of, if there is one.
    std::string prototypes;
  };

  /// The device must be able to fill the input.
  DeviceChain(Engine engine, std::shared_ptr<const FrameDevice> device, DetectorInput input, InputLayout layout,
              Decoding decoding);

  /// Stands in for Detector::prepare.
  void prepare(const Surface& frame, Tensors& inputs) const;
  /// Whether `prepare` made these.
  static bool takes(const Tensors& inputs);
  /// Whether two of those come to one size.
  static bool can_join(const Tensors& one, const Tensors& other);
  /// Runs them as one batch, and gives each one's outputs.
  std::vector<Tensors> run(std::span<const Tensors> inputs) const;
  /// Makes all that a batch of so many frames needs, if the input's size does not depend on theirs.
  void reserve(std::size_t frames) const;

 private:
  /// For batches of one size.
  struct Batch {
    /// Null if no one plan can run it.
    std::shared_ptr<const JoinedContext::Joined> joined;
    /// In the engine's order. Those that go to the host are empty.
    std::vector<Tensor> outputs;
  };

  /// For inputs of one size. Smaller batches use the first rows, so the addresses stay the same from run to run.
  struct Buffers {
    Size size;
    FrameTable frame_table;
    Tensors inputs;
    std::vector<TensorInfo> output_types;
    /// Those that stay on the GPU.
    Tensors outputs;
    BoxSelector::Workspace workspace;
    /// By their number of rows.
    std::map<std::int64_t, Batch> batches;

    std::int64_t rows() const { return frame_table.rows(); }
  };

  /// What one run needs for itself.
  struct Lane {
    /// The most recently used come first.
    std::list<Buffers> buffers;
    /// Cleared once a network has proved to need more than one plan for a run.
    bool can_join = true;
    /// It comes last, so that its work ends before the buffers go.
    JoinedContext context;
  };

  Buffers make_buffers(std::int64_t rows, Size size) const;
  Buffers& buffers_for(Lane& lane, std::int64_t rows, Size size) const;
  Batch make_batch(const Lane& lane, const Buffers& buffers, std::int64_t rows) const;
  /// For a network whose shapes depend on data, which visits the host anyway.
  std::vector<Tensors> run_apart(std::span<const PlacedFrame> frames) const;
  std::vector<Tensors> run_in(Lane& lane, std::span<const PlacedFrame> frames) const;
  void add_decoded(const Buffers& buffers, std::int64_t image, Tensors& results) const;

  Engine engine_;
  std::shared_ptr<const FrameDevice> device_;
  DetectorInput input_;
  InputLayout layout_;
  Decoding decoding_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace ferrule::vision
