#include "vision/input/frame_device.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/input/resize.hpp"

namespace ferrule::vision {
namespace {

using fragments::FrameRow;
using fragments::PreparationJob;

std::int32_t narrow(std::int64_t number) { return static_cast<std::int32_t>(number); }

FrameRow row_for(const PlacedFrame& frame) {
  const auto& [surface, geometry] = frame;
  const Shape& shape = surface.pixels.shape();
  const Strides& steps = surface.pixels.strides();
  FrameRow result{.pixels = static_cast<const std::uint8_t*>(surface.pixels.data()),
                  .steps = {steps[0], steps[1], shape[2] == 1 ? 0 : steps[2]},
                  .height = narrow(shape[0]),
                  .width = narrow(shape[1]),
                  .resized_height = narrow(geometry.resized.height),
                  .resized_width = narrow(geometry.resized.width),
                  .top = narrow(geometry.top),
                  .left = narrow(geometry.left)};
  if (!surface.chroma) return result;
  result.chroma = static_cast<const std::uint8_t*>(surface.chroma.data());
  std::ranges::copy(surface.chroma.strides(), result.chroma_steps);
  result.yuv = yuv_weights(surface);
  return result;
}

PreparationJob job_for(const InputLayout& layout, Size size) {
  const Settings& settings = layout.settings;
  const std::int64_t channels = layout.channels();
  const std::int64_t column_step = layout.is_planar() ? 1 : channels;
  PreparationJob job{.image_step = size.height * size.width * channels,
                     .row_step = size.width * column_step,
                     .column_step = column_step,
                     .channel_step = layout.is_planar() ? size.height * size.width : 1,
                     .height = narrow(size.height),
                     .width = narrow(size.width),
                     .channels = narrow(channels),
                     .element = element_of(layout.input.type.dtype).value(),
                     .filter = settings.filter,
                     .is_reversed = settings.bgr};
  for (std::size_t c = 0; c < 3; ++c) {
    job.mean[c] = settings.mean[c % settings.mean.size()];
    job.scale[c] = settings.scale[c % settings.scale.size()];
  }
  return job;
}

/// OpenCV's BGR comes as a view whose channels run backwards. This turns such a view round, and back again.
Tensor with_channels_reversed(const Tensor& image) {
  const Strides& steps = image.strides();
  return strided_view(image, image.shape(), {steps[0], steps[1], -steps[2]}, (image.shape()[2] - 1) * steps[2]);
}

/// The linear filter reads only some rows of a large frame, so several threads shrink it sooner than it can be sent.
bool shrinks_on_host(const Surface& frame, const InputLayout& layout, Size resized) {
  const Shape& shape = frame.pixels.shape();
  return !frame.chroma && layout.settings.filter == Filter::linear && shape[2] <= layout.channels() &&
         4 * resized.height * resized.width <= shape[0] * shape[1] && resizing_threads() >= 4;
}

}  // namespace

void FrameTable::describe(std::span<const PlacedFrame> frames) const {
  FERRULE_ASSERT(std::ssize(frames) <= rows());
  std::ranges::transform(frames, static_cast<FrameRow*>(on_host.data()), row_for);
}

FrameDevice::FrameDevice(std::shared_ptr<Gpu> gpu)
    : gpu_(std::move(gpu)), kernels_(gpu_->kernels({"send_frames.cuh", "prepare_linear.cuh", "prepare_smooth.cuh"})) {}

std::shared_ptr<const FrameDevice> FrameDevice::open(const Engine& engine, const Log& log) {
  const std::shared_ptr<Gpu> gpu = gpu_of(engine);
  try {
    return gpu ? std::make_shared<FrameDevice>(gpu) : nullptr;
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::no_device) throw;
    if (log) log(Severity::note, "without NVRTC, images are decoded and prepared on the host, which is slower");
    return nullptr;
  }
}

bool FrameDevice::can_fill(const InputLayout& layout) {
  const Size mean = layout.settings.mean_size;
  return element_of(layout.input.type.dtype) && mean.height * mean.width == 1;
}

void FrameDevice::check_readable(const Surface& frame) const {
  gpu_->check_readable(frame.pixels);
  if (frame.chroma) gpu_->check_readable(frame.chroma);
}

