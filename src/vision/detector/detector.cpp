#include "ferrule/detector.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <mutex>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/detector/batches.hpp"
#include "vision/detector/device_chain.hpp"
#include "vision/heads/gpu_masks.hpp"
#include "vision/heads/instances.hpp"
#include "vision/input/image_axes.hpp"
#include "vision/input/implied.hpp"
#include "vision/labels/labels.hpp"

namespace ferrule::vision {
namespace {

/// The size that the engine was built for, else the one that Ultralytics' exporter notes.
Size known_size(const TensorInfo& input, const EngineInfo& info) {
  const ImageAxes axes = image_axes(input);
  const auto built = info.shapes.find(input.name);
  if (built != info.shapes.end() && built->second.rank() == input.type.shape.rank()) {
    return {built->second[axes.height], built->second[axes.width]};
  }
  return noted_size(info.metadata);
}

Tensors run_on_grey(const Engine& engine, const DetectorInput& input) {
  const TensorType type{input.image.type.dtype, input.shapes(1).at(input.image.name)};
  Tensors inputs{{input.image.name, uninitialised_tensor(type)}};
  const Tensor grey = scalar_tensor(type.dtype, is_float(type.dtype) ? 0.45 : 114);
  copy_elements(broadcast_view(grey, type.shape), inputs.begin()->second);
  input.complete(inputs);
  return engine.run(inputs);
}

Head recognise(const Engine& engine, const DetectorOptions& options, const DetectorInput& input) {
  const ImageAxes axes = image_axes(input.image);
  const EngineInfo info = engine.info();
  const auto own_names = std::ssize(stored_labels(info.metadata));
  const Evidence evidence{
      .engine = engine,
      .options = options,
      .info = info,
      .outputs = engine.outputs(input.shapes(1)),
      .size = input.size(),
      .channels_last = axes.channel > axes.width,
      .names = own_names > 0 ? own_names : std::ssize(options.labels),
      .probe = [&](const TensorInfo& output) { return run_on_grey(engine, input).at(output.name).as(DType::f32); }};
  if (!options.anchors.empty()) return *raw_yolo_head(evidence);
  for (const auto match : {ssd_head, nms_head, detectnet_head, detr_head, table_head, raw_yolo_head}) {
    if (std::optional<Head> head = match(evidence)) return *head;
  }
  fail(ErrorCode::unsupported,
       join("these outputs are not a detection head that Ferrule knows",
            evidence.names > 0 ? join(" for ", evidence.names, " class names") : "", ": ", describe(evidence.outputs)),
       "it knows SSD, DetectNet, graphs that end in NMS, R-CNNs, DETR, RT-DETR and YOLOs, some of them only with a "
       "name for each class; `ferrule run --save` gives the outputs of any other to decode");
}

/// Whether each output has a row for each image of a batch.
bool takes_batches(const Engine& engine, const DetectorInput& input) {
  if (image_axes(input.image).batch < 0) return false;
  try {
    const std::vector<TensorInfo> one = engine.outputs(input.shapes(1));
    return std::ranges::equal(one, engine.outputs(input.shapes(2)), [](TensorInfo alone, const TensorInfo& both) {
      Shape& shape = alone.type.shape;
      if (shape.rank() == 0 || shape[0] != 1) return false;
      shape[0] = 2;
      return shape.is_concrete() && shape == both.type.shape;
    });
  } catch (const Exception&) {
    // The model has its batch baked in.
    return false;
  }
}

std::vector<int> class_numbers(const std::vector<std::string>& wanted, const std::vector<std::string>& labels) {
  std::vector<int> numbers;
  for (const std::string& word : wanted) {
    const std::size_t before = numbers.size();
    for (int i = 0; i < std::ssize(labels); ++i) {
      if (!word.empty() && labels[i] == word) numbers.push_back(i);
    }
    if (numbers.size() > before) continue;
    int number = -1;
    const char* end = word.data() + word.size();
    const bool is_number = std::from_chars(word.data(), end, number).ptr == end && number >= 0;
    if (!is_number || (!labels.empty() && number >= std::ssize(labels))) {
      const std::vector<std::string> near = nearest_names(word, labels);
      fail(ErrorCode::unknown_name, join("the model has no class ", quote(word)),
           labels.empty() ? "give a class's number, or labels that name the classes"
                          : join("give a number below ", labels.size(), ", or a name such as ",
                                 quote_all(near.empty() ? labels : near)));
    }
    numbers.push_back(number);
  }
  return numbers;
}

/// A stretch shears a rotated box, so each side keeps its own new length and the first its direction. A letterbox's
/// scales differ only by its rounding, and there the box is scaled as if it were upright, as in Ultralytics.
RotatedBox rotated_in_image(const Candidate& box, const Placement& placement) {
  const bool is_stretched = std::abs(placement.scale_x / placement.scale_y - 1) > 0.02;
  const double cosine = is_stretched ? std::cos(box.angle) : 1;
  const double sine = is_stretched ? std::sin(box.angle) : 0;
  const double turn = std::atan2(sine / placement.scale_y, cosine / placement.scale_x) - std::atan2(sine, cosine);
  const auto length = [&](double x, double y) { return std::hypot(x / placement.scale_x, y / placement.scale_y); };
  return {static_cast<float>(((box.left + box.right) / 2 - placement.offset_x) / placement.scale_x),
          static_cast<float>(((box.top + box.bottom) / 2 - placement.offset_y) / placement.scale_y),
          static_cast<float>((box.right - box.left) * length(cosine, sine)),
          static_cast<float>((box.bottom - box.top) * length(sine, cosine)), static_cast<float>(box.angle + turn)};
}

void place_in_image(const Candidate& box, const Outputs& outputs, bool is_rotated, Detection& found) {
  found.left = image_x(outputs, box.left);
  found.top = image_y(outputs, box.top);
  found.right = image_x(outputs, box.right);
  found.bottom = image_y(outputs, box.bottom);
  found.score = box.score;
  found.class_id = box.class_id;
  if (!is_rotated) return;
  found.rotated = rotated_in_image(box, outputs.placement);
  const auto corners = found.rotated->corners();
  const auto extent = [&](int axis, std::int64_t side) {
    const auto [least, most] = std::minmax({corners[0][axis], corners[1][axis], corners[2][axis], corners[3][axis]});
    const auto end = static_cast<float>(side);
    return std::pair(std::clamp(least, 0.0F, end), std::clamp(most, 0.0F, end));
  };
  std::tie(found.left, found.right) = extent(0, outputs.image.width);
  std::tie(found.top, found.bottom) = extent(1, outputs.image.height);
}

/// Inputs that calls use in turn, since new ones would have to be faulted in for each frame.
struct SpareInputs {
  std::mutex mutex;
  std::vector<Tensors> inputs;
};

}  // namespace

std::array<std::array<float, 2>, 4> RotatedBox::corners() const {
  const auto corner = [&](float along, float across) {
    return std::array{centre_x + (along * width * std::cos(angle) - across * height * std::sin(angle)) / 2,
                      centre_y + (along * width * std::sin(angle) + across * height * std::cos(angle)) / 2};
  };
  return {corner(1, 1), corner(1, -1), corner(-1, -1), corner(-1, 1)};
}

struct Detector::State {
  Engine engine;
  DetectorInput input;
  Head head;
  Preprocessor preprocessor;
  float iou = 0;
  std::vector<std::string> labels;
  std::vector<int> classes;
  std::size_t batch = 1;
  std::shared_ptr<const FrameDevice> device;
  std::shared_ptr<const DeviceChain> chain;
  std::unique_ptr<SpareInputs> spare = std::make_unique<SpareInputs>();

