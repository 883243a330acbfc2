#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "footage.hpp"
#include "json.hpp"
#include "model.hpp"
#include "vision/detector_input.hpp"

namespace ferrule::cli {
namespace {

using vision::Detection;
using Labels = std::vector<std::string>;

/// It is tuned for one frame at a time, whatever batch the model declares.
Engine engine_for_frames(const Model& model, const Shapes& given) {
  if (!given.empty()) return model.build(given);
  if (model.is_engine()) return model.engine({});
  const Shapes shapes = vision::DetectorInput(model.inputs()).shapes(1);
  const auto is_known = [](const auto& input) { return input.second.is_concrete(); };
  return model.engine(std::ranges::all_of(shapes, is_known) ? shapes : Shapes{});
}

void describe(const vision::Detector& detector) {
  note(join("the head is ", detector.head(), ", and images are prepared with", flags_of(detector.preprocessing())));
}

double cut(double value, double parts) { return std::round(value * parts) / parts; }
double pixels(float value) { return cut(value, 100); }

/// As COCO has it: down each column of the image in turn, the lengths of runs outside and inside, outside first.
std::vector<std::int64_t> run_lengths(const vision::Mask& mask, std::int64_t height, std::int64_t width) {
  const auto inside = mask.pixels.values<const bool>();
  const std::int64_t rows = mask.pixels.shape()[0];
  const std::int64_t columns = mask.pixels.shape()[1];
  std::vector<std::int64_t> lengths;
  std::int64_t end = 0;
  for (std::int64_t x = 0; x < columns; ++x) {
    for (std::int64_t y = 0; y < rows; ++y) {
      if (!inside[y * columns + x]) continue;
      const std::int64_t position = (mask.left + x) * height + mask.top + y;
      if (lengths.empty() || position != end) lengths.insert(lengths.end(), {position - end, 0});
      ++lengths.back();
      end = position + 1;
    }
  }
  if (end < height * width) lengths.push_back(height * width - end);
  return lengths;
}

Json to_json(const Detection& box, const Labels& labels, const Shape& image) {
  Json object =
      Json::object({{"class", box.class_id},
                    {"label", vision::class_name(box.class_id, labels)},
                    {"score", cut(box.score, 1e5)},
                    {"box", std::vector{pixels(box.left), pixels(box.top), pixels(box.right), pixels(box.bottom)}}});
  if (const auto& turned = box.rotated) {
    object.set("rotated", std::vector{pixels(turned->centre_x), pixels(turned->centre_y), pixels(turned->width),
                                      pixels(turned->height), cut(turned->angle, 1e5)});
    Json corners = Json::array();
    for (const auto [x, y] : turned->corners()) corners.push(std::vector{pixels(x), pixels(y)});
    object.set("corners", corners);
  }
  if (!box.keypoints.empty()) {
    Json points = Json::array();
    for (const auto [x, y, score] : box.keypoints) points.push(std::vector{pixels(x), pixels(y), cut(score, 1e5)});
    object.set("keypoints", points);
  }
  if (box.mask) {
    object.set("mask", Json::object({{"size", std::vector{image[0], image[1]}},
                                     {"counts", Json::integers(run_lengths(*box.mask, image[0], image[1]))}}));
  }
  return object;
}

void print_json(const Footage& footage, const Frame& frame, const std::vector<Detection>& found, const Labels& labels) {
  const Shape& shape = frame.image.shape();
  Json list = Json::array();
  for (const Detection& box : found) list.push(to_json(box, labels, shape));
  Json line = Json::object({{"frame", frame.index}, {"width", shape[1]}, {"height", shape[0]}, {"detections", list}});
  if (frame.path.empty()) {
    line.set("time", cut(frame.timing.seconds, 1e6));
    line.set("source", footage.shown_name(frame.source));
  } else {
    line.set("file", frame.path);
  }
  print(line.text());
}

void print_text(const Footage& footage, const Frame& frame, const std::vector<Detection>& found, const Labels& labels) {
  print(join(printable(footage.describe(frame)), ": ", found.size(), " found"));
  std::vector<std::vector<std::string>> rows;
  rows.reserve(found.size());
  for (const Detection& box : found) {
    rows.push_back({"", fixed(box.score, 3), vision::class_name(box.class_id, labels), fixed(box.left, 1),
                    fixed(box.top, 1), fixed(box.right, 1), fixed(box.bottom, 1)});
  }
  print_table(rows, 0b1111010);
}

vision::Detector make_detector(const Arguments& arguments) {
  const Model model(arguments, arguments.shapes);
  vision::DetectorOptions options = arguments.detector;
  options.preprocessing = preprocessing_of(arguments);
  options.labels = labels_of(arguments, model.metadata());
  const Engine engine = engine_for_frames(model, arguments.shapes);
  warn_of_random_weights(engine);
  return at_place([&] { return join("in ", arguments.model); }, [&] { return vision::Detector(engine, options); });
}

}  // namespace

void detect_command(const Arguments& arguments) {
  Footage footage(arguments);
  PictureWriter pictures(footage, arguments.file, "-o", arguments);
  const vision::Detector detector = make_detector(arguments);
  const Labels labels = detector.labels();
  describe(detector);

  FrameCounter counter(footage);
  const auto infer = [&](std::span<Frame* const> frames) {
    std::vector<Tensors> inputs;
    for (const Frame* frame : frames) inputs.push_back(frame->inputs);
    std::vector<Tensors> outputs = detector.run(inputs);
    for (std::size_t i = 0; i < frames.size(); ++i) frames[i]->outputs = std::move(outputs[i]);
  };
  const auto present = [&](const Frame& frame) {
    const std::vector<Detection> found = at_place([&] { return join("in ", footage.describe(frame)); },
                                                  [&] { return detector.decode(frame.outputs, frame.image); });
    if (pictures) pictures.write(frame, vision::draw_detections(frame.image, found, labels));
    if (arguments.json) print_json(footage, frame, found, labels);
    if (!arguments.json && (!pictures || !frame.path.empty())) print_text(footage, frame, found, labels);
    counter.count(frame);
  };
  const GentleStop finish_the_files;
  run_pipeline(footage.sources([&](Frame& frame) { detector.prepare_for_run(frame.image, frame.inputs); }), infer,
               present);
  pictures.finish();
  counter.finish();
  if (footage.had_faults()) throw Mismatch();
}

}  // namespace ferrule::cli
