#include "vision/drawing/picture.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

bool is_channel_count(std::int64_t extent) { return extent == 1 || extent == 3; }

/// float32[height, width, channels] of one row, where the image lay in the input.
Tensor visible_part(const Tensor& output, std::int64_t row, const Shape& image, const Placement& at) {
  const Shape& shape = output.shape();
  const Strides& steps = output.strides();
  const int channel = shape.rank() == 3 ? -1 : is_channel_count(shape[1]) ? 1 : 3;
  const int y = channel == 1 ? 2 : 1;
  const auto cells = [](double offset, double length, std::int64_t input, std::int64_t extent) {
    const double share = static_cast<double>(extent) / static_cast<double>(input);
    const auto first = std::clamp<std::int64_t>(std::llround(offset * share), 0, extent - 1);
    return std::pair(first, std::clamp<std::int64_t>(std::llround((offset + length) * share), first + 1, extent));
  };
  const auto [top, bottom] = cells(at.offset_y, at.scale_y * static_cast<double>(image[0]), at.height, shape[y]);
  const auto [left, right] = cells(at.offset_x, at.scale_x * static_cast<double>(image[1]), at.width, shape[y + 1]);
  return strided_view(output, {bottom - top, right - left, channel < 0 ? 1 : shape[channel]},
                      {steps[y], steps[y + 1], channel < 0 ? 1 : steps[channel]},
                      row * steps[0] + top * steps[y] + left * steps[y + 1])
      .as(DType::f32);
}

/// The part of an image that lies in the input.
Tensor seen_part(const Tensor& image, const Placement& at) {
  const auto pixels = [](double offset, double scale, std::int64_t input, std::int64_t extent) {
    const auto first = std::clamp<std::int64_t>(std::llround(-offset / scale), 0, extent - 1);
    const std::int64_t end = std::llround((static_cast<double>(input) - offset) / scale);
    return std::pair(first, std::clamp(end, first + 1, extent) - first);
  };
  const auto [top, height] = pixels(at.offset_y, at.scale_y, at.height, image.shape()[0]);
  const auto [left, width] = pixels(at.offset_x, at.scale_x, at.width, image.shape()[1]);
  const Strides& steps = image.strides();
  return strided_view(image, {height, width, image.shape()[2]}, steps, top * steps[0] + left * steps[1]);
}

/// `image` at the size of `luma`, with that in the place of its own.
Pixels with_luma(const Pixels& image, const Pixels& luma) {
  const Pixels result = colour_copy(resize(image, luma.height, luma.width, Filter::bicubic));
  std::uint8_t* pixel = result.row(0);
  for (const int level : luma.tensor.values<const std::uint8_t>()) {
    const int shift = level - fragments::grey_of(pixel[0], pixel[1], pixel[2]);
    for (int c = 0; c < 3; ++c, ++pixel) *pixel = fragments::to_byte(*pixel + shift);
  }
  return result;
}

/// How far apart two images are in brightness and contrast.
double tone_distance(const Pixels& a, const Pixels& b) {
  const auto moments = [](const Pixels& image) {
    double sum = 0;
    double squares = 0;
    for (const double value : image.tensor.values<const std::uint8_t>()) {
      sum += value;
      squares += value * value;
    }
    const auto count = static_cast<double>(image.tensor.count());
    return std::pair(sum / count, std::sqrt(std::max(0.0, squares / count - std::pow(sum / count, 2))));
  };
  const auto [mean, deviation] = moments(a);
  const auto [other_mean, other_deviation] = moments(b);
  return std::abs(mean - other_mean) + std::abs(deviation - other_deviation);
}

}  // namespace

bool is_picture(const TensorType& output, std::int64_t rows) {
  // Tables of detections have a side that is shorter, or far shorter than the other.
  constexpr std::int64_t least_side = 8;
  constexpr std::int64_t most_elongated = 10;
  const Shape& shape = output.shape;
  if (shape.rank() < 3 || shape.rank() > 4 || shape[0] != rows) return false;
  if (shape.rank() == 4 && !is_channel_count(shape[1]) && !is_channel_count(shape[3])) return false;
  const int y = shape.rank() == 4 && is_channel_count(shape[1]) ? 2 : 1;
  const std::int64_t shorter = std::min(shape[y], shape[y + 1]);
  return shorter >= least_side && (shape.rank() == 4 || std::max(shape[y], shape[y + 1]) <= most_elongated * shorter);
}

