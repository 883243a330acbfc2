// What the library's own code needs to work on images.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "ferrule/vision.hpp"
#include "vision/fragments/pixels.hpp"

namespace ferrule::vision {

/// A checked, dense image.
class Pixels {
 public:
  /// Shares the tensor's elements unless it is strided.
  explicit Pixels(const Tensor& image);
  /// Uninitialised. Throws if a side is empty or the whole is beyond the limit.
  Pixels(std::int64_t rows, std::int64_t columns, std::int64_t depth);

  std::uint8_t* row(std::int64_t y) const { return static_cast<std::uint8_t*>(tensor.data()) + y * width * channels; }
  std::uint8_t* at(std::int64_t y, std::int64_t x) const { return row(y) + x * channels; }

  Tensor tensor;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
};

/// Throws unless the tensor is an image.
void check_image(const Tensor& image);
void check_image_size(std::int64_t height, std::int64_t width);

/// Grey or colour. It is `image` itself if that has so many channels.
Pixels with_channels(const Pixels& image, std::int64_t channels);
/// A colour image that shares nothing with `image`.
Pixels colour_copy(const Pixels& image);

using fragments::Filter;
Pixels resize(const Pixels& image, std::int64_t height, std::int64_t width, Filter filter);

using Colour = std::array<std::uint8_t, 3>;
Colour class_colour(std::int64_t index);
/// Its label, or `class N` if it has none.
std::string class_name(std::int64_t index, std::span<const std::string> labels);

/// As many as is_image needs.
constexpr std::size_t image_signature_bytes = 32;
/// Whether the bytes start as an image that decode_image reads.
bool is_image(std::string_view first_bytes);
/// Whether write_image knows the path's ending.
bool is_image_name(std::string_view path);
/// Whether the path ends as files that read_image reads do.
bool has_image_ending(std::string_view path);

}  // namespace ferrule::vision
