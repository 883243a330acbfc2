#include "vision/image/image.hpp"

#include <cstring>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::vision {

void check_image(const Tensor& image) {
  const Shape& shape = image.shape();
  if (!image || image.dtype() != DType::u8 || shape.rank() != 3 || (shape[2] != 1 && shape[2] != 3)) {
    fail(ErrorCode::invalid_argument, join("a ", image.type(), " tensor is not an image"),
         "pass uint8[height, width, 3] in RGB order, or uint8[height, width, 1]");
  }
  check_image_size(shape[0], shape[1]);
}

void check_image_size(std::int64_t height, std::int64_t width) {
  constexpr std::int64_t most_pixels = std::int64_t{1} << 28;
  if (height < 1 || width < 1) {
    fail(ErrorCode::invalid_shape, join("an image of ", height, "x", width, " has no pixels"),
         "give it a height and a width of at least 1");
  }
  if (height > most_pixels / width) {
    fail(ErrorCode::limit_exceeded,
         join("an image of ", height, "x", width, " is beyond the limit of ", most_pixels, " pixels"),
         "shrink it, or cut it into tiles");
  }
}

Pixels::Pixels(const Tensor& image) {
  check_image(image);
  if (image.memory() != Memory::host) {
    fail(ErrorCode::invalid_argument, join("the ", image.type(), " image is in a GPU's memory"),
         "copy it to the host; only a detector on that GPU takes it there");
  }
  tensor = image.as(DType::u8);
  height = image.shape()[0];
  width = image.shape()[1];
  channels = image.shape()[2];
}

Pixels::Pixels(std::int64_t rows, std::int64_t columns, std::int64_t depth)
    : height(rows), width(columns), channels(depth) {
  check_image_size(height, width);
  tensor = uninitialised_tensor({DType::u8, {height, width, channels}});
}

Pixels with_channels(const Pixels& image, std::int64_t channels) {
  if (image.channels == channels) return image;
  Pixels result(image.height, image.width, channels);
  const std::uint8_t* source = image.row(0);
  std::uint8_t* target = result.row(0);
  for (std::int64_t i = 0; i < image.height * image.width; ++i) {
    if (channels == 3) {
      std::memset(target + 3 * i, source[i], 3);
    } else {
      target[i] = fragments::grey_of(source[3 * i], source[3 * i + 1], source[3 * i + 2]);
    }
  }
  return result;
}

Pixels colour_copy(const Pixels& image) {
  if (image.channels != 3) return with_channels(image, 3);
  Pixels result(image.height, image.width, 3);
  std::memcpy(result.row(0), image.row(0), image.tensor.byte_count());
  return result;
}

std::string class_name(std::int64_t index, std::span<const std::string> labels) {
  return index >= 0 && index < std::ssize(labels) && !labels[index].empty() ? labels[index] : join("class ", index);
}

Colour class_colour(std::int64_t index) {
  static constexpr std::array<std::uint32_t, 12> palette = {0x00c2a8, 0xff4f5e, 0x3d8bff, 0xffc233, 0xb266ff, 0x7ad63a,
                                                            0xff8a3d, 0x33d6ff, 0xff66c4, 0xc7d930, 0x8f9bff, 0xd9a273};
  const auto position = static_cast<std::uint64_t>(index);
  const std::uint32_t colour = palette[position % palette.size()];
  // Each further round of the palette is darker.
  const std::uint64_t light = 10 - 2 * (position / palette.size() % 3);
  const auto part = [&](int shift) { return static_cast<std::uint8_t>((colour >> shift & 0xff) * light / 10); };
  return {part(16), part(8), part(0)};
}

}  // namespace ferrule::vision