PictureMaker::PictureMaker(const Preprocessing& settings, bool has_colour_input,
                           std::optional<std::array<float, 2>> range)
    : settings_(parse_settings(settings)), has_colour_input_(has_colour_input) {
  if (range) levels_ = between((*range)[0], (*range)[1]);
}

PictureMaker::Levels PictureMaker::between(float black, float white) {
  const float gain = white == black ? 0 : 255 / (white - black);
  return {{gain, gain, gain}, {-black * gain, -black * gain, -black * gain}};
}

Pixels PictureMaker::to_pixels(const Tensor& values, const Levels& levels, bool bgr) {
  Pixels result(values.shape()[0], values.shape()[1], values.shape()[2]);
  const float* source = values.values<const float>().data();
  for (std::uint8_t* pixel = result.row(0); pixel != result.row(result.height); pixel += result.channels) {
    for (std::int64_t c = 0; c < result.channels; ++c) {
      const float level = std::clamp(*source++ * levels.gain[c] + levels.offset[c], 0.0F, 255.0F);
      pixel[bgr ? result.channels - 1 - c : c] = static_cast<std::uint8_t>(std::lrint(level));
    }
  }
  return result;
}

// Most such models give values as they take them. The others give one of three ranges, which shows in that the picture
// then looks far more like the image.
PictureMaker::Levels PictureMaker::choose_levels(const Tensor& values, float least, float most, const Tensor& image) {
  Levels own{};
  const std::size_t plane = settings_.mean_size.height * settings_.mean_size.width;
  for (std::size_t c = 0; c < 3; ++c) {
    const float scale = settings_.scale[c % settings_.scale.size()];
    own.gain[c] = scale == 0 ? 0 : 1 / scale;
    own.offset[c] = settings_.mean[(c * plane + plane / 2) % settings_.mean.size()];
  }
  description_ = "the picture undoes the input's mean and scale";
  const bool is_small = least > -1.5F && most < 1.5F;
  if (!is_small && most < 16) return own;
  const float black = is_small && least < -0.3F ? -1 : 0;
  const float white = is_small ? 1 : 255;
  const auto distance = [&](const Levels& levels) {
    return tone_distance(to_pixels(values, levels, false), Pixels(image));
  };
  if (distance(own) < 2 * distance(between(black, white)) + 5) return own;
  description_ = join("the picture shows values from ", black, " to ", white);
  return between(black, white);
}

Tensor PictureMaker::make(const Tensor& output, std::int64_t row, const Tensor& image, const Placement& placement) {
  const Tensor values = visible_part(output, row, image.shape(), placement);
  const auto all = values.values<const float>();
  if (!std::ranges::all_of(all, [](float value) { return std::isfinite(value); })) {
    fail(ErrorCode::invalid_model, "the picture has values that are NaN or infinite",
         "`ferrule compare` finds the layer where that starts");
  }
  const auto [least, most] = std::ranges::minmax(all);
  if (!levels_ && output.dtype() == DType::u8) levels_ = between(0, 255);
  if (!levels_ && has_colour_input_ && values.shape()[2] == 1) {
    // A depth has no set range.
    description_ = "each picture shows its least value as black and its greatest as white";
    return to_pixels(values, between(least, most), false).tensor;
  }
  if (!levels_) levels_ = choose_levels(values, least, most, image);
  const Pixels picture = to_pixels(values, *levels_, settings_.bgr);
  // Super-resolution often works on luma alone, and leaves the colours to a plain filter.
  const bool is_enlarged = output.count() / output.shape()[0] > 2 * placement.height * placement.width;
  if (has_colour_input_ || picture.channels != 1 || image.shape()[2] != 3 || !is_enlarged) return picture.tensor;
  return with_luma(Pixels(seen_part(image, placement)), picture).tensor;
}

}  // namespace ferrule::vision
