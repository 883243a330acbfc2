#include "vision/heads/gpu_masks.hpp"

#include <algorithm>
#include <cstring>

#include "base/elements.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::vision {
namespace {

using fragments::MaskWindow;

std::int32_t narrow(std::int64_t number) { return static_cast<std::int32_t>(number); }

/// The pixels whose corners lie in the box.
MaskWindow window_of(const Detection& box, std::int64_t offset = 0) {
  const auto up = [](float place) { return static_cast<std::int32_t>(std::ceil(place)); };
  return {offset, up(box.left), up(box.top), up(box.right) - up(box.left), up(box.bottom) - up(box.top)};
}

std::int64_t area_of(const MaskWindow& object) { return std::int64_t{object.width} * object.height; }

}  // namespace

GpuMasks::GpuMasks(std::shared_ptr<Gpu> gpu)
    : gpu_(std::move(gpu)), kernels_(gpu_->kernels({"sum_prototypes.cuh", "sample_masks.cuh"})) {}

Tensor GpuMasks::samples_for(const Outputs& outputs, Size planes) const {
  constexpr std::size_t most_kept = 16;
  const Placement& at = outputs.placement;
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  const Key key = {real(outputs.image.height),
                   real(outputs.image.width),
                   real(planes.height),
                   real(planes.width),
                   real(at.height),
                   real(at.width),
                   at.scale_x,
                   at.scale_y,
                   at.offset_x,
                   at.offset_y};
  if (const std::scoped_lock lock(mutex_); true) {
    const auto found = std::ranges::find(samples_, key, &std::pair<Key, Tensor>::first);
    if (found != samples_.end()) return found->second;
  }
  const std::vector<Sample> samples = samples_over_input(outputs, planes);
  Tensor sent = gpu_->borrow({DType::u8, {std::ssize(samples), sizeof(Sample)}}, Memory::cuda);
  gpu_->copy(samples.data(), sent.data(), sent.byte_count());
  const std::scoped_lock lock(mutex_);
  samples_.emplace_front(key, sent);
  if (samples_.size() > most_kept) samples_.pop_back();
  return sent;
}

bool GpuMasks::make_group(const Outputs& outputs, const Tensor& planes, const float* weights,
                          std::span<Detection> found) const {
  const std::int64_t objects = std::ssize(found);
  const std::int64_t count = planes.shape()[1];
  const Size size{planes.shape()[2], planes.shape()[3]};
  const Tensor samples = samples_for(outputs, size);
  // The objects, their weights, and a word for the kernel's report.
  const std::int64_t object_bytes = objects * std::int64_t{sizeof(MaskWindow)};
  const Tensor orders = gpu_->borrow({DType::u8, {object_bytes + objects * count * 4 + 4}}, Memory::host);
  auto* const windows = static_cast<MaskWindow*>(orders.data());
  std::int64_t pixels = 0;
  for (std::int64_t i = 0; i < objects; ++i) pixels += area_of(windows[i] = window_of(found[i], pixels));
  float* const weights_end = std::copy_n(weights, objects * count, reinterpret_cast<float*>(windows + objects));
  auto* const has_fault = new (weights_end) std::int32_t(0);

  const Tensor sent = gpu_->borrow(orders.type(), Memory::cuda);
  const Tensor sums = gpu_->borrow({DType::f32, {objects, size.height, size.width}}, Memory::cuda);
  const Tensor made = gpu_->borrow({DType::boolean, {pixels}}, Memory::cuda);
  const Tensor masks = uninitialised_tensor(made.type());
  const auto* across = static_cast<const Sample*>(samples.data());
  const auto* sent_windows = static_cast<const MaskWindow*>(sent.data());
  const fragments::MaskJob job{.prototypes = planes.data(),
                               .windows = sent_windows,
                               .weights = reinterpret_cast<const float*>(sent_windows + objects),
                               .across = across,
                               .down = across + outputs.image.width,
                               .sums = static_cast<float*>(sums.data()),
                               .masks = static_cast<unsigned char*>(made.data()),
                               .has_fault = has_fault,
                               .element = element_of(planes.dtype()).value(),
                               .count = narrow(count),
                               .height = narrow(size.height),
                               .width = narrow(size.width),
                               .prototype_step = narrow(planes.strides()[1]),
                               .cell_step = narrow(planes.strides()[3])};
  Stream stream = gpu_->thread_stream();
  gpu_->start_copy(orders.data(), sent.data(), orders.byte_count(), stream);
  gpu_->start({Gpu::Launch(kernels_[0], {16, static_cast<unsigned>(objects), 1}, {32, 8, 1}, job),
               Gpu::Launch(kernels_[1], {64, static_cast<unsigned>(objects), 1}, {32, 8, 1}, job)},
              stream);
  gpu_->copy(made.data(), masks.data(), masks.byte_count());
  for (std::int64_t i = 0; i < objects; ++i) {
    const auto [offset, left, top, width, height] = windows[i];
    found[i].mask = Mask{left, top, strided_view(masks, {height, width}, {width, 1}, offset)};
  }
  return *has_fault == 0;
}

bool GpuMasks::make(const Outputs& outputs, const Tensor& planes, std::span<const float> weights,
                    std::span<Detection> found) const {
  // These bound the GPU's memory, and what one mask keeps alive of the others.
  constexpr std::size_t most_objects = 128;
  constexpr std::int64_t most_pixels = 16 << 20;
  for (std::size_t first = 0, end = 0; first < found.size(); first = end) {
    for (std::int64_t pixels = 0; end < std::min(found.size(), first + most_objects) && pixels < most_pixels;)
      pixels += area_of(window_of(found[end++]));
    const float* own_weights = weights.data() + first * planes.shape()[1];
    if (!make_group(outputs, planes, own_weights, found.subspan(first, end - first))) return false;
  }
  return true;
}

}  // namespace ferrule::vision
