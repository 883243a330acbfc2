#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/image_axes.hpp"
#include "vision/settings.hpp"

namespace ferrule::vision {
namespace {

bool is_channel_count(std::int64_t extent) { return extent == 1 || extent == 3; }

/// The image is resized, and its corner then lies at (top, left) of the input.
struct Geometry {
  Size resized;
  Size input;
  std::int64_t top = 0;
  std::int64_t left = 0;
  /// The one scale of both sides, where that is not what `resized` gives.
  std::optional<double> scale;
};

std::int64_t scaled(std::int64_t length, double factor) {
  return std::max<std::int64_t>(1, std::llrint(static_cast<double>(length) * factor));
}

double ratio(std::int64_t a, std::int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

/// A margin is split as Ultralytics does it, and a crop as torchvision does.
std::int64_t centred(std::int64_t image, std::int64_t input) {
  return input >= image ? (input - image) / 2 : -std::llrint(static_cast<double>(image - input) / 2);
}

/// `declared` is the input's own size, with 0 for a side that may vary.
Geometry fit(Size image, Size declared, const Settings& settings) {
  const auto declared_or = [&](Size size) {
    return Size{declared.height > 0 ? declared.height : size.height, declared.width > 0 ? declared.width : size.width};
  };
  Size resized = settings.resize.value_or(settings.crop ? image : declared_or(image));
  if (settings.shorter_side > 0) {
    const std::int64_t shorter = std::min(image.height, image.width);
    resized = {image.height * settings.shorter_side / shorter, image.width * settings.shorter_side / shorter};
  }
  if (settings.longest_side > 0) {
    const double factor = ratio(settings.longest_side, std::max(image.height, image.width));
    const bool is_too_long = std::max(resized.height, resized.width) > settings.longest_side;
    resized = declared_or(is_too_long ? Size{scaled(image.height, factor), scaled(image.width, factor)} : resized);
  }
  const Size input = settings.crop.value_or(declared_or(resized));
  if (settings.letterbox) {
    const double factor = std::min(ratio(input.height, image.height), ratio(input.width, image.width));
    if (settings.top_left) {
      // YOLOX rounds the sides down, and maps boxes back by the factor itself.
      const auto side = [&](std::int64_t length) { return std::max(1.0, static_cast<double>(length) * factor); };
      check_image_size(input.height, input.width);
      return {Size{std::int64_t(side(image.height)), std::int64_t(side(image.width))}, input, 0, 0, factor};
    }
    resized = {scaled(image.height, factor), scaled(image.width, factor)};
  }
  if (!settings.letterbox && (resized.height < input.height || resized.width < input.width)) {
    fail(ErrorCode::invalid_shape,
         join("an image of ", resized.height, "x", resized.width, " cannot be cropped to ", input.height, "x",
              input.width),
         "resize it to at least that size, or use letterbox");
  }
  check_image_size(input.height, input.width);
  return {resized, input, centred(resized.height, input.height), centred(resized.width, input.width)};
}

Pixels place(const Pixels& image, const Geometry& geometry) {
  if (image.height == geometry.input.height && image.width == geometry.input.width) return image;
  Pixels canvas(geometry.input.height, geometry.input.width, image.channels);
  std::memset(canvas.row(0), margin_grey, canvas.tensor.byte_count());
  const std::int64_t left = std::max<std::int64_t>(geometry.left, 0);
  const std::int64_t top = std::max<std::int64_t>(geometry.top, 0);
  for (std::int64_t y = top; y < top + std::min(image.height, canvas.height); ++y) {
    std::copy_n(image.at(y - geometry.top, left - geometry.left), std::min(image.width, canvas.width) * image.channels,
                canvas.at(y, left));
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
      const Floats values = (__builtin_convertvector(pixels >> 8 * c & 255, Floats) - mean[c]) * scale[c];
      std::memcpy(plane[c] + i, &values, sizeof values);
    }
  }
  for (; i < count; ++i) {
    for (int c = 0; c < 3; ++c) plane[c][i] = (static_cast<float>(source[3 * i + c]) - mean[c]) * scale[c];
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
        row[x * step] = (static_cast<float>(source[x * channels]) - mean[x * mean_step]) * scale;
      }
    }
  }
}

}  // namespace

