#include "ferrule/detector.hpp"

#include "engine.hpp"

namespace ferrule::python {
namespace {

vision::Detector make_detector(const BoundEngine& engine, const nb::kwargs& given) {
  vision::DetectorOptions options{.preprocessing = vision::Preprocessing{.resize = text_of(given["resize"]),
                                                                         .crop = text_of(given["crop"]),
                                                                         .filter = text_of(given["filter"]),
                                                                         .channels = text_of(given["channels"]),
                                                                         .mean = text_of(given["mean"]),
                                                                         .scale = text_of(given["scale"])},
                                  .iou = nb::cast<float>(given["iou"])};
  if (!given["threshold"].is_none()) options.threshold = nb::cast<float>(given["threshold"]);
  if (!given["y_first"].is_none()) options.y_first = nb::cast<bool>(given["y_first"]);
  for (const nb::handle anchor : nb::object(given["anchors"])) options.anchors.push_back(nb::cast<float>(anchor));
  return vision::Detector(engine.engine(), options);
}

nb::list detect(const vision::Detector& detector, nb::handle array) {
  const Tensor image = tensor_of(array, "image");
  nb::list found;
  for (const vision::Detection& box : unlocked([&] { return detector.detect(image.as(image.dtype())); })) {
    found.append(nb::make_tuple(box.left, box.top, box.right, box.bottom, box.score, box.class_id));
  }
  return found;
}

}  // namespace

void bind_detector(nb::module_& module) {
  nb::class_<vision::Detector>(module, "Detector")
      .def("detect", detect)
      .def("head", [](const vision::Detector& detector) { return to_python(detector.head()); })
      .def("labels", [](const vision::Detector& detector) { return to_python(detector.labels()); });
  module.def("make_detector", make_detector);
}

}  // namespace ferrule::python