  void move_to_gpu() {
    device = FrameDevice::open(engine);
    const InputLayout layout(input.image, head.preprocessing);
    if (!device || !FrameDevice::can_fill(layout)) return;
    chain = std::make_shared<DeviceChain>(engine, device, input, layout, decoding());
  }

  /// As much of the head's work as the GPU can do.
  DeviceChain::Decoding decoding() {
    const auto* scored = head.decode.target<ScoredRows>();
    auto* masks = head.completions.empty() ? nullptr : head.completions[0].target<PrototypeMasks>();
    DeviceChain::Decoding work;
    try {
      if (masks != nullptr) {
        const DType dtype = masks->prototypes.type.dtype;
        if (dtype != DType::f32 && dtype != DType::f16) return {};
        masks->on_gpu = std::make_shared<GpuMasks>(device->gpu());
        work.prototypes = masks->prototypes.name;
      }
      if (scored != nullptr && BoxSelector::suits(*scored)) {
        const Selection selection{*scored, head.threshold, iou, classes, std::ssize(labels)};
        work.selector = std::make_shared<BoxSelector>(device->gpu(), selection);
      }
    } catch (const Exception& exception) {
      // Without NVRTC, the cache may lack these kernels.
      if (exception.error().code != ErrorCode::no_device) throw;
    }
    return work;
  }