ImageAxes image_axes(const TensorInfo& input) {
  const Shape& shape = input.type.shape;
  if (shape.rank() == 4) {
    if (is_channel_count(shape[1]) && !(shape[1] == 1 && shape[3] == 3)) return {0, 1, 2, 3};
    if (is_channel_count(shape[3])) return {0, 3, 1, 2};
    if (shape[1] < 0) return {0, 1, 2, 3};
  } else if (shape.rank() == 3) {
    if (shape[0] == 3) return {-1, 0, 1, 2};
    return shape[2] == 3 ? ImageAxes{-1, 2, 0, 1} : ImageAxes{0, -1, 1, 2};
  } else if (shape.rank() == 2) {
    return {.batch = 0};
  }
  fail(ErrorCode::invalid_shape, join("input ", quote(input.name), " is ", input.type, ", which cannot hold an image"),
       shape.has_rank() ? "images need 1 or 3 channels, first or last; give this input as a tensor or a .npy file"
                        : "state its shape, as in --shape 1x3x224x224");
}

struct Preprocessor::State {
  TensorInfo input;
  ImageAxes axes;
  Settings settings;

  std::int64_t extent(int axis) const { return axis < 0 ? 0 : std::max<std::int64_t>(input.type.shape[axis], 0); }
  std::int64_t channels() const {
    if (axes.channel < 0) return 1;
    return extent(axes.channel) > 0 ? extent(axes.channel) : 3;
  }
  Geometry geometry(const Tensor& image) const {
    check_image(image);
    return fit({image.shape()[0], image.shape()[1]}, {extent(axes.height), extent(axes.width)}, settings);
  }

  Shape shape(std::int64_t rows, Size size) const {
    if (axes.height < 0) return {rows, size.height * size.width};
    if (axes.batch < 0 && rows != 1) {
      fail(ErrorCode::invalid_shape, join("input ", quote(input.name), " is ", input.type, ", with no batch axis"),
           "give one image at a time");
    }
    Shape result = input.type.shape;
    if (axes.batch >= 0) result[axes.batch] = rows;
    if (axes.channel >= 0) result[axes.channel] = channels();
    result[axes.height] = size.height;
    result[axes.width] = size.width;
    return result;
  }
};

Preprocessor::Preprocessor(const TensorInfo& input, const Preprocessing& settings)
    : state_(std::make_shared<State>(State{input, image_axes(input), parse_settings(settings)})) {
  const Settings& parsed = state_->settings;
  const bool has_colour_mean = std::ssize(parsed.mean) > parsed.mean_size.height * parsed.mean_size.width;
  if (state_->channels() == 1 && (has_colour_mean || parsed.scale.size() > 1)) {
    fail(ErrorCode::invalid_argument,
         join("input ", quote(input.name), " has one channel, but the mean or the scale has three"),
         "give one number for each");
  }
  check_pixels_fit(input, parsed);
}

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
  const std::int64_t rows = state.axes.batch < 0 || batch.shape().rank() == 0 ? 1 : batch.shape()[0];
  const Shape needed = state.shape(rows, geometry.input);
  if (batch.shape() != needed) {
    fail(ErrorCode::invalid_shape,
         join("an image of ", source.height, "x", source.width, " needs a batch of ", needed, ", not ", batch.shape()),
         "resize the images of a batch to one HEIGHTxWIDTH, or run them one at a time");
  }
  if (row < 0 || row >= rows || batch.memory() != Memory::host || !batch.is_dense()) {
    fail(ErrorCode::invalid_argument, join("cannot fill row ", row, " of a ", batch.type(), " batch"),
         "pass a dense host tensor and one of its rows");
  }
  // Grey is made before resizing and colour after, so that the fewest channels are resized.
  const Pixels fewest = with_channels(source, std::min(source.channels, state.channels()));
  const Pixels resized = resize(fewest, geometry.resized.height, geometry.resized.width, state.settings.filter);
  const Pixels pixels = with_channels(place(resized, geometry), state.channels());

  const std::int64_t count = pixels.tensor.count();
  const Tensor target =
      Tensor::wrap(static_cast<char*>(batch.data()) + row * count * size_of(batch.dtype()), {batch.dtype(), {count}});
  const bool is_reversed = state.settings.bgr != is_bgr;
  const bool is_planar = state.axes.channel < state.axes.height;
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

Placement Preprocessor::placement(const Tensor& image) const {
  const Geometry geometry = state_->geometry(image);
  return {.width = geometry.input.width,
          .height = geometry.input.height,
          .scale_x = geometry.scale.value_or(ratio(geometry.resized.width, image.shape()[1])),
          .scale_y = geometry.scale.value_or(ratio(geometry.resized.height, image.shape()[0])),
          .offset_x = static_cast<double>(geometry.left),
          .offset_y = static_cast<double>(geometry.top)};
}

}  // namespace ferrule::vision
