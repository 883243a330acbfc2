// The last layers of a detector, and how to read objects from their outputs.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/detector.hpp"
#include "vision/fragments/boxes.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::vision {

/// What a head is recognised by.
struct Evidence {
  const Engine& engine;
  const DetectorOptions& options;
  EngineInfo info;
  /// For one image of `size`.
  std::vector<TensorInfo> outputs;
  Size size;
  bool channels_last = false;
  /// The number of class names that the model holds, else of those that were given.
  std::int64_t names = 0;
  /// Runs the model on a plain grey image, for heads that shapes do not tell apart. Gives one output, as float32.
  std::function<Tensor(const TensorInfo&)> probe;

  /// An entry of the model's metadata, or nothing.
  std::string stored(const char* key) const;
};

/// A box in the input's pixels. A rotated one is this box, turned by `angle` about its centre.
struct Candidate {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  float score = 0;
  int class_id = 0;
  /// Its place in the head's outputs.
  std::int64_t row = 0;
  float angle = 0;
  /// Whether the outputs gave it in fractions of the input.
  bool was_in_fractions = false;

  fragments::Box corners() const { return {left, top, right, bottom}; }
};

using Candidates = std::vector<Candidate>;

/// One run's outputs, for one image.
struct Outputs {
  const Tensors& tensors;
  /// The name of the head that they are read as.
  const std::string& head;
  Placement placement;
  Size image;
  float threshold = 0;

  /// The input's.
  Size size() const { return {placement.height, placement.width}; }
  /// As float32. Throws unless it has the rank of `expected`, and its extent on `fixed_axis` if that is given.
  Tensor reals(const TensorInfo& expected, std::optional<int> fixed_axis = {}) const;
  /// False for the zeros and negative numbers of padding. Throws for NaN and for a score above `most`.
  bool passes(float score, float most = 1 + fragments::score_slack) const {
    if (!(score <= most)) contradict("a score", score);
    return fragments::passes(score, threshold);
  }
  /// Throws unless the score is from 0 to 1.
  void check_probability(float score) const {
    if (!fragments::is_probability(score)) contradict("a score", score);
  }
  /// Throws unless it is a whole number.
  int class_number(float value) const;

  /// These throw, naming the outputs: the model does not have this head, or its arithmetic has failed.
  [[noreturn]] void contradict(std::string_view what, float value) const;
  [[noreturn]] void contradict(std::string_view finding) const;
};

/// Adds to each detection what the outputs hold for the candidate that it was made from.
using Completion = std::function<void(const Outputs&, std::span<const Candidate>, std::span<Detection>)>;

struct Head {
  std::string name;
  /// In any order.
  std::function<Candidates(const Outputs&)> decode;
  /// What such models are usually trained with.
  Preprocessing preprocessing;
  float threshold = 0.5F;
  bool needs_suppression = false;
  bool is_rotated = false;
  /// The side to use if the input's size is open; 0 keeps the image's own.
  std::int64_t usual_side = 0;
  /// Whether that is the image's shorter side, and the longer one follows it.
  bool keeps_aspect = false;
  std::vector<Completion> completions;
};

/// Each gives nothing if the outputs are not of its kind.
std::optional<Head> ssd_head(const Evidence& evidence);
std::optional<Head> nms_head(const Evidence& evidence);
std::optional<Head> detectnet_head(const Evidence& evidence);
std::optional<Head> detr_head(const Evidence& evidence);
std::optional<Head> table_head(const Evidence& evidence);
std::optional<Head> raw_yolo_head(const Evidence& evidence);

/// With the usual settings of the YOLO family.
Head yolo_head(std::string name, std::function<Candidates(const Outputs&)> decode);

/// Each name with its type.
std::string describe(std::span<const TensorInfo> tensors);
bool name_has(const TensorInfo& tensor, std::string_view word);

/// From (x, y, x, y).
inline Candidate from_corners(const float* corners, float score, int class_id, std::int64_t row) {
  return {corners[0], corners[1], corners[2], corners[3], score, class_id, row};
}
inline Candidate from_centre(const fragments::CentredBox& box, float score, int class_id, std::int64_t row) {
  const auto [left, top, right, bottom] = box.corners();
  return {left, top, right, bottom, score, class_id, row};
}
/// From (x, y, width, height).
inline Candidate from_centre(const float* box, float score, int class_id, std::int64_t row) {
  return from_centre({box[0], box[1], box[2], box[3]}, score, class_id, row);
}

/// Whether there are boxes, and all are in fractions of the input.
bool are_in_fractions(const Candidates& found);
/// Throws if a box lies far outside the range of fractions.
void scale_fractions(Candidates& found, const Outputs& outputs);
/// Throws if a box's corners are out of order, as they are when a centre and a size have been taken for them.
void check_corners(const Candidates& found, const Outputs& outputs);

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// With the best first. Equal scores keep their order.
Candidates ranked(const Candidates& found);
/// Non-maximum suppression within each class, of candidates with the best first.
Candidates suppress(const Candidates& best_first, float iou);
Candidates suppress_rotated(const Candidates& best_first, float iou);

}  // namespace ferrule::vision
