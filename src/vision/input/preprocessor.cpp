#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/input/input_layout.hpp"
#include "vision/input/resize.hpp"

namespace ferrule::vision {
namespace {

/// Resizes the image, and crops it or lays it on grey.
Pixels place(const Pixels& image, const Geometry& geometry, Filter filter) {
  const auto& [size, input, top, left, scale] = geometry;
  if (size.height == input.height && size.width == input.width) return resize(image, size.height, size.width, filter);
  Pixels canvas(input.height, input.width, image.channels);
  std::memset(canvas.row(0), fragments::margin_grey, canvas.tensor.byte_count());
  if (filter == Filter::linear && size.height <= input.height && size.width <= input.width) {
    resize_linear(image, size.height, size.width, canvas.at(top, left), input.width * image.channels);
    return canvas;
  }
  const Pixels resized = resize(image, size.height, size.width, filter);
  const std::int64_t first_column = std::max<std::int64_t>(left, 0);
  const std::int64_t first_row = std::max<std::int64_t>(top, 0);
  for (std::int64_t y = first_row; y < first_row + std::min(size.height, input.height); ++y) {
    std::copy_n(resized.at(y - top, first_column - left), std::min(size.width, input.width) * image.channels,
                canvas.at(y, first_column));
  }
  return canvas;
}

/// A mean image is cut to its centre, as Caffe does in testing.
const float* mean_row(const Settings& settings, const Pixels& image, std::int64_t channel, std::int64_t y) {
  const auto [height, width] = settings.mean_size;
  const float* plane = settings.mean.data() + channel * height * width % std::ssize(settings.mean);
  if (height * width == 1) return plane;
  if (height < image.height || width < image.width) {
    fail(ErrorCode::invalid_shape,
         join("the mean image of ", height, "x", width, " is smaller than the input of ", image.height, "x",
              image.width),
         "use the mean file that the model was trained with, or one number for each channel");
  }
  return plane + (y + (height - image.height) / 2) * width + (width - image.width) / 2;
}

/// The usual case, with a plane for each of three channels and one mean for each. It takes four pixels at a time.
void normalise_planes(const Pixels& image, const Settings& settings, bool reversed, float* target) {
  using Words = std::int32_t __attribute__((vector_size(16)));
  using Floats = float __attribute__((vector_size(16)));
  const std::int64_t count = image.height * image.width;
  std::array<float*, 3> plane{};
  std::array<float, 3> mean{};
  std::array<float, 3> scale{};
  for (std::size_t c = 0; c < 3; ++c) {
    const std::size_t own = reversed ? 2 - c : c;
    plane[c] = target + own * count;
    mean[c] = settings.mean[own % settings.mean.size()];
    scale[c] = settings.scale[own % settings.scale.size()];
  }
  const std::uint8_t* source = image.row(0);
  const auto word = [source](std::int64_t pixel) {
    std::int32_t bytes = 0;
    std::memcpy(&bytes, source + 3 * pixel, sizeof bytes);
    return bytes;
  };
  std::int64_t i = 0;
  // A word reaches one byte into the next pixel, so the last is left to the plain loop.
  for (; i + 4 < count; i += 4) {
    const Words pixels = {word(i), word(i + 1), word(i + 2), word(i + 3)};
#pragma GCC unroll 3
    for (int c = 0; c < 3; ++c) {
      const Floats values =
          fragments::normalised(__builtin_convertvector(pixels >> 8 * c & 255, Floats), mean[c], scale[c]);
      std::memcpy(plane[c] + i, &values, sizeof values);
    }
  }
  for (; i < count; ++i) {
    for (int c = 0; c < 3; ++c) plane[c][i] = fragments::normalised<float>(source[3 * i + c], mean[c], scale[c]);
  }
}

void copy_pixels(const Pixels& image, bool reversed, std::uint8_t* target) {
  const std::int64_t count = image.tensor.count();
  std::memcpy(target, image.row(0), count);
  for (std::int64_t i = 0; reversed && image.channels == 3 && i < count; i += 3) std::swap(target[i], target[i + 2]);
}

/// With `reversed`, the input's channels are the image's in the other order.
void normalise(const Pixels& image, const Settings& settings, bool planar, bool reversed, float* target) {
  if (planar && image.channels == 3 && settings.mean_size.height * settings.mean_size.width == 1) {
    return normalise_planes(image, settings, reversed, target);
  }
  const std::int64_t channels = image.channels;
  const std::int64_t width = image.width;
  const std::int64_t step = planar ? 1 : channels;
  const std::int64_t mean_step = settings.mean.size() > 3 ? 1 : 0;
  for (std::int64_t y = 0; y < image.height; ++y) {
    for (std::int64_t c = 0; c < channels; ++c) {
      const std::uint8_t* source = image.row(y) + (reversed ? channels - 1 - c : c);
      const float* mean = mean_row(settings, image, c, y);
      const float scale = settings.scale[c % std::ssize(settings.scale)];
      float* row = target + (planar ? (c * image.height + y) * width : y * width * channels + c);
      for (std::int64_t x = 0; x < width; ++x) {
        row[x * step] = fragments::normalised<float>(source[x * channels], mean[x * mean_step], scale);
      }
    }
  }
}

}  // namespace

struct Preprocessor::State : InputLayout {
  using InputLayout::InputLayout;
};

Preprocessor::Preprocessor(const TensorInfo& input, const Preprocessing& settings)
    : state_(std::make_shared<State>(input, settings)) {}

Tensor Preprocessor::batch(std::span<const Tensor> images) const {
  if (images.empty()) fail(ErrorCode::invalid_argument, "the batch has no images", "pass at least one");
  Tensor result = uninitialised_tensor(type(std::ssize(images), images[0]));
  for (std::int64_t row = 0; row < std::ssize(images); ++row) fill(result, row, images[row]);
  return result;
}

TensorType Preprocessor::type(std::int64_t rows, const Tensor& image) const {
  return {state_->input.type.dtype, state_->shape(rows, state_->geometry(image).input)};
}

void Preprocessor::fill(const Tensor& batch, std::int64_t row, const Tensor& image) const {
  const State& state = *state_;
  const Geometry geometry = state.geometry(image);
  // A view of OpenCV's BGR pixels is read as it lies in memory, which saves a slow copy of the whole frame.
  const Strides& steps = image.strides();
  const bool is_bgr = state.channels() == 3 && image.shape()[2] == 3 && steps[2] == -1;
  const Pixels source(is_bgr ? strided_view(image, image.shape(), {steps[0], steps[1], 1}, -2) : image);
  const std::int64_t rows = state.check_fits(image, batch.shape());
  if (row < 0 || row >= rows || batch.memory() != Memory::host || !batch.is_dense()) {
    fail(ErrorCode::invalid_argument, join("cannot fill row ", row, " of a ", batch.type(), " batch"),
         "pass a dense host tensor and one of its rows");
  }
  // Grey is made before resizing and colour after, so that the fewest channels are resized.
  const Pixels fewest = with_channels(source, std::min(source.channels, state.channels()));
  const Pixels pixels = with_channels(place(fewest, geometry, state.settings.filter), state.channels());

  const std::int64_t count = pixels.tensor.count();
  const Tensor target =
      Tensor::wrap(static_cast<char*>(batch.data()) + row * count * size_of(batch.dtype()), {batch.dtype(), {count}});
  const bool is_reversed = state.settings.bgr != is_bgr;
  const bool is_planar = state.is_planar();
  if (batch.dtype() == DType::u8 && state.input.type.dtype == DType::u8 && !is_planar) {
    return copy_pixels(pixels, is_reversed, target.values<std::uint8_t>().data());
  }
  const Tensor reals = batch.dtype() == DType::f32 ? target : uninitialised_tensor({DType::f32, {count}});
  normalise(pixels, state.settings, is_planar, is_reversed, reals.values<float>().data());
  if (is_integer(batch.dtype())) {
    for (float& value : reals.values<float>()) value = std::rint(value);
  }
  if (batch.dtype() != DType::f32) copy_elements(reals, target);
}

Placement Preprocessor::placement(const Tensor& image) const { return state_->placement(image); }

}  // namespace ferrule::vision