  bool is_chained(const Tensors& inputs) const { return chain && DeviceChain::takes(inputs); }

  /// Checked, of the wanted classes, and with the best first.
  Candidates choose(const Outputs& outputs) const {
    if (const auto* scored = head.decode.target<ScoredRows>()) {
      if (std::optional<Candidates> kept = scored->kept(outputs)) return *std::move(kept);
    }
    Candidates found = head.decode(outputs);
    for (const Candidate& box : found) {
      if (!is_finite(box.corners(), box.angle))
        outputs.contradict("a box", box.left + box.top + box.right + box.bottom + box.angle);
      if (!labels.empty() && box.class_id >= std::ssize(labels)) {
        fail(ErrorCode::invalid_argument,
             join("the outputs ", describe(engine.outputs()), ", read as the head ", quote(head.name), ", give class ",
                  box.class_id, ", but there are only ", labels.size(), " class names"),
             "name every class from 0, with the background first if the model has one");
      }
    }
    std::erase_if(found, [&](const Candidate& box) {
      return box.class_id < 0 || (!classes.empty() && std::ranges::find(classes, box.class_id) == classes.end());
    });
    found = ranked(found);
    if (!head.needs_suppression) return found;
    return head.is_rotated ? suppress_rotated(found, iou) : suppress(found, iou);
  }
};

Detector::Detector(const Engine& engine, const DetectorOptions& options) {
  const EngineInfo info = engine.info();
  const Preprocessing chosen = with_stored(options.preprocessing, info.metadata);
  const bool chooses_size = !chosen.crop.empty() || (!chosen.resize.empty() && !parse_settings(chosen).letterbox);
  DetectorInput input(engine.inputs());
  if (!chooses_size) input.fill_size(known_size(input.image, info));
  // Where the size is open, any that every stride divides will show what the outputs are.
  DetectorInput trial = input;
  trial.fill_size({640, 640});
  Head head = recognise(engine, options, trial);

  Preprocessing usual = head.preprocessing;
  if (head.keeps_aspect && chosen.resize.empty() && input.size().height + input.size().width == 0) {
    usual.resize = join(head.usual_side, "..", head.usual_side * 5 / 3);
  } else if (!chooses_size) {
    const std::int64_t side = input.others.empty() || head.keeps_aspect ? head.usual_side : 640;
    input.fill_size({side, side});
  }
  // Most detectors are trained through OpenCV or TensorFlow, whose resizing does not smooth.
  if (usual.filter.empty()) usual.filter = "linear";
  const TensorType& type = input.image.type;
  if (type.dtype == DType::u8) usual.mean = usual.scale = "";
  if (type.shape.rank() == 4 && type.shape[image_axes(input.image).channel] == 1) usual.mean = "";
  head.preprocessing = with_stored(chosen, to_metadata(usual));
  head.threshold = options.threshold.value_or(head.threshold);
  if (!(head.threshold >= 0) || !(options.iou >= 0 && options.iou <= 1) || options.batch < 0) {
    fail(ErrorCode::invalid_argument,
         join("the threshold is ", head.threshold, ", the IoU ", options.iou, " and the batch ", options.batch),
         "none can be negative, and the IoU is at most 1");
  }

  const std::vector<std::string> labels = options.labels.empty() ? stored_labels(info.metadata) : options.labels;
  const std::size_t batch = options.batch > 0 ? options.batch : info.device == "cpu" ? 1 : 16;
  State state{engine,
              input,
              head,
              Preprocessor(input.image, head.preprocessing),
              options.iou,
              labels,
              class_numbers(options.classes, labels),
              batch > 1 && takes_batches(engine, trial) ? batch : 1};
  if (options.on_device.value_or(true)) state.move_to_gpu();
  state_ = std::make_shared<State>(std::move(state));
}

void Detector::reserve(std::size_t frames) const {
  if (!state_->chain) return;
  // The largest comes first, since the others share its memory.
  const std::size_t most = state_->batch;
  for (std::size_t rows = batch_for(frames, most); rows > 0; rows = batch_for(rows - 1, most))
    state_->chain->reserve(rows);
}

Tensor Detector::image_of(const Surface& frame) const { return host_image(frame, state_->device.get()); }

void Detector::prepare_for_run(const Tensor& image, Tensors& inputs) const { prepare_for_run(Surface{image}, inputs); }

void Detector::prepare_for_run(const Surface& frame, Tensors& inputs) const {
  if (!state_->chain) return prepare(image_of(frame), inputs);
  state_->chain->prepare(frame, inputs);
}

void Detector::prepare(const Tensor& image, Tensors& inputs) const {
  if (state_->is_chained(inputs)) inputs.clear();
  Tensor& input = inputs[state_->input.image.name];
  const TensorType type = state_->preprocessor.type(1, image);
  if (input.type() != type) input = uninitialised_tensor(type);
  state_->preprocessor.fill(input, 0, image);
  state_->input.complete(inputs);
}

std::vector<Tensors> Detector::run(std::span<const Tensors> inputs) const {
  const State& state = *state_;
  const auto can_join = [&](const Tensors& one, const Tensors& other) {
    const bool are_chained = state.is_chained(one) && state.is_chained(other);
    return are_chained ? DeviceChain::can_join(one, other) : can_join_rows(one, other);
  };
  return run_in_batches(inputs, state.batch, can_join, [&](std::span<const Tensors> batch) {
    if (state.is_chained(batch[0])) return state.chain->run(batch);
    return split_rows(state.engine.run(join_rows(batch)), batch.size());
  });
}

std::vector<Detection> Detector::decode(const Tensors& outputs, const Tensor& image) const {
  const Head& head = state_->head;
  const Placement placement = state_->preprocessor.placement(image);
  const Outputs run{outputs, head.name, placement, Size{image.shape()[0], image.shape()[1]}, head.threshold};
  Candidates seen = state_->choose(run);
  // Copies of an empty one are made much sooner than new ones, whose unused members would be cleared.
  std::vector<Detection> found(seen.size(), Detection{});
  std::size_t count = 0;
  for (const Candidate& box : seen) {
    Detection& object = found[count];
    place_in_image(box, run, head.is_rotated, object);
    if (object.right > object.left && object.bottom > object.top) seen[count++] = box;
  }
  seen.resize(count);
  found.resize(count);
  for (const Completion& complete : head.completions) {
    if (!found.empty()) complete(run, seen, found);
  }
  return found;
}

std::vector<Detection> Detector::detect(const Tensor& image) const { return detect(Surface{image}); }

std::vector<Detection> Detector::detect(const Surface& frame) const { return std::move(detect_frames({&frame, 1})[0]); }

std::vector<std::vector<Detection>> Detector::detect_all(std::span<const Tensor> images) const {
  std::vector<Surface> frames;
  frames.reserve(images.size());
  for (const Tensor& image : images) frames.push_back({image});
  return detect_frames(frames);
}

std::vector<std::vector<Detection>> Detector::detect_frames(std::span<const Surface> frames) const {
  std::vector<std::vector<Detection>> found;
  // The chain's inputs would hold a caller's frames past the call. No thread waits for another.
  std::unique_lock lock(state_->spare->mutex, std::defer_lock);
  std::vector<Tensors> own;
  std::vector<Tensors>& inputs = !state_->chain && lock.try_lock() ? state_->spare->inputs : own;
  while (found.size() < frames.size()) {
    const std::size_t first = found.size();
    inputs.resize(std::min(state_->batch, frames.size() - first));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      at_place([&] { return join("in image ", first + i); }, [&] { prepare_for_run(frames[first + i], inputs[i]); });
    }
    for (const Tensors& outputs : run(inputs)) found.push_back(decode(outputs, frames[found.size()].pixels));
  }
  return found;
}

std::string Detector::head() const { return state_->head.name; }
Preprocessing Detector::preprocessing() const { return state_->head.preprocessing; }
std::vector<std::string> Detector::labels() const { return state_->labels; }

}  // namespace ferrule::vision
