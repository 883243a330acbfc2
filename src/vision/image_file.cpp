#include <algorithm>
#include <cctype>
#include <cstring>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "vision/codecs.hpp"

namespace ferrule::vision {
namespace {

using Decoder = Decoded (*)(std::string_view);
using Encoder = std::string (*)(const Pixels&);

Decoder decoder_for(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return decode_jpeg;
  if (bytes.starts_with("\x89PNG")) return decode_png;
  if (bytes.starts_with("BM")) return decode_bmp;
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return decode_pnm;
  return nullptr;
}

Encoder encoder_for(std::string_view path) {
  std::string name(path);
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name.ends_with(".png")) return encode_png;
  if (name.ends_with(".jpg") || name.ends_with(".jpeg")) return encode_jpeg;
  if (name.ends_with(".ppm")) return encode_ppm;
  return nullptr;
}

std::string_view describe_other(std::string_view bytes) {
  const auto has = [&](std::size_t offset, std::string_view text) {
    return bytes.size() > offset && bytes.substr(offset).starts_with(text);
  };
  if (bytes.empty()) return "the file is empty";
  if (has(0, "GIF8")) return "this is a GIF image";
  if (has(8, "WEBP")) return "this is a WebP image";
  if (has(0, "II*") || (has(0, "MM") && has(3, "*"))) return "this is a TIFF image";
  if (has(4, "ftyp")) return "this is a video, or a HEIF or AVIF image";
  if (has(0, "version https://git-lfs")) return "this is a Git LFS pointer, which `git lfs pull` would replace";
  if (has(0, "<")) return "this is HTML or XML text";
  return "this is not an image in a known format";
}

/// From 1, which is upright, to 8. Viewers ignore damaged tags, and so does this.
unsigned orientation(std::string_view tiff) {
  const auto number = [&](std::size_t offset, std::size_t size) {
    unsigned value = 0;
    for (std::size_t i = 0; i < size && offset + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<unsigned char>(tiff[offset + (tiff[0] == 'M' ? i : size - 1 - i)]);
    }
    return value;
  };
  constexpr unsigned orientation_tag = 0x112;
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; directory != 0 && entry < number(directory, 2); ++entry) {
    const std::size_t offset = directory + 2 + 12 * entry;
    if (number(offset, 2) == orientation_tag) return number(offset + 8, 2);
  }
  return 1;
}

Pixels upright(const Pixels& image, unsigned code) {
  if (code < 2 || code > 8) return image;
  const bool transposed = code >= 5;
  const bool mirror_x = code == 2 || code == 3 || code == 7 || code == 8;
  const bool mirror_y = code == 3 || code == 4 || code == 6 || code == 7;
  Pixels result(transposed ? image.width : image.height, transposed ? image.height : image.width, image.channels);
  for (std::int64_t y = 0; y < image.height; ++y) {
    for (std::int64_t x = 0; x < image.width; ++x) {
      std::copy_n(image.at(mirror_y ? image.height - 1 - y : y, mirror_x ? image.width - 1 - x : x), image.channels,
                  transposed ? result.at(x, y) : result.at(y, x));
    }
  }
  return result;
}

Pixels over_white(const Pixels& image) {
  if (image.channels % 2 == 1) return image;
  Pixels result(image.height, image.width, image.channels - 1);
  const std::uint8_t* source = image.row(0);
  std::uint8_t* target = result.row(0);
  for (std::int64_t i = 0; i < image.height * image.width; ++i, source += image.channels) {
    const int alpha = source[result.channels];
    for (int c = 0; c < result.channels; ++c) *target++ = (source[c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  return result;
}

}  // namespace

void refuse_image(std::string_view format, std::string_view cause) {
  fail(ErrorCode::corrupt_file, join("the ", format, " image cannot be read: ", cause),
       "copy or download it again; if a viewer opens it, save it from there as PNG");
}

bool is_image(std::string_view first_bytes) { return decoder_for(first_bytes) != nullptr; }
bool is_image_name(std::string_view path) { return encoder_for(path) != nullptr; }

Tensor decode_image(std::string_view bytes) {
  const Decoder decode = decoder_for(bytes);
  if (decode == nullptr) {
    fail(ErrorCode::wrong_format, std::string(describe_other(bytes)),
         "use JPEG, PNG, BMP or PNM; `ffmpeg -i FILE image.png` converts most other formats");
  }
  const Decoded decoded = decode(bytes);
  return upright(over_white(decoded.pixels), orientation(decoded.exif)).tensor;
}

Tensor read_image(const std::string& path) {
  const std::string bytes = read_file(path);
  return at_place([&] { return join("in ", path); }, [&] { return decode_image(bytes); });
}

void write_image(const std::string& path, const Tensor& image) {
  const Encoder encode = encoder_for(path);
  if (encode == nullptr) {
    fail(ErrorCode::invalid_argument, join("the name ", quote(path), " does not tell which image format to write"),
         "end it in .png, .jpg or .ppm");
  }
  write_file(path, encode(Pixels(image)));
}

}  // namespace ferrule::vision
