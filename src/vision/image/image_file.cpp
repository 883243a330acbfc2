#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "vision/image/codecs.hpp"
#include "vision/image/surface.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::vision {
namespace {

using namespace std::string_view_literals;

using Decoder = Decoded (*)(std::string_view);
using Encoder = std::string (*)(const Pixels&);

/// Text may start with BM too, but not with the length of a known header after it.
bool starts_as_bmp(std::string_view bytes) {
  return bytes.starts_with("BM") && bytes.size() >= 18 && bytes.substr(15, 3) == "\0\0\0"sv && bytes[14] >= 12;
}

/// Text may start with P1 too, but not with only numbers or a comment after it.
bool starts_as_pnm(std::string_view bytes) {
  if (bytes.size() < 4 || bytes[0] != 'P' || bytes[1] < '1' || bytes[1] > '6') return false;
  for (int number = 0; number < 2; ++number) {
    bytes.remove_prefix(number == 0 ? 2 : std::min(bytes.find_first_not_of("0123456789"), bytes.size()));
    const std::size_t next = bytes.find_first_not_of(" \t\r\n");
    if (next == std::string_view::npos || bytes[next] == '#') return true;
    if (next == 0 || bytes[next] < '0' || bytes[next] > '9') return false;
    bytes.remove_prefix(next);
  }
  return true;
}

Decoder decoder_for(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return decode_jpeg;
  if (bytes.starts_with("\x89PNG")) return decode_png;
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return decode_webp;
  for (const std::string_view mark : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (bytes.starts_with(mark)) return decode_tiff;
  }
  if (starts_as_bmp(bytes)) return decode_bmp;
  return starts_as_pnm(bytes) ? decode_pnm : nullptr;
}

Encoder encoder_for(std::string_view path) {
  const std::string name = lower_case(path);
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
  if (has(4, "ftyp")) return "this is a video, or a HEIF or AVIF image";
  if (has(0, "version https://git-lfs")) return "this is a Git LFS pointer, which `git lfs pull` would replace";
  if (has(0, "<")) return "this is HTML or XML text";
  return "this is not an image in a known format";
}

Pixels upright(const Pixels& image, unsigned orientation) {
  const Tensor view = upright_view(image.tensor, orientation);
  if (view.is_dense()) return Pixels(view);
  Pixels result(view.shape()[0], view.shape()[1], image.channels);
  const Strides steps = view.strides();
  const auto* corner = static_cast<const std::uint8_t*>(view.data());
  for (std::int64_t y = 0; y < result.height; ++y) {
    for (std::int64_t x = 0; x < result.width; ++x)
      std::copy_n(corner + y * steps[0] + x * steps[1], image.channels, result.at(y, x));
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

unsigned exif_orientation(std::string_view exif) {
  // JPEG needs this prefix, and some programs write it in other formats too.
  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const auto number = [&](std::size_t offset, std::size_t size) {
    unsigned value = 0;
    for (std::size_t i = 0; i < size && offset + size <= exif.size(); ++i) {
      value = value << 8 | static_cast<unsigned char>(exif[offset + (exif[0] == 'M' ? i : size - 1 - i)]);
    }
    return value;
  };
  constexpr unsigned orientation_tag = 0x112;
  constexpr unsigned long_type = 4;
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; directory != 0 && entry < number(directory, 2); ++entry) {
    const std::size_t offset = directory + 2 + 12 * entry;
    if (number(offset, 2) == orientation_tag) return number(offset + 8, number(offset + 2, 2) == long_type ? 4 : 2);
  }
  return 1;
}

void refuse_image(std::string_view format, std::string_view cause) {
  fail(ErrorCode::corrupt_file, join("the ", format, " image cannot be read: ", cause),
       "copy or download it again; if a viewer opens it, save it from there as PNG");
}

bool is_image(std::string_view first_bytes) { return decoder_for(first_bytes) != nullptr; }
bool is_image_name(std::string_view path) { return encoder_for(path) != nullptr; }

bool has_image_ending(std::string_view path) {
  const std::string name = lower_case(path);
  const auto ends_name = [&](const char* ending) { return name.ends_with(ending); };
  return is_image_name(path) ||
         std::ranges::any_of(std::array{".bmp", ".webp", ".tif", ".tiff", ".pgm", ".pbm", ".pnm"}, ends_name);
}

Tensor decode_image(std::string_view bytes) {
  const Decoder decode = decoder_for(bytes);
  if (decode == nullptr) {
    fail(ErrorCode::wrong_format, std::string(describe_other(bytes)),
         "use JPEG, PNG, WebP, TIFF, BMP or PNM; `ffmpeg -i FILE image.png` converts most other formats");
  }
  const Decoded decoded = decode(bytes);
  return upright(over_white(decoded.pixels), decoded.orientation).tensor;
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
