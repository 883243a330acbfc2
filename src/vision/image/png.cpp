#include <png.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "base/fail.hpp"
#include "vision/image/codecs.hpp"

namespace ferrule::vision {
namespace {

/// ImageMagick and GIMP keep EXIF as text: lines with a name and a length, and then hexadecimal digits.
std::string from_raw_profile(const char* text) {
  std::istringstream words(text);
  std::string line;
  words >> line >> line;
  std::string bytes;
  while (words >> line) {
    for (std::size_t i = 0; i + 1 < line.size(); i += 2) {
      bytes += static_cast<char>(std::strtol(line.substr(i, 2).c_str(), nullptr, 16));
    }
  }
  return bytes;
}

/// libpng's simple interface would take 16-bit samples for linear light, which viewers do not.
class Reader {
 public:
  explicit Reader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    png_set_read_fn(png_, this, supply);
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    if (info_ == nullptr) fail(ErrorCode::out_of_memory, "cannot start the PNG decoder", "free some memory");
    int passes = 1;
    attempt([&] {
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_scale_16(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const Pixels pixels(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                        png_get_channels(png_, info_));
    attempt([&] {
      for (std::int64_t y = 0; y < passes * pixels.height; ++y) {
        png_read_row(png_, pixels.row(y % pixels.height), nullptr);
      }
    });
    read_trailing_chunks();
    return {pixels, exif_orientation(exif())};
  }

 private:
  /// EXIF may follow the pixels. Those are whole by now, so damage here is passed over, as viewers do.
  void read_trailing_chunks() {
    if (setjmp(png_jmpbuf(png_)) == 0) png_read_end(png_, info_);
  }

  std::string exif() const {
    png_uint_32 size = 0;
    png_bytep chunk = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &chunk) != 0) return {chunk, chunk + size};
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& text : std::span(texts, count)) {
      const std::string_view key = text.key;
      if (key == "Raw profile type exif" || key == "Raw profile type APP1") return from_raw_profile(text.text);
    }
    return {};
  }

  /// libpng leaves a failed call by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void attempt(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) refuse_image("PNG", cause_.data());
    calls();
  }

  static void leave(png_structp png, png_const_charp message) {
    auto& cause = static_cast<Reader*>(png_get_error_ptr(png))->cause_;
    std::snprintf(cause.data(), cause.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void supply(png_structp png, png_bytep target, std::size_t size) {
    std::string_view& rest = static_cast<Reader*>(png_get_io_ptr(png))->rest_;
    if (size > rest.size()) png_error(png, "it ends early");
    std::memcpy(target, rest.data(), size);
    rest.remove_prefix(size);
  }

  std::string_view rest_;
  std::array<char, 200> cause_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(std::string_view bytes) { return Reader(bytes).decode(); }

std::string encode_png(const Pixels& image) {
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.width = static_cast<png_uint_32>(image.width);
  header.height = static_cast<png_uint_32>(image.height);
  header.format = image.channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&header, bytes.data(), &size, 0, image.row(0), 0, nullptr) == 0) {
    fail(ErrorCode::file_access, join("cannot make a PNG image: ", header.message), "write a .ppm file instead");
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace ferrule::vision
