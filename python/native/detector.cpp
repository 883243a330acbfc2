#include "ferrule/detector.hpp"

#include "engine.hpp"
#include "vision/video.hpp"

namespace ferrule::python {
namespace {

vision::Detector make_detector(const BoundEngine& engine, const nb::kwargs& given) {
  vision::DetectorOptions options{.preprocessing = vision::Preprocessing{.resize = text_of(given["resize"]),
                                                                         .crop = text_of(given["crop"]),
                                                                         .filter = text_of(given["filter"]),
                                                                         .channels = text_of(given["channels"]),
                                                                         .mean = text_of(given["mean"]),
                                                                         .scale = text_of(given["scale"])},
                                  .iou = nb::cast<float>(given["iou"]),
                                  .labels = texts_of(given["labels"]),
                                  .classes = texts_of(given["classes"]),
                                  .batch = nb::cast<int>(given["batch"])};
  if (!given["config"].is_none())
    options.preprocessing = vision::with_config(options.preprocessing, text_of(given["config"]));
  if (!given["on_device"].is_none()) options.on_device = nb::cast<bool>(given["on_device"]);
  if (!given["threshold"].is_none()) options.threshold = nb::cast<float>(given["threshold"]);
  if (!given["y_first"].is_none()) options.y_first = nb::cast<bool>(given["y_first"]);
  for (const nb::handle anchor : nb::object(given["anchors"])) options.anchors.push_back(nb::cast<float>(anchor));
  return unlocked([&] { return vision::Detector(engine.engine(), options); });
}

/// The box, its score and its class; then its mask, key points and rotated box, as _detector.py reads them.
nb::tuple to_tuple(const vision::Detection& box) {
  nb::object mask = nb::none();
  nb::object rotated = nb::none();
  nb::list points;
  if (box.mask) mask = nb::make_tuple(box.mask->left, box.mask->top, to_numpy(box.mask->pixels));
  for (const auto [x, y, score] : box.keypoints) points.append(nb::make_tuple(x, y, score));
  if (const auto& turned = box.rotated) {
    rotated = nb::make_tuple(turned->centre_x, turned->centre_y, turned->width, turned->height, turned->angle);
  }
  return nb::make_tuple(box.left, box.top, box.right, box.bottom, box.score, box.class_id, mask, points, rotated);
}

vision::Detection from_tuple(nb::handle fields) {
  const auto real = [](nb::handle numbers, int index) { return nb::cast<float>(numbers[index]); };
  vision::Detection box{real(fields, 0), real(fields, 1), real(fields, 2),
                        real(fields, 3), real(fields, 4), nb::cast<int>(fields[5])};
  if (const nb::object mask = fields[6]; !mask.is_none()) {
    box.mask = {nb::cast<int>(mask[0]), nb::cast<int>(mask[1]), tensor_of(mask[2], "mask")};
  }
  for (const nb::handle point : nb::object(fields[7])) {
    box.keypoints.push_back({real(point, 0), real(point, 1), real(point, 2)});
  }
  if (const nb::object turned = fields[8]; !turned.is_none()) {
    box.rotated = {real(turned, 0), real(turned, 1), real(turned, 2), real(turned, 3), real(turned, 4)};
  }
  return box;
}

nb::list detect(const vision::Detector& detector, const nb::list& arrays) {
  std::vector<Tensor> images;
  for (const nb::handle array : arrays) images.push_back(tensor_of(array, "image"));
  nb::list lists;
  for (const auto& found : unlocked([&] { return detector.detect_all(images); })) {
    nb::list boxes;
    for (const vision::Detection& box : found) boxes.append(to_tuple(box));
    lists.append(boxes);
  }
  return lists;
}

nb::object draw(nb::handle array, const nb::list& boxes, nb::handle names) {
  const Tensor image = tensor_of(array, "image");
  const std::vector<std::string> labels = texts_of(names);
  std::vector<vision::Detection> found;
  for (const nb::handle box : boxes) found.push_back(from_tuple(box));
  return to_numpy(unlocked([&] { return vision::draw_detections(image, found, labels); }));
}

/// A generator owns it, so one thread uses it at a time.
vision::VideoReader* open_video(nb::handle source, double timeout, double reconnect) {
  const std::string name = text_of(source);
  return unlocked(
      [&] { return new vision::VideoReader(name, {.timeout = timeout, .reconnect = reconnect, .log = log_line}); });
}

/// The frame's time and pixels, or None at the end.
nb::object read_frame(vision::VideoReader& reader) {
  Tensor image;
  bool is_interrupted = false;
  auto next_check = std::chrono::steady_clock::now();
  const vision::StopCheck stop = [&] {
    // Taking the interpreter's lock for each piece of a frame would be slow.
    const auto now = std::chrono::steady_clock::now();
    if (is_interrupted || now - next_check < std::chrono::milliseconds(100)) return is_interrupted;
    next_check = now;
    return is_interrupted = !check_signals({});
  };
  const bool has_frame = unlocked([&] { return reader.read(image, stop); });
  if (is_interrupted) throw nb::python_error();
  return has_frame ? nb::object(nb::make_tuple(reader.timing().seconds, to_numpy(image))) : nb::none();
}

}  // namespace

void bind_detector(nb::module_& module) {
  nb::class_<vision::Detector>(module, "Detector")
      .def("detect", detect)
      .def("preprocessing",
           [](const vision::Detector& detector) { return to_python(vision::to_metadata(detector.preprocessing())); })
      .def("head", [](const vision::Detector& detector) { return to_python(detector.head()); })
      .def("labels", [](const vision::Detector& detector) { return to_python(detector.labels()); });
  nb::class_<vision::VideoReader>(module, "VideoReader").def("read", read_frame);
  module.def("make_detector", make_detector);
  module.def("draw", draw);
  module.def("open_video", open_video, nb::rv_policy::take_ownership);
  module.def("read_labels", [](nb::handle path) { return to_python(vision::read_labels(text_of(path))); });
}

}  // namespace ferrule::python
