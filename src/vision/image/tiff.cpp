#include <tiffio.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <utility>
#include <vector>

#include "vision/image/codecs.hpp"
#include "vision/shared_library.hpp"

namespace ferrule::vision {
namespace {

using Complaint = std::array<char, 200>;

/// Where this thread's reader keeps libtiff's first error, while it reads.
thread_local Complaint* listener = nullptr;

/// Before version 4.5 libtiff has one handler for the process, so other users' messages are passed on.
template <bool IsError>
struct Handler {
  static inline std::atomic<TIFFErrorHandler> earlier = nullptr;

  static void hear(const char* part, const char* format, va_list values) {
    if (listener == nullptr) {
      if (const TIFFErrorHandler other = earlier) other(part, format, values);
    } else if (IsError && listener->front() == '\0') {
      std::vsnprintf(listener->data(), listener->size(), format, values);
    }
  }
};

struct LibTiff {
  LibTiff() {
    Handler<true>::earlier = TIFFSetErrorHandler(Handler<true>::hear);
    Handler<false>::earlier = TIFFSetWarningHandler(Handler<false>::hear);
  }

  SharedLibrary library{{"libtiff.so.6", "libtiff.so.5"}, "a TIFF image", "libtiff-dev"};
  FERRULE_IMPORT(library, TIFFSetErrorHandler);
  FERRULE_IMPORT(library, TIFFSetWarningHandler);
  FERRULE_IMPORT(library, TIFFClientOpen);
  FERRULE_IMPORT(library, TIFFClose);
  FERRULE_IMPORT(library, TIFFReadDirectory);
  FERRULE_IMPORT(library, TIFFSetDirectory);
  FERRULE_IMPORT(library, TIFFGetFieldDefaulted);
  FERRULE_IMPORT(library, TIFFSetField);
  FERRULE_IMPORT(library, TIFFReadRGBAImageOriented);
};

const LibTiff& libtiff() {
  static const LibTiff functions;
  return functions;
}

/// A file in memory, as libtiff reads one.
struct Source {
  std::string_view bytes;
  toff_t position = 0;

  static Source& of(thandle_t handle) { return *static_cast<Source*>(handle); }
  static toff_t size(thandle_t handle) { return of(handle).bytes.size(); }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    toff_t& position = of(handle).position;
    return position = offset + (origin == SEEK_CUR ? position : origin == SEEK_END ? size(handle) : 0);
  }
  static tmsize_t read(thandle_t handle, void* target, tmsize_t count) {
    Source& source = of(handle);
    if (source.position >= source.bytes.size()) return 0;
    const std::size_t got = source.bytes.copy(static_cast<char*>(target), count, source.position);
    source.position += got;
    return static_cast<tmsize_t>(got);
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : source_{bytes} { listener = &complaint_; }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
    if (file_ != nullptr) tiff_.TIFFClose(file_);
    listener = nullptr;
  }

  Decoded decode() {
    file_ = tiff_.TIFFClientOpen(
        "the file", "rm", &source_, Source::read, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; }, Source::seek,
        [](thandle_t) { return 0; }, Source::size, nullptr, nullptr);
    if (file_ == nullptr) refuse();
    go_to_only_page();
    if (field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT) {
      fail(ErrorCode::unsupported, "this TIFF image holds signed or floating-point samples, which have no set range",
           "save it with 8 or 16 bits a channel, or give its values as a .npy file");
    }
    const std::uint16_t alpha = take_alpha();
    const Pixels pixels(field<std::uint32_t>(TIFFTAG_IMAGELENGTH), field<std::uint32_t>(TIFFTAG_IMAGEWIDTH), 4);
    // libtiff mirrors but does not transpose. Asked for the file's own orientation, it does neither.
    const auto orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    if (tiff_.TIFFReadRGBAImageOriented(file_, pixels.width, pixels.height,
                                        static_cast<std::uint32_t*>(pixels.tensor.data()), orientation, 1) == 0) {
      refuse();
    }
    if (alpha != EXTRASAMPLE_UNASSALPHA) make_opaque(pixels, alpha == EXTRASAMPLE_ASSOCALPHA);
    return {pixels, orientation};
  }

 private:
  template <class Value>
  Value field(std::uint32_t tag) const {
    Value value = 0;
    tiff_.TIFFGetFieldDefaulted(file_, tag, &value);
    return value;
  }

  [[noreturn]] void refuse() const {
    refuse_image("TIFF", complaint_.front() == '\0' ? "it is damaged or ends early" : complaint_.data());
  }

  /// Thumbnails, overviews and masks are no pages.
  void go_to_only_page() {
    constexpr int most_directories = 64;
    std::vector<int> pages;
    int directory = 0;
    do {
      const auto kind = field<std::uint32_t>(TIFFTAG_SUBFILETYPE);
      if ((kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0) pages.push_back(directory);
    } while (pages.size() < 2 && ++directory < most_directories && tiff_.TIFFReadDirectory(file_) != 0);
    if (pages.size() != 1) {
      fail(ErrorCode::unsupported,
           pages.empty() ? "this TIFF file shows only a preview, as a camera's raw file does"
                         : "this TIFF file has several pages",
           "save each picture as an image of its own; `tiffsplit` does that for pages");
    }
    if (tiff_.TIFFSetDirectory(file_, pages[0]) == 0) refuse();
  }

  /// Gives the meaning of the first extra sample, and has libtiff pass it through: it would premultiply colour but not
  /// grey.
  std::uint16_t take_alpha() {
    std::uint16_t count = 0;
    std::uint16_t* kinds = nullptr;
    tiff_.TIFFGetFieldDefaulted(file_, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (count == 0 || kinds[0] == EXTRASAMPLE_UNSPECIFIED) return EXTRASAMPLE_UNSPECIFIED;
    const auto colours = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool is_grey = colours == PHOTOMETRIC_MINISBLACK && field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) == 8;
    if (colours != PHOTOMETRIC_RGB && !(is_grey && count == 1)) {
      fail(ErrorCode::unsupported, "this TIFF image has transparency, and is neither RGB nor 8-bit grey",
           "save it as PNG");
    }
    std::vector<std::uint16_t> passed(kinds, kinds + count);
    const std::uint16_t kind = std::exchange(passed[0], EXTRASAMPLE_ASSOCALPHA);
    tiff_.TIFFSetField(file_, TIFFTAG_EXTRASAMPLES, count, passed.data());
    return kind;
  }

  static void make_opaque(const Pixels& image, bool is_premultiplied) {
    for (std::uint8_t* pixel = image.row(0); pixel != image.row(image.height); pixel += 4) {
      for (int c = 0; is_premultiplied && c < 3; ++c) pixel[c] = std::min(255, pixel[c] + 255 - pixel[3]);
      pixel[3] = 255;
    }
  }

  const LibTiff& tiff_ = libtiff();
  Source source_;
  Complaint complaint_{};
  TIFF* file_ = nullptr;
};

}  // namespace

Decoded decode_tiff(std::string_view bytes) { return Reader(bytes).decode(); }

}  // namespace ferrule::vision