Tensor FrameDevice::send(const Tensor& plane) const {
  if (plane.strides()[2] < 0) return with_channels_reversed(send(with_channels_reversed(plane)));
  return gpu_->send(plane.as(DType::u8));
}

PlacedFrame FrameDevice::place(const Surface& frame, const InputLayout& layout) const {
  check_surface(frame);
  PlacedFrame placed{frame, layout.geometry(frame.pixels)};
  const Size resized = placed.geometry.resized;
  check_image_size(resized.height, resized.width);
  if (frame.pixels.memory() != Memory::host) {
    check_readable(frame);
    return placed;
  }
  Tensor& pixels = placed.surface.pixels;
  if (shrinks_on_host(frame, layout, resized)) {
    const bool is_bgr = pixels.strides()[2] < 0;
    const Pixels source(is_bgr ? with_channels_reversed(pixels) : pixels);
    const Tensor small = gpu_->borrow({DType::u8, {resized.height, resized.width, source.channels}}, Memory::host);
    resize_linear(source, resized.height, resized.width, static_cast<std::uint8_t*>(small.data()),
                  resized.width * source.channels);
    pixels = is_bgr ? with_channels_reversed(small) : small;
  }
  pixels = send(pixels);
  if (frame.chroma) placed.surface.chroma = send(frame.chroma);
  return placed;
}

FrameTable FrameDevice::frame_table(std::int64_t rows) const {
  const TensorType type{DType::u8, {rows, sizeof(FrameRow)}};
  return {gpu_->borrow(type, Memory::host), gpu_->borrow(type, Memory::cuda)};
}

Gpu::Fragment FrameDevice::preparation(const FrameTable& table, const Tensor& batch, const InputLayout& layout,
                                       Size size) const {
  PreparationJob job = job_for(layout, size);
  job.frames_on_host = static_cast<const FrameRow*>(table.on_host.data());
  job.frames = static_cast<FrameRow*>(table.on_gpu.data());
  job.target = batch.data();
  const auto images = static_cast<unsigned>(batch.count() / job.image_step);
  FERRULE_ASSERT(batch.shape() == layout.shape(images, size) && images <= table.rows());
  const bool is_linear = job.filter == Filter::linear;
  const int tile_height = is_linear ? PreparationJob::linear_tile_height : PreparationJob::smooth_tile_height;
  const auto tiles = static_cast<unsigned>(divide_up(size.width, 32) * divide_up(size.height, tile_height));
  return {Gpu::Launch(kernels_[0], {images, 1, 1}, {32, 1, 1}, job),
          Gpu::Launch(kernels_[is_linear ? 1 : 2], {tiles * images, 1, 1}, {32, 8, 1}, job)};
}

Tensor FrameDevice::batch(std::span<const PlacedFrame> frames, const InputLayout& layout) const {
  const Size size = frames[0].geometry.input;
  Tensor result = gpu_->borrow({layout.input.type.dtype, layout.shape(std::ssize(frames), size)}, Memory::cuda);
  const FrameTable table = frame_table(std::ssize(frames));
  table.describe(frames);
  gpu_->start(preparation(table, result, layout, size), gpu_->thread_stream());
  gpu_->wait(gpu_->thread_stream());
  return result;
}

Tensor FrameDevice::fetch_image(const Surface& frame) const {
  check_surface(frame);
  check_readable(frame);
  const Size size{frame.pixels.shape()[0], frame.pixels.shape()[1]};
  const std::int64_t channels = frame.chroma ? 3 : frame.pixels.shape()[2];
  const InputLayout plain({"image", {DType::u8, {1, unknown_extent, unknown_extent, channels}}}, {});
  const PlacedFrame whole{frame, Geometry{size, size}};
  return gpu_->fetch(batch({&whole, 1}, plain)).reshaped({size.height, size.width, channels});
}

std::optional<fragments::Element> element_of(DType dtype) {
  if (dtype == DType::f32) return fragments::Element::f32;
  if (dtype == DType::f16) return fragments::Element::f16;
  return dtype == DType::u8 ? std::optional(fragments::Element::u8) : std::nullopt;
}

Tensor host_image(const Surface& frame, const FrameDevice* device) {
  return device != nullptr && frame.pixels.memory() != Memory::host ? device->fetch_image(frame) : to_image(frame);
}

}  // namespace ferrule::vision
