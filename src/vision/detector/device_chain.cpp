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

bool are_known(const std::vector<TensorInfo>& outputs) {
  return std::ranges::all_of(outputs, [](const TensorInfo& output) { return output.type.shape.is_concrete(); });
}

}  // namespace

DeviceChain::DeviceChain(Engine engine, std::shared_ptr<const FrameDevice> device, DetectorInput input,
                         InputLayout layout, Decoding decoding)
    : engine_(std::move(engine)),
      device_(std::move(device)),
      input_(std::move(input)),
      layout_(std::move(layout)),
      decoding_(std::move(decoding)) {}

void DeviceChain::prepare(const Surface& frame, Tensors& inputs) const {
  // The last frame's memory serves this one.
  inputs.clear();
  inputs = packed(device_->place(frame, layout_));
}

bool DeviceChain::takes(const Tensors& inputs) { return inputs.contains(numbers_key); }

bool DeviceChain::can_join(const Tensors& one, const Tensors& other) {
  return std::ranges::equal(numbers_of(one).first(2), numbers_of(other).first(2));
}

DeviceChain::Buffers DeviceChain::make_buffers(std::int64_t rows, Size size) const {
  Gpu& gpu = *device_->gpu();
  Buffers buffers{.size = size, .frame_table = device_->frame_table(rows)};
  buffers.inputs[input_.image.name] = gpu.borrow({input_.image.type.dtype, layout_.shape(rows, size)}, Memory::cuda);
  input_.complete(buffers.inputs, rows);
  Shapes shapes;
  for (const auto& [name, input] : buffers.inputs) shapes[name] = input.shape();
  buffers.output_types = engine_.outputs(shapes);
  if (!are_known(buffers.output_types)) return buffers;
  for (const TensorInfo& other : input_.others) buffers.inputs[other.name] = gpu.send(buffers.inputs[other.name]);
  const auto& [selector, prototypes] = decoding_;
  for (const auto& [name, type] : buffers.output_types) {
    if (selector || name == prototypes) buffers.outputs[name] = gpu.borrow(type, Memory::cuda);
  }
  if (selector)
    buffers.workspace = selector->workspace(buffers.outputs.at(selector->table().output.name).shape(), size);
  return buffers;
}

DeviceChain::Buffers& DeviceChain::buffers_for(Lane& lane, std::int64_t rows, Size size) const {
  constexpr std::size_t most_sizes = 4;
  std::list<Buffers>& all = lane.buffers;
  const auto found = std::ranges::find(all, size, &Buffers::size);
  if (found != all.end() && found->rows() >= rows) {
    all.splice(all.begin(), all, found);
    return all.front();
  }
  if (found != all.end()) all.erase(found);
  if (all.size() == most_sizes) all.pop_back();
  return all.emplace_front(make_buffers(rows, size));
}

DeviceChain::Batch DeviceChain::make_batch(const Lane& lane, const Buffers& buffers, std::int64_t rows) const {
  if (!are_known(buffers.output_types)) return {};
  // A model that takes no batches may lack that axis.
  const auto first_rows = [&](const Tensor& whole) { return rows == buffers.rows() ? whole : rows_of(whole, 0, rows); };
  Tensors inputs;
  for (const auto& [name, whole] : buffers.inputs) inputs[name] = first_rows(whole);
  Batch batch;
  for (const TensorInfo& output : buffers.output_types) {
    const auto whole = buffers.outputs.find(output.name);
    batch.outputs.push_back(whole != buffers.outputs.end() ? first_rows(whole->second) : Tensor());
  }
  Gpu::Fragment after;
  if (const auto& selector = decoding_.selector)
    after = selector->selection(first_rows(buffers.outputs.at(selector->table().output.name)), buffers.workspace);
  const Tensor& images = inputs.at(input_.image.name);
  batch.joined =
      lane.context.join(device_->preparation(buffers.frame_table, images, layout_, buffers.size), inputs, after);
  return batch;
}

std::vector<Tensors> DeviceChain::run_apart(std::span<const PlacedFrame> frames) const {
  Tensors inputs{{input_.image.name, device_->batch(frames, layout_)}};
  input_.complete(inputs, std::ssize(frames));
  return split_rows(engine_.run(inputs), frames.size());
}

void DeviceChain::add_decoded(const Buffers& buffers, std::int64_t image, Tensors& results) const {
  Gpu& gpu = *device_->gpu();
  const auto row = [&](const std::string& name) { return row_of(buffers.outputs.at(name), image); };
  const auto& [selector, prototypes] = decoding_;
  if (selector) {
    const Table& table = selector->table();
    const std::optional<Tensor> kept = selector->kept_rows(buffers.workspace, image);
    if (kept) results.emplace(table.kept_name(), *kept);
    if (kept && kept->count() == 0) return;
    if (!kept) results.emplace(table.output.name, gpu.fetch(row(table.output.name)));
  }
  if (prototypes.empty()) return;
  // The next run may start before the masks are made.
  const Tensor planes = row(prototypes);
  const Tensor& copy = results[prototypes] = gpu.borrow(planes.type(), Memory::cuda);
  gpu.copy(planes.data(), copy.data(), copy.byte_count());
}

std::vector<Tensors> DeviceChain::run_in(Lane& lane, std::span<const PlacedFrame> frames) const {
  if (!lane.can_join) return run_apart(frames);
  const std::int64_t rows = std::ssize(frames);
  Buffers& buffers = buffers_for(lane, rows, frames[0].geometry.input);
  auto found = buffers.batches.find(rows);
  if (found == buffers.batches.end()) found = buffers.batches.emplace(rows, make_batch(lane, buffers, rows)).first;
  const Batch& batch = found->second;
  if (!batch.joined) {
    lane.can_join = false;
    lane.buffers.clear();
    return run_apart(frames);
  }

  std::vector<Tensor> outputs = batch.outputs;
  Tensors on_host;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) continue;
    auto [name, type] = buffers.output_types[i];
    if (rows != buffers.rows()) type.shape[0] = rows;
    outputs[i] = on_host[name] = uninitialised_tensor(type);
  }
  buffers.frame_table.describe(frames);
  lane.context.run(*batch.joined, outputs);
  std::vector<Tensors> results = split_rows(on_host, frames.size());
  for (std::int64_t image = 0; image < rows; ++image) add_decoded(buffers, image, results[image]);
  return results;
}

std::vector<Tensors> DeviceChain::run(std::span<const Tensors> inputs) const {
  std::vector<PlacedFrame> frames;
  frames.reserve(inputs.size());
  for (const Tensors& one : inputs) frames.push_back(unpacked(one));
  std::unique_ptr<Lane> lane;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    lane = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!lane) lane = std::make_unique<Lane>(Lane{.context = JoinedContext(engine_)});
  // A lane that fails is dropped.
  std::vector<Tensors> outputs = run_in(*lane, frames);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(lane));
  return outputs;
}

void DeviceChain::reserve(std::size_t frames) const {
  // A plan gets a CUDA graph of its own once it has proved frequent.
  constexpr int runs_until_recorded = 6;
  const Size size = input_.size();
  if (size.height == 0 || size.width == 0) return;
  const Tensor dot = device_->gpu()->send(Tensor(DType::u8, {1, 1, 1}));
  const std::vector<Tensors> blanks(frames, packed({Surface{dot}, Geometry{Size{1, 1}, size}}));
  for (int i = 0; i < runs_until_recorded; ++i) run(blanks);
}

}  // namespace ferrule::vision
