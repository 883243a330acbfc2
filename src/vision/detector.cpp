#include "ferrule/detector.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "vision/head.hpp"
#include "vision/image_axes.hpp"
#include "vision/labels.hpp"

namespace ferrule::vision {
namespace {

TensorInfo image_input(const Engine& engine) {
  const std::vector<TensorInfo> inputs = engine.inputs();
  if (inputs.size() != 1 || image_axes(inputs[0]).height < 0) {
    std::string found;
    for (const TensorInfo& input : inputs) found += join(found.empty() ? "" : ", ", quote(input.name), " ", input.type);
    fail(ErrorCode::unsupported, join("a detector has one input, an image, but this model has ", found),
         "run it with `ferrule run` or Engine::run, and read its outputs yourself");
  }
  return inputs[0];
}

/// Gives each open side of the input a length, if `size` has one.
void fill_size(TensorInfo& input, Size size) {
  const ImageAxes axes = image_axes(input);
  Shape& shape = input.type.shape;
  if (shape[axes.height] < 0 && size.height > 0) shape[axes.height] = size.height;
  if (shape[axes.width] < 0 && size.width > 0) shape[axes.width] = size.width;
}

/// The size that the engine was built for, else the one that Ultralytics' exporter notes.
Size known_size(const TensorInfo& input, const EngineInfo& info) {
  const ImageAxes axes = image_axes(input);
  const auto built = info.shapes.find(input.name);
  if (built != info.shapes.end() && built->second.rank() == input.type.shape.rank()) {
    return {built->second[axes.height], built->second[axes.width]};
  }
  const auto noted = info.metadata.find("imgsz");
  if (noted == info.metadata.end() || noted->second.size() < 2) return {};
  const auto sides = parse_numbers(std::string_view(noted->second).substr(1, noted->second.size() - 2));
  if (!sides || !std::ranges::all_of(*sides, [](float side) { return side >= 1 && side < 1e5F; })) return {};
  return {std::lround(sides->front()), std::lround(sides->back())};
}

Head recognise(const Engine& engine, const DetectorOptions& options, TensorInfo input) {
  // Where the size is open, any that every stride divides will show what the outputs are.
  fill_size(input, {640, 640});
  const ImageAxes axes = image_axes(input);
  Shape shape = input.type.shape;
  if (axes.batch >= 0) shape[axes.batch] = 1;
  const Evidence evidence{.engine = engine,
                          .options = options,
                          .info = engine.info(),
                          .outputs = engine.outputs({{input.name, shape}}),
                          .size = {shape[axes.height], shape[axes.width]},
                          .channels_last = axes.channel > axes.width};
  if (!options.anchors.empty()) return *raw_yolo_head(evidence);
  for (const auto match : {ssd_head, nms_head, detectnet_head, ultralytics_head, raw_yolo_head}) {
    if (std::optional<Head> head = match(evidence)) return *head;
  }
  std::string found;
  for (const TensorInfo& output : evidence.outputs) {
    found += join(found.empty() ? "" : ", ", quote(output.name), " ", output.type);
  }
  fail(ErrorCode::unsupported, join("these outputs are not a detection head that Ferrule knows: ", found),
       "it knows SSD, DetectNet, graphs that end in NMS, Ultralytics' upright boxes and raw YOLOv3; "
       "`ferrule run --save` gives the outputs of any other to decode");
}

float area(const Detection& box) { return (box.right - box.left) * (box.bottom - box.top); }

bool overlaps(const Detection& a, const Detection& b, float iou) {
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  return width > 0 && height > 0 && width * height > iou * (area(a) + area(b) - width * height);
}

Detections suppress(const Detections& best_first, float iou) {
  constexpr std::size_t most_kept = 300;
  Detections kept;
  for (const Detection& box : best_first) {
    if (kept.size() == most_kept) break;
    const auto hides = [&](const Detection& other) {
      return other.class_id == box.class_id && overlaps(other, box, iou);
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(box);
  }
  return kept;
}

void move_to_image(Detection& box, const Placement& placement, const Shape& image) {
  const auto back = [](float& at, double offset, double scale, std::int64_t side) {
    at = static_cast<float>(std::clamp((at - offset) / scale, 0.0, static_cast<double>(side)));
  };
  for (float* x : {&box.left, &box.right}) back(*x, placement.offset_x, placement.scale_x, image[1]);
  for (float* y : {&box.top, &box.bottom}) back(*y, placement.offset_y, placement.scale_y, image[0]);
}

}  // namespace

Tensor Outputs::reals(const TensorInfo& expected) const {
  const auto found = tensors_.find(expected.name);
  if (found == tensors_.end() || found->second.shape().rank() != expected.type.shape.rank()) {
    fail(ErrorCode::invalid_argument, join("the outputs lack ", quote(expected.name), " ", expected.type),
         "pass what the detector's engine gave for one image");
  }
  return found->second.as(DType::f32);
}

Detection from_corners(const float* corners, Size unit, float score, float class_id) {
  const auto width = static_cast<float>(unit.width);
  const auto height = static_cast<float>(unit.height);
  return {.left = corners[0] * width,
          .top = corners[1] * height,
          .right = corners[2] * width,
          .bottom = corners[3] * height,
          .score = score,
          .class_id = class_id >= 0 && class_id < 1e9F ? static_cast<int>(class_id) : -1};
}

struct Detector::State {
  Engine engine;
  std::string input;
  Head head;
  Preprocessor preprocessor;
  float iou = 0;
};

Detector::Detector(const Engine& engine, const DetectorOptions& options) {
  const EngineInfo info = engine.info();
  const Preprocessing chosen = with_stored(options.preprocessing, info.metadata);
  const bool chooses_size = !chosen.crop.empty() || (!chosen.resize.empty() && chosen.resize != "letterbox");
  TensorInfo input = image_input(engine);
  if (!chooses_size) fill_size(input, known_size(input, info));
  Head head = recognise(engine, options, input);
  if (!chooses_size) fill_size(input, {head.usual_side, head.usual_side});

  Preprocessing usual = head.preprocessing;
  // Detectors are trained through OpenCV or TensorFlow, whose resizing does not smooth.
  usual.filter = "linear";
  if (input.type.dtype == DType::u8) usual.mean = usual.scale = "";
  if (input.type.shape.rank() == 4 && input.type.shape[image_axes(input).channel] == 1) usual.mean = "";
  head.preprocessing = with_stored(chosen, to_metadata(usual));
  head.threshold = options.threshold.value_or(head.threshold);
  state_ =
      std::make_shared<State>(State{engine, input.name, head, Preprocessor(input, head.preprocessing), options.iou});
}

void Detector::prepare(const Tensor& image, Tensors& inputs) const {
  Tensor& input = inputs[state_->input];
  const TensorType type = state_->preprocessor.type(1, image);
  if (input.type() != type) input = Tensor(type);
  state_->preprocessor.fill(input, 0, image);
}

std::vector<Detection> Detector::decode(const Tensors& outputs, const Tensor& image) const {
  const Head& head = state_->head;
  const Placement placement = state_->preprocessor.placement(image);
  Detections found = head.decode(Outputs(outputs, {placement.height, placement.width}, head.threshold));
  std::erase_if(found, [](const Detection& box) { return box.class_id < 0 || !std::isfinite(area(box)); });
  std::ranges::stable_sort(found, std::greater<>(), &Detection::score);
  if (head.needs_suppression) found = suppress(found, state_->iou);
  for (Detection& box : found) move_to_image(box, placement, image.shape());
  std::erase_if(found, [](const Detection& box) { return box.right <= box.left || box.bottom <= box.top; });
  return found;
}

std::vector<Detection> Detector::detect(const Tensor& image) const {
  Tensors inputs;
  prepare(image, inputs);
  return decode(state_->engine.run(inputs), image);
}

std::string Detector::head() const { return state_->head.name; }
Preprocessing Detector::preprocessing() const { return state_->head.preprocessing; }
std::vector<std::string> Detector::labels() const { return stored_labels(state_->engine.info().metadata); }

}  // namespace ferrule::vision
