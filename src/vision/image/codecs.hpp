// One decoder for each image format. Each throws if the bytes are damaged or end early.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "vision/input/settings.hpp"

namespace ferrule::vision {

struct Decoded {
  /// With 2 or 4 channels, the last is alpha.
  Pixels pixels;
  /// As EXIF numbers it, from 1, which is upright, to 8.
  unsigned orientation = 1;
};

Decoded decode_jpeg(std::string_view bytes);
Decoded decode_png(std::string_view bytes);
Decoded decode_bmp(std::string_view bytes);
Decoded decode_pnm(std::string_view bytes);
Decoded decode_tiff(std::string_view bytes);
Decoded decode_webp(std::string_view bytes);

struct JpegHeader {
  Size size;
  std::int64_t channels = 0;
  unsigned orientation = 1;
};
/// Nothing unless this is an undamaged JPEG file of the kind that cameras write and hardware decodes: one scan, of grey
/// or of YCbCr.
std::optional<JpegHeader> plain_jpeg_header(std::string_view bytes);

/// From the TIFF structure that holds EXIF's tags. Viewers ignore damaged tags, and so does this.
unsigned exif_orientation(std::string_view exif);

std::string encode_jpeg(const Pixels& image);
std::string encode_png(const Pixels& image);
std::string encode_ppm(const Pixels& image);

[[noreturn]] void refuse_image(std::string_view format, std::string_view cause);

}  // namespace ferrule::vision
