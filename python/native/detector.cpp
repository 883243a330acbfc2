#include "ferrule/detector.hpp"

#include "arrays.hpp"
#include "base/elements.hpp"
#include "engine.hpp"
#include "vision/input/frame_device.hpp"
#include "vision/video/video.hpp"

namespace ferrule::python {
namespace {

struct BoundDetector {
  vision::Detector detector;
  /// Null on the CPU, and with `on_device` false.
  std::shared_ptr<const vision::FrameDevice> device;
  nb::tuple labels;
  /// For each of the first classes that has been found: its label, or what stands for one.
  mutable std::vector<nb::object> shown_labels;
};

BoundDetector make_detector(const BoundEngine& engine, const nb::kwargs& given) {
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
  const auto detector = unlocked([&] { return vision::Detector(engine.engine(), options); });
  const auto open = [&] { return vision::FrameDevice::open(engine.engine(), log_line); };
  return {detector, options.on_device.value_or(true) ? unlocked(open) : nullptr, to_python(detector.labels())};
}

/// An array on the GPU is ready for CUDA's default stream, on which the detector reads it.
Tensor pixels_of(const BoundDetector& self, nb::handle array) {
  if (!self.device || PyObject_CheckBuffer(array.ptr()) != 0) return tensor_of(array, "image");
  Gpu& gpu = *self.device->gpu();
  Foreign pixels;
  if (const Library* library = Library::of(array)) {
    pixels = {library->view(array, "image", Use::read, gpu.ordinal()), library->current_stream(gpu.ordinal())};
  } else {
    pixels = foreign_tensor(array, "image", Use::read, gpu.ordinal(), nullptr);
  }
  if (pixels.producer.value_or(nullptr) != nullptr) unlocked([&] { gpu.wait(*pixels.producer); });
  return pixels.tensor;
}

/// From an array, or from a tuple of NV12's planes, the number of its matrix and whether it has the full range.
vision::Surface surface_of(const BoundDetector& self, nb::handle frame) {
  if (nb::isinstance<nb::tuple>(frame)) {
    return vision::nv12_surface(pixels_of(self, frame[0]), static_cast<vision::ColourMatrix>(nb::cast<int>(frame[1])),
                                nb::cast<bool>(frame[2]));
  }
  const Tensor pixels = pixels_of(self, frame);
  const Shape& shape = pixels.shape();
  if (shape.rank() != 2) return {pixels};
  return {strided_view(pixels, {shape[0], shape[1], 1}, {pixels.strides()[0], pixels.strides()[1], 1})};
}

void add_details(nb::handle found, const vision::Detection& box, const Shape& image) {
  nb::object mask = nb::none();
  nb::object rotated = nb::none();
  nb::object points = nb::none();
  if (box.mask) mask = nb::make_tuple(box.mask->left, box.mask->top, to_numpy(box.mask->pixels));
  if (!box.keypoints.empty()) {
    Reals numbers;
    for (const auto [x, y, score] : box.keypoints) numbers.insert(numbers.end(), {x, y, score});
    points = to_numpy(real_tensor({DType::f32, {std::ssize(box.keypoints), 3}}, numbers));
  }
  if (const auto& turned = box.rotated) {
    rotated = nb::make_tuple(turned->centre_x, turned->centre_y, turned->width, turned->height, turned->angle);
  }
  call(found.attr("_add_details"), mask, points, rotated, nb::make_tuple(image[0], image[1]));
}

nb::object label_of(const BoundDetector& self, int class_id) {
  constexpr std::size_t most_kept = 1 << 16;
  const auto index = static_cast<std::size_t>(class_id);
  std::vector<nb::object>& shown = self.shown_labels;
  if (index < shown.size() && shown[index].is_valid()) return shown[index];
  nb::object label = index < self.labels.size() ? self.labels[index] : nb::object();
  if (!label.is_valid() || nb::len(label) == 0) label = to_python(vision::class_name(class_id, {}));
  if (index >= most_kept) return label;
  shown.resize(std::max(shown.size(), index + 1));
  return shown[index] = label;
}

/// Makes instances of a subclass of tuple, whose items are then set. A crowd has hundreds, and the subclass's own
/// constructor would take longer for them than the network does.
class BlankTuples {
 public:
  explicit BlankTuples(nb::handle type) : type_(reinterpret_cast<PyTypeObject*>(type.ptr())) {
    // From Python 3.14 on a tuple also holds its hash, which only its own constructor can start.
    static const bool holds_only_items =
        nb::cast<std::size_t>(nb::handle(&PyTuple_Type).attr("__basicsize__")) == sizeof(PyVarObject);
    if (!holds_only_items) arguments_ = nb::make_tuple(nb::make_tuple(0, 0, 0, 0, 0, 0, 0));
  }

  nb::object make() const {
    PyObject* const made =
        arguments_.is_valid() ? construct_(type_, arguments_.ptr(), nullptr) : PyType_GenericAlloc(type_, 7);
    if (made == nullptr) throw nb::python_error();
    return nb::steal(made);
  }

