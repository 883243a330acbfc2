// The last layers of a detector, and how to read boxes from their outputs.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/detector.hpp"
#include "vision/settings.hpp"

namespace ferrule::vision {

using Detections = std::vector<Detection>;

/// What a head is recognised by.
struct Evidence {
  const Engine& engine;
  const DetectorOptions& options;
  EngineInfo info;
  /// For one image of `size`.
  std::vector<TensorInfo> outputs;
  Size size;
  bool channels_last = false;
};

/// One run's outputs, for one image.
class Outputs {
 public:
  Outputs(const Tensors& tensors, Size input_size, float least_score)
      : size(input_size), threshold(least_score), tensors_(tensors) {}

  /// As float32. Throws unless it has the rank of `expected`.
  Tensor reals(const TensorInfo& expected) const;
  /// False for NaN and for the zeros of padding.
  bool passes(float score) const { return score >= threshold && score > 0; }

  Size size;
  float threshold;

 private:
  const Tensors& tensors_;
};

struct Head {
  std::string name;
  /// Boxes are in the input's pixels, in any order.
  std::function<Detections(const Outputs&)> decode;
  /// What such models are usually trained with.
  Preprocessing preprocessing;
  float threshold = 0.5F;
  bool needs_suppression = false;
  /// The side to use if the input's size is open; 0 keeps the image's own.
  std::int64_t usual_side = 0;
};

/// Each gives nothing if the outputs are not of its kind.
std::optional<Head> ssd_head(const Evidence& evidence);
std::optional<Head> nms_head(const Evidence& evidence);
std::optional<Head> detectnet_head(const Evidence& evidence);
std::optional<Head> ultralytics_head(const Evidence& evidence);
std::optional<Head> raw_yolo_head(const Evidence& evidence);

/// From (x, y, x, y), each multiplied by its side of `unit`.
Detection from_corners(const float* corners, Size unit, float score, float class_id);

}  // namespace ferrule::vision
