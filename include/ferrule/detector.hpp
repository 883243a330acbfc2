// Finding objects in images. It is in the library ferrule_vision; docs/detection.md is its manual.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/engine.hpp"
#include "ferrule/vision.hpp"

namespace ferrule::vision {

/// A box in the original image's pixels, and within it.
struct Detection {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  float score = 0;
  /// As the model numbers its classes.
  int class_id = 0;
};

struct DetectorOptions {
  /// An empty field is taken from the engine, else from what such models are usually trained with.
  Preprocessing preprocessing;
  /// The least score to report. Its default depends on the head.
  std::optional<float> threshold;
  /// Where the model leaves suppression to its user: the overlap above which a box yields to a better one of its class.
  float iou = 0.45F;
  /// For raw YOLOv3 heads: widths and heights in the input's pixels, those of the finest grid first.
  std::vector<float> anchors;
  /// For a graph that ends in NMS: whether its boxes are (y, x, y, x). Default: if its input has channels last.
  std::optional<bool> y_first;
};

/// It is immutable, any thread may use it, and copies share it.
class FERRULE_API Detector {
 public:
  /// Recognises the head from the engine's outputs. Throws ErrorCode::unsupported, naming them, if it cannot.
  explicit Detector(const Engine& engine, const DetectorOptions& options = {});

  /// The best come first.
  std::vector<Detection> detect(const Tensor& image) const;
  /// What `detect` does before and after Engine::run, for callers who overlap the three. `prepare` writes over
  /// the tensor that `inputs` holds from an earlier image of the same size, and else puts a new one there.
  void prepare(const Tensor& image, Tensors& inputs) const;
  std::vector<Detection> decode(const Tensors& outputs, const Tensor& image) const;

  /// Such as `SSD` or `YOLOv8`.
  std::string head() const;
  /// What it uses, defaults included.
  Preprocessing preprocessing() const;
  /// The class names that the engine holds, if any.
  std::vector<std::string> labels() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// A colour copy of `image` with each box, its class and its score.
FERRULE_API Tensor draw_detections(const Tensor& image, std::span<const Detection> detections,
                                   std::span<const std::string> labels = {});

}  // namespace ferrule::vision
