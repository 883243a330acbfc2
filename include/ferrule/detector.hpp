// Finding objects in images. It is in the library ferrule_vision; docs/detection.md is its manual.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/engine.hpp"
#include "ferrule/surface.hpp"
#include "ferrule/vision.hpp"

namespace ferrule::vision {

struct Keypoint {
  float x = 0;
  float y = 0;
  /// As the model gives it; 1 if it gives none.
  float score = 0;
};

struct FERRULE_API RotatedBox {
  float centre_x = 0;
  float centre_y = 0;
  float width = 0;
  float height = 0;
  /// In radians, from the x axis towards the y axis, so clockwise on a screen.
  float angle = 0;

  /// x and y of each, in order round the box.
  std::array<std::array<float, 2>, 4> corners() const;
};

/// The pixels of one object, at the image's own resolution.
struct Mask {
  /// Where `pixels` starts in the image.
  std::int64_t left = 0;
  std::int64_t top = 0;
  /// bool[height, width], of about the box's size.
  Tensor pixels;
};

/// An object, in the original image's pixels. Its box is upright and lies within the image.
struct Detection {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  float score = 0;
  /// As the model numbers its classes.
  int class_id = 0;
  /// These three are there if the model gives them.
  std::optional<Mask> mask;
  std::vector<Keypoint> keypoints;
  std::optional<RotatedBox> rotated;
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
  /// The name of each class. Default: those that the engine holds.
  std::vector<std::string> labels;
  /// The classes to report, each by its name or its number. Default: all.
  std::vector<std::string> classes;
  /// The most images in one run of the engine, if its model allows a batch. Default: 16 on a GPU, and 1 on a CPU.
  int batch = 0;
  /// Whether an engine's GPU also prepares each image and chooses the boxes. Default: it does.
  std::optional<bool> on_device;
};

/// It is immutable, any thread may use it, and copies share it.
class FERRULE_API Detector {
 public:
  /// Recognises the head from the engine's outputs. Throws ErrorCode::unsupported, naming them, if it cannot.
  explicit Detector(const Engine& engine, const DetectorOptions& options = {});

  /// The best come first. Throws if the outputs contradict the head, as a score above 1 or a NaN does. The image may
  /// be in the memory of the engine's GPU, and is then read on CUDA's default stream.
  std::vector<Detection> detect(const Tensor& image) const;
  std::vector<Detection> detect(const Surface& frame) const;
  /// A list for each image. They may differ in size.
  std::vector<std::vector<Detection>> detect_all(std::span<const Tensor> images) const;
  std::vector<std::vector<Detection>> detect_frames(std::span<const Surface> frames) const;
  /// On a GPU, makes now the memory, kernels and CUDA graphs for up to so many frames at a time. Otherwise each size of
  /// batch makes its own when it first comes. It does nothing if the input's size follows the image's.
  void reserve(std::size_t frames) const;
  /// The image that a frame shows, on the host, as `draw_detections` needs it.
  Tensor image_of(const Surface& frame) const;

  /// The three steps of `detect`, for callers who overlap them. `prepare` writes over the tensors that `inputs` holds
  /// from an earlier image of the same size, and else puts new ones there.
  void prepare(const Tensor& image, Tensors& inputs) const;
  /// The same, but it leaves to `run` what the device does faster, so Engine::run does not take these inputs.
  void prepare_for_run(const Tensor& image, Tensors& inputs) const;
  void prepare_for_run(const Surface& frame, Tensors& inputs) const;
  /// Gives each image's outputs, for `decode`. It runs them in batches.
  std::vector<Tensors> run(std::span<const Tensors> inputs) const;
  /// It reads only the image's size, so a Surface's `pixels` serve.
  std::vector<Detection> decode(const Tensors& outputs, const Tensor& image) const;

  /// Such as `SSD` or `YOLOv8`.
  std::string head() const;
  /// What it uses, defaults included.
  Preprocessing preprocessing() const;
  /// The class names that were given, else those that the engine holds, if any.
  std::vector<std::string> labels() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// A colour copy of `image` with each box, its class and score, and its mask or key points.
FERRULE_API Tensor draw_detections(const Tensor& image, std::span<const Detection> detections,
                                   std::span<const std::string> labels = {});

}  // namespace ferrule::vision