 private:
  PyTypeObject* type_;
  newfunc construct_ = reinterpret_cast<newfunc>(PyType_GetSlot(&PyTuple_Type, Py_tp_new));
  nb::object arguments_;
};

nb::object to_detections(const BoundDetector& self, nb::handle type, std::span<const vision::Detection> boxes,
                         const Shape& image) {
  const BlankTuples blanks(type);
  nb::object list = nb::steal(PyList_New(std::ssize(boxes)));
  if (!list.is_valid()) throw nb::python_error();
  for (Py_ssize_t place = 0; place < std::ssize(boxes); ++place) {
    const vision::Detection& box = boxes[place];
    nb::object found = blanks.make();
    Py_ssize_t index = 0;
    const auto put = [&](nb::object field) { PyTuple_SetItem(found.ptr(), index++, field.release().ptr()); };
    for (const float number : {box.left, box.top, box.right, box.bottom, box.score}) put(nb::float_(number));
    put(nb::int_(box.class_id));
    put(label_of(self, box.class_id));
    if (box.mask || !box.keypoints.empty() || box.rotated) add_details(found, box, image);
    PyList_SetItem(list.ptr(), place, found.release().ptr());
  }
  return list;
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

nb::list detect(const BoundDetector& self, const nb::list& arrays, nb::handle type) {
  std::vector<vision::Surface> frames;
  for (const nb::handle array : arrays) frames.push_back(surface_of(self, array));
  const auto found = unlocked([&] { return self.detector.detect_frames(frames); });
  nb::list lists;
  for (std::size_t i = 0; i < frames.size(); ++i)
    lists.append(to_detections(self, type, found[i], frames[i].pixels.shape()));
  return lists;
}

nb::object draw(const BoundDetector& self, nb::handle array, const nb::list& boxes, nb::handle names) {
  const vision::Surface frame = surface_of(self, array);
  const std::vector<std::string> labels = texts_of(names);
  std::vector<vision::Detection> found;
  for (const nb::handle box : boxes) found.push_back(from_tuple(box));
  return to_numpy(unlocked([&] { return vision::draw_detections(self.detector.image_of(frame), found, labels); }));
}

/// A generator owns it, so one thread uses it at a time.
vision::VideoReader* open_video(const BoundDetector& self, nb::handle source, double timeout, double reconnect) {
  const std::string name = text_of(source);
  const vision::VideoOptions options{
      .timeout = timeout, .reconnect = reconnect, .gpu = self.device ? self.device->gpu() : nullptr, .log = log_line};
  return unlocked([&] { return new vision::VideoReader(name, options); });
}

/// False at the end.
bool read_frame(vision::VideoReader& reader, vision::Surface& frame) {
  bool is_interrupted = false;
  auto next_check = std::chrono::steady_clock::now();
  const vision::StopCheck stop = [&] {
    // Taking the interpreter's lock for each piece of a frame would be slow.
    const auto now = std::chrono::steady_clock::now();
    if (is_interrupted || now - next_check < std::chrono::milliseconds(100)) return is_interrupted;
    next_check = now;
    return is_interrupted = !check_signals({});
  };
  const bool has_frame = unlocked([&] { return reader.read(frame, stop); });
  if (is_interrupted) throw nb::python_error();
  return has_frame;
}

/// The next frame's time, its pixels if they are wanted, and its detections; or None at the end.
nb::object detect_next(const BoundDetector& self, vision::VideoReader& reader, bool wants_image, nb::handle type) {
  vision::Surface frame;
  if (!read_frame(reader, frame)) return nb::none();
  const std::vector<vision::Detection> found = unlocked([&] { return self.detector.detect(frame); });
  const nb::object image = wants_image ? to_numpy(unlocked([&] { return self.detector.image_of(frame); })) : nb::none();
  return nb::make_tuple(reader.timing().seconds, image, to_detections(self, type, found, frame.pixels.shape()));
}

}  // namespace

void bind_detector(nb::module_& module) {
  // The benchmark times decoding alone with this.
  nb::class_<vision::VideoReader>(module, "VideoReader").def("skip", [](vision::VideoReader& reader) {
    vision::Surface frame;
    return read_frame(reader, frame);
  });
  nb::class_<BoundDetector>(module, "Detector")
      .def("detect", detect)
      .def("draw", draw)
      .def("open_video", open_video, nb::rv_policy::take_ownership)
      .def("detect_next", detect_next)
      .def("preprocessing",
           [](const BoundDetector& self) { return to_python(vision::to_metadata(self.detector.preprocessing())); })
      .def("head", [](const BoundDetector& self) { return to_python(self.detector.head()); })
      .def("labels", [](const BoundDetector& self) { return self.labels; });
  module.def("make_detector", make_detector);
  module.def("read_labels", [](nb::handle path) { return to_python(vision::read_labels(text_of(path))); });
}

}  // namespace ferrule::python
