#include <algorithm>

#include "base/fail.hpp"
#include "detection_json.hpp"
#include "model.hpp"
#include "vision/detector/detector_input.hpp"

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

std::pair<Engine, vision::Detector> make_detector(const Arguments& arguments) {
  const Model model(arguments, arguments.shapes);
  vision::DetectorOptions options = arguments.detector;
  options.preprocessing = preprocessing_of(arguments);
  options.labels = labels_of(arguments, model.metadata());
  const Engine engine = engine_for_frames(model, arguments.shapes);
  warn_of_random_weights(engine);
  return {engine,
          at_place([&] { return join("in ", arguments.model); }, [&] { return vision::Detector(engine, options); })};
}

}  // namespace

void detect_command(const Arguments& arguments) {
  Footage footage(arguments);
  PictureWriter pictures(footage, arguments.file, "-o", arguments);
  const auto made = make_detector(arguments);
  const vision::Detector& detector = made.second;
  const auto device = vision::FrameDevice::open(made.first, log_line);
  const Labels labels = detector.labels();
  describe(detector);
  detector.reserve(footage.videos().size());

  FrameCounter counter(footage);
  DetectionJson json(labels);
  const auto infer = [&](std::span<Frame* const> frames) {
    std::vector<Tensors> inputs;
    for (const Frame* frame : frames) inputs.push_back(frame->inputs);
    std::vector<Tensors> outputs = detector.run(inputs);
    for (std::size_t i = 0; i < frames.size(); ++i) frames[i]->outputs = std::move(outputs[i]);
  };
  const auto present = [&](const Frame& frame) {
    const std::vector<Detection> found = at_place([&] { return join("in ", footage.describe(frame)); },
                                                  [&] { return detector.decode(frame.outputs, frame.surface.pixels); });
    if (pictures) pictures.write(frame, vision::draw_detections(detector.image_of(frame.surface), found, labels));
    if (arguments.json) print(json.line(footage, frame, found));
    if (!arguments.json && (!pictures || !frame.path.empty())) print_text(footage, frame, found, labels);
    counter.count(frame);
  };
  const auto prepare = [&](Frame& frame) { detector.prepare_for_run(frame.surface, frame.inputs); };
  const GentleStop finish_the_files;
  // Cores that work on one frame wait for each other whenever the decoder takes one of them.
  const bool infers_twice = made.first.info().device == "cpu" && !footage.videos().empty() && arguments.threads == 0;
  run_pipeline(footage.sources(device.get(), prepare), infer, present, infers_twice);
  pictures.finish();
  counter.finish();
  if (footage.had_faults()) throw Mismatch();
}

}  // namespace ferrule::cli
