#include "vision/detector/device_chain.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/detector/batches.hpp"

namespace ferrule::vision {
namespace {

// Between Detector's steps, a PlacedFrame travels as these tensors.
constexpr const char* pixels_key = "ferrule.pixels";
constexpr const char* chroma_key = "ferrule.chroma";
constexpr const char* numbers_key = "ferrule.geometry";

Tensors packed(const PlacedFrame& frame) {
  const auto& [surface, at] = frame;
  const Integers numbers = {at.input.height,
                            at.input.width,
                            at.resized.height,
                            at.resized.width,
                            at.top,
                            at.left,
                            std::int64_t(surface.matrix),
                            surface.is_full_range};
  return {{pixels_key, surface.pixels}, {chroma_key, surface.chroma}, {numbers_key, integer_tensor(numbers)}};
}

std::span<const std::int64_t> numbers_of(const Tensors& inputs) {
  return inputs.find(numbers_key)->second.values<const std::int64_t>();
}

PlacedFrame unpacked(const Tensors& inputs) {
  const auto n = numbers_of(inputs);
  return {Surface{inputs.at(pixels_key), inputs.at(chroma_key), static_cast<ColourMatrix>(n[6]), n[7] != 0},
          Geometry{{n[2], n[3]}, {n[0], n[1]}, n[4], n[5]}};
}

}  // namespace

DeviceChain::DeviceChain(Engine engine, std::shared_ptr<const FrameDevice> device, DetectorInput input,
                         InputLayout layout, std::shared_ptr<const BoxSelector> selector)
    : engine_(std::move(engine)),
      device_(std::move(device)),
      input_(std::move(input)),
      layout_(std::move(layout)),
      selector_(std::move(selector)) {}

void DeviceChain::prepare(const Surface& frame, Tensors& inputs) const {
  inputs.clear();
  inputs = packed(device_->place(frame, layout_));
}

bool DeviceChain::takes(const Tensors& inputs) { return inputs.contains(numbers_key); }

bool DeviceChain::can_join(const Tensors& one, const Tensors& other) {
  return std::ranges::equal(numbers_of(one).first(2), numbers_of(other).first(2));
}

std::vector<Tensors> DeviceChain::run_network(std::span<const PlacedFrame> frames) const {
  Tensors inputs{{input_.image.name, device_->batch(frames, layout_)}};
  input_.complete(inputs, std::ssize(frames));
  return split_rows(engine_.run(inputs), frames.size());
}

const DeviceChain::Buffers& DeviceChain::buffers_for(Lane& lane, std::int64_t rows, Size size) const {
  constexpr std::size_t most_shapes = 16;
  const std::array key = {rows, size.height, size.width};
  if (const auto found = lane.buffers.find(key); found != lane.buffers.end()) return found->second;
  if (lane.buffers.size() == most_shapes) lane.buffers.clear();
  Gpu& gpu = *device_->gpu();
  const std::string& name = input_.image.name;
  const TensorType type{input_.image.type.dtype, layout_.shape(rows, size)};
  const std::vector<TensorInfo> outputs = engine_.outputs({{name, type.shape}});
  const auto is_known = [](const TensorInfo& output) { return output.type.shape.is_concrete(); };
  Buffers& buffers = lane.buffers[key];
  if (!std::ranges::all_of(outputs, is_known)) return buffers;
  buffers.inputs[name] = gpu.borrow(type, Memory::cuda);
  for (const TensorInfo& output : outputs) buffers.outputs[output.name] = gpu.borrow(output.type, Memory::cuda);
  buffers.workspace = selector_->workspace(buffers.outputs.at(selector_->table().output.name).shape(), size);
  return buffers;
}

Tensors DeviceChain::results_of(const Buffers& buffers, std::int64_t image) const {
  Tensors results;
  const auto copy_to = [&](Memory memory, const std::string& name) {
    const Tensor row = row_of(buffers.outputs.at(name), image);
    const Tensor& copy = results[name] = device_->gpu()->borrow(row.type(), memory);
    device_->gpu()->copy(row.data(), copy.data(), copy.byte_count());
  };
  const std::optional<Tensor> kept = selector_->kept_rows(buffers.workspace, image);
  if (kept) results[selector_->table().kept_name()] = *kept;
  if (!kept) copy_to(Memory::host, selector_->table().output.name);
  // The next run may start before the masks are made.
  if (!selector_->prototypes().empty() && (!kept || kept->count() > 0)) copy_to(Memory::cuda, selector_->prototypes());
  return results;
}

std::vector<Tensors> DeviceChain::run_and_select(Lane& lane, std::span<const PlacedFrame> frames) const {
  const Buffers& buffers = buffers_for(lane, std::ssize(frames), frames[0].geometry.input);
  if (buffers.outputs.empty()) return run_network(frames);
  Stream stream = lane.stream.get();
  device_->fill(buffers.inputs.begin()->second, frames, layout_, stream);
  lane.context.enqueue(buffers.inputs, buffers.outputs, stream);
  selector_->start(buffers.outputs.at(selector_->table().output.name), buffers.workspace, stream);
  // The network ends first, so its check costs no time here.
  lane.context.synchronise();
  device_->gpu()->wait(stream);
  std::vector<Tensors> results;
  for (std::int64_t image = 0; image < std::ssize(frames); ++image) results.push_back(results_of(buffers, image));
  return results;
}

std::vector<Tensors> DeviceChain::run(std::span<const Tensors> inputs) const {
  std::vector<PlacedFrame> frames;
  frames.reserve(inputs.size());
  for (const Tensors& one : inputs) frames.push_back(unpacked(one));
  if (!selector_) return run_network(frames);
  std::unique_ptr<Lane> lane;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    lane = std::move(idle_.back());
    idle_.pop_back();
  }
  // Its stream follows CUDA's default one, on which a caller's frame may have been written.
  if (!lane) lane = std::make_unique<Lane>(Lane{{}, engine_.context(), device_->gpu()->make_stream(true)});
  // A lane that fails is dropped.
  std::vector<Tensors> outputs = run_and_select(*lane, frames);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(lane));
  return outputs;
}

}  // namespace ferrule::vision
