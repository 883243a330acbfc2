#pragma once

#include <memory>

#include "base/fork.hpp"
#include "vision/detector_input.hpp"
#include "vision/fragments.hpp"

namespace ferrule::vision {

/// Runs a detector's engine between its two fragments, with everything between them in the device's memory. So bytes
/// go to a GPU, not floats, and only each row's best class comes back. Any thread may use it.
class DeviceChain {
 public:
  /// The input must be one that can_prepare. `scored` is the head's only decoder, if it has such a one.
  DeviceChain(Engine engine, const DetectorInput& input, const Preprocessing& settings,
              const std::optional<ScoredRows>& scored);

  /// Stands in for Detector::prepare. A host image is resized there, which is cheaper than sending all of it.
  void prepare(const Tensor& image, Tensors& inputs) const;
  /// Whether `prepare` made these.
  static bool takes(const Tensors& inputs);
  /// They may have been joined into a batch.
  Tensors run(const Tensors& inputs) const;

 private:
  /// What one run needs for itself. The addresses stay the same from run to run.
  struct Lane {
    /// The source's key, its shape, and the preparation of frames of that shape.
    std::map<std::string, Context> preparations;
    std::optional<Context> network;
    std::optional<Context> summary;
    /// By the size of the batch.
    std::map<std::int64_t, Tensors> inputs;
    std::map<std::int64_t, Tensors> outputs;
  };

  Engine build_fragment(const Network& fragment) const;
  FrameGeometry geometry_of(Size frame) const;
  /// What `to_canvas_` does, on several threads and in one pass. False for an image or settings that need more.
  bool fill_canvas_quickly(const Tensor& canvas, const Tensor& image) const;
  Context& preparation(Lane& lane, const std::string& key, const Shape& frames) const;
  Tensors run_in(Lane& lane, const std::string& key, const Tensor& frames) const;

  Engine engine_;
  DetectorInput input_;
  Settings settings_;
  /// Resizes into uint8[1, height, width, 3], and does nothing else.
  Preprocessor to_canvas_;
  std::optional<ScoredRows> scored_;
  std::optional<Engine> summary_;
  mutable Mutex mutex_;
  mutable std::vector<Lane> idle_;
};

}  // namespace ferrule::vision
