#include "vision/device_chain.hpp"

#include <algorithm>
#include <thread>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/resize.hpp"

namespace ferrule::vision {
namespace {

/// An image that has its input's size already, and one in a GPU's memory that has its own.
constexpr const char* canvas_key = "ferrule.canvas";
constexpr const char* frame_key = "ferrule.frame";

}  // namespace

DeviceChain::DeviceChain(Engine engine, const DetectorInput& input, const Preprocessing& settings,
                         const std::optional<ScoredRows>& scored)
    : engine_(std::move(engine)),
      input_(input),
      settings_(parse_settings(settings)),
      to_canvas_({input.image.name, {DType::u8, {1, input.size().height, input.size().width, 3}}},
                 {.resize = settings.resize, .crop = settings.crop, .filter = settings.filter}) {
  const std::vector<TensorInfo> outputs = engine_.outputs(input_.shapes(1));
  const auto is_known = [](const TensorInfo& output) { return output.type.shape.is_concrete(); };
  // With few classes, the summary would be about as large as the table.
  if (!scored || scored->classes <= 4 || !std::ranges::all_of(outputs, is_known)) return;
  scored_ = scored;
  scored_->table.output = *std::ranges::find(outputs, scored->table.output.name, &TensorInfo::name);
  summary_ = build_fragment(summary_fragment(*scored_));
}

Engine DeviceChain::build_fragment(const Network& fragment) const {
  return build(fragment, {.device = engine_.info().device, .threads = 1, .effort = 0});
}

FrameGeometry DeviceChain::geometry_of(Size frame) const {
  // Only the shape of this view is read.
  const Tensor image = broadcast_view(scalar_tensor(DType::u8, 0), {frame.height, frame.width, 3});
  const Placement at = to_canvas_.placement(image);
  const auto length = [](std::int64_t side, double scale) {
    return std::max<std::int64_t>(1, static_cast<std::int64_t>(static_cast<double>(side) * scale + 1e-6));
  };
  return {frame, Size{length(frame.height, at.scale_y), length(frame.width, at.scale_x)}, std::llround(at.offset_y),
          std::llround(at.offset_x)};
}

bool DeviceChain::fill_canvas_quickly(const Tensor& canvas, const Tensor& image) const {
  if (image.shape()[2] != 3 || !image.is_dense() || settings_.filter != Filter::linear) return false;
  const auto [frame, resized, top, left] = geometry_of({image.shape()[0], image.shape()[1]});
  const Size size = input_.size();
  if (top < 0 || left < 0 || top + resized.height > size.height || left + resized.width > size.width) return false;
  // Never destroyed, as detectors may outlive every static object. Other cores are left to decode video.
  static ThreadPool& pool =
      *new ThreadPool(static_cast<int>(std::clamp(std::thread::hardware_concurrency() / 2, 1U, 8U)));
  std::uint8_t* const pixels = canvas.values<std::uint8_t>().data();
  const std::int64_t pitch = 3 * size.width;
  if (resized.width < size.width) {
    std::fill_n(pixels, size.height * pitch, margin_grey);
  } else {
    std::fill_n(pixels, top * pitch, margin_grey);
    std::fill(pixels + (top + resized.height) * pitch, pixels + size.height * pitch, margin_grey);
  }
  resize_linear(Pixels(image), resized.height, resized.width, pixels + top * pitch + 3 * left, pitch, pool);
  return true;
}

void DeviceChain::prepare(const Tensor& image, Tensors& inputs) const {
  if (image.memory() == Memory::host) {
    inputs.erase(frame_key);
    Tensor& canvas = inputs[canvas_key];
    const TensorType type = to_canvas_.type(1, image);
    if (canvas.type() != type) canvas = uninitialised_tensor(type);
    if (!fill_canvas_quickly(canvas, image)) to_canvas_.fill(canvas, 0, image);
    return;
  }
  check_image(image);
  if (image.shape()[2] != 3 || !image.is_dense() || settings_.filter != Filter::linear) {
    fail(ErrorCode::unsupported, join("this ", image.type(), " image cannot be prepared in the GPU's memory"),
         "there it must be contiguous RGB, and the filter linear; else copy it to the host");
  }
  inputs = {{frame_key, image.reshaped({1, image.shape()[0], image.shape()[1], 3})}};
}

bool DeviceChain::takes(const Tensors& inputs) {
  return inputs.size() == 1 && (inputs.contains(canvas_key) || inputs.contains(frame_key));
}

Context& DeviceChain::preparation(Lane& lane, const std::string& key, const Shape& frames) const {
  constexpr std::size_t most_sizes = 16;
  const Size frame{frames[1], frames[2]};
  const std::string name = join(key, frame.height, "x", frame.width);
  if (const auto found = lane.preparations.find(name); found != lane.preparations.end()) return found->second;
  if (lane.preparations.size() == most_sizes) lane.preparations.clear();
  const FrameGeometry geometry = key == frame_key ? geometry_of(frame) : FrameGeometry{frame, frame};
  const Engine fragment = build_fragment(preparation_fragment(input_.image, settings_, geometry));
  return lane.preparations.emplace(name, fragment.context()).first->second;
}

Tensors DeviceChain::run_in(Lane& lane, const std::string& key, const Tensor& frames) const {
  const std::int64_t rows = frames.shape()[0];
  Tensors& inputs = lane.inputs[rows];
  const std::string& name = input_.image.name;
  if (inputs.empty()) inputs[name] = engine_.allocate({input_.image.type.dtype, input_.shapes(rows).at(name)});
  Context& preparing = preparation(lane, key, frames.shape());
  // This is cudaStreamPerThread. It follows CUDA's default stream, before which a frame on the GPU has been written.
  const auto stream = reinterpret_cast<Stream>(2);  // NOLINT(performance-no-int-to-ptr)
  preparing.enqueue({{fragment_input, frames}}, {{fragment_output, inputs.at(name)}}, stream);
  if (!lane.network) lane.network = engine_.context();
  if (!summary_) {
    preparing.synchronise();
    return lane.network->run(inputs);
  }

  Tensors& outputs = lane.outputs[rows];
  if (outputs.empty()) {
    for (const TensorInfo& output : engine_.outputs(input_.shapes(rows)))
      outputs[output.name] = engine_.allocate(output.type);
  }
  if (!lane.summary) lane.summary = summary_->context();
  const TensorInfo best = scored_->summarised().table.output;
  TensorType type{DType::f32, best.type.shape};
  type.shape[0] = rows;
  const Tensor summary = uninitialised_tensor(type);
  lane.network->enqueue(inputs, outputs, stream);
  lane.summary->enqueue({{fragment_input, outputs.at(scored_->table.output.name)}}, {{fragment_output, summary}},
                        stream);
  for (Context* context : {&preparing, &*lane.network, &*lane.summary}) context->synchronise();
  return {{best.name, summary}};
}

Tensors DeviceChain::run(const Tensors& inputs) const {
  Lane lane;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    lane = std::move(idle_.back());
    idle_.pop_back();
  }
  // A lane that fails is dropped.
  Tensors outputs = run_in(lane, inputs.begin()->first, inputs.begin()->second);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(lane));
  return outputs;
}

}  // namespace ferrule::vision
