#include "vision/input/input_layout.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

bool is_channel_count(std::int64_t extent) { return extent == 1 || extent == 3; }

/// 0 if it is open, or if the input lacks this axis.
std::int64_t extent(const TensorInfo& input, int axis) {
  return axis < 0 ? 0 : std::max<std::int64_t>(input.type.shape[axis], 0);
}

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

InputLayout::InputLayout(const TensorInfo& declared, const Preprocessing& preprocessing)
    : input(declared), axes(image_axes(declared)), settings(parse_settings(preprocessing)) {
  const bool has_colour_mean = std::ssize(settings.mean) > settings.mean_size.height * settings.mean_size.width;
  if (channels() == 1 && (has_colour_mean || settings.scale.size() > 1)) {
    fail(ErrorCode::invalid_argument,
         join("input ", quote(input.name), " has one channel, but the mean or the scale has three"),
         "give one number for each");
  }
  check_pixels_fit(input, settings);
}

std::int64_t InputLayout::channels() const {
  if (axes.channel < 0) return 1;
  return extent(input, axes.channel) > 0 ? extent(input, axes.channel) : 3;
}

Geometry InputLayout::geometry(const Tensor& image) const {
  check_image(image);
  return fit({image.shape()[0], image.shape()[1]}, {extent(input, axes.height), extent(input, axes.width)}, settings);
}

Placement InputLayout::placement(const Tensor& image) const {
  const Geometry at = geometry(image);
  return {.width = at.input.width,
          .height = at.input.height,
          .scale_x = at.scale.value_or(ratio(at.resized.width, image.shape()[1])),
          .scale_y = at.scale.value_or(ratio(at.resized.height, image.shape()[0])),
          .offset_x = static_cast<double>(at.left),
          .offset_y = static_cast<double>(at.top)};
}

Shape InputLayout::shape(std::int64_t rows, Size size) const {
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

std::int64_t InputLayout::check_fits(const Tensor& image, const Shape& batch) const {
  const std::int64_t rows = axes.batch < 0 || batch.rank() == 0 ? 1 : batch[0];
  const Shape needed = shape(rows, geometry(image).input);
  if (batch == needed) return rows;
  fail(ErrorCode::invalid_shape,
       join("an image of ", image.shape()[0], "x", image.shape()[1], " needs a batch of ", needed, ", not ", batch),
       "resize the images of a batch to one HEIGHTxWIDTH, or run them one at a time");
}

}  // namespace ferrule::vision
